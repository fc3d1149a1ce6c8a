"""Reads what a JSON Schema says of one value, without validating anything."""

from mantlet.model import Json, object_at, objects_at

MAX_BRANCHES = 200
_TYPES = ("string", "integer", "number", "boolean", "object", "array", "null")


def branches(starts: list[Json], root: Json, *, with_items: bool = False) -> list[Json]:
    """`starts`, and the subschemas that may apply in their place. `root` is the whole schema."""
    found = starts[:MAX_BRANCHES]
    seen = set(map(id, found))
    for schema in found:  # it grows meanwhile
        inner = [one for word in ("anyOf", "oneOf", "allOf") for one in objects_at(schema, word)]
        inner += [_referred(schema, root), object_at(schema, "items") if with_items else {}]
        for one in inner:
            if one and id(one) not in seen and len(found) < MAX_BRANCHES:
                seen.add(id(one))
                found.append(one)
    return found


def types_of(schemas: list[Json]) -> set[str]:
    """The JSON types that any of them names."""
    named = (schema.get("type") for schema in schemas)
    lists = (kind if type(kind) is list else [kind] for kind in named)
    return {kind for kinds in lists for kind in kinds if kind in _TYPES}


def _referred(schema: Json, root: Json) -> Json:
    reference = schema.get("$ref")
    if type(reference) is not str or not (reference == "#" or reference.startswith("#/")):
        return {}
    for key in reference.split("/")[1:]:
        root = object_at(root, key)
    return root
