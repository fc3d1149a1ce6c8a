"""Reads arguments as a lenient server does, to tell whether a mismatch is worth a refusal."""

import re
from collections.abc import Collection
from decimal import Decimal
from typing import Any

from mantlet.guards.schema.branches import branches, types_of
from mantlet.model import Json, object_at

MAX_STEPS = 20_000
"""Subschemas looked at for one call. Past that, values stay as they were written."""
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})")
_FRACTION = re.compile(rf"{_INTEGER.pattern}(?:\.[0-9]{{1,30}})?(?:[eE][-+]?[0-9]{{1,2}})?")
_BOOLEANS = {"true": True, "false": False}


def leniently(arguments: Json, root: Json, exact: Collection[str]) -> Json:
    """A copy with the defaults of missing required arguments, and with `7` in place of `"7"`.

    It is only ever validated, never forwarded. The arguments named in `exact` stay as they are,
    since a guard must not judge one value while the server acts on another.
    """
    steps = 0

    def read(value: Any, starts: list[Json], name: str) -> Any:
        nonlocal steps
        if not starts or name in exact or steps > MAX_STEPS:
            return value
        schemas = branches(starts, root)
        steps += len(schemas) * (1 + len(value) if type(value) is dict else 1)
        if type(value) is str:
            return _unquoted(value, types_of(schemas))
        if type(value) is list:
            items = [inner for schema in schemas if (inner := object_at(schema, "items"))]
            return [read(item, items, name) for item in value] if items else value
        if type(value) is not dict or steps > MAX_STEPS:
            return value
        prefix = f"{name}." if name else ""
        required = [key for schema in schemas for key in _required(schema) if key not in value]
        steps += len(schemas) * len(required)
        defaults = {
            key: member["default"]
            for key in required
            if steps <= MAX_STEPS and not _reaches(prefix + key, exact)
            for member in branches(_members(schemas, key), root)[::-1]
            if "default" in member
        }
        given = {key: read(one, _members(schemas, key), prefix + key) for key, one in value.items()}
        return defaults | given

    found: Json = read(arguments, [root], "")
    return found


def _unquoted(text: str, types: set[str]) -> Any:
    if "string" in types:
        return text
    if types & {"integer", "number"} and _FRACTION.fullmatch(text):
        return int(text) if _INTEGER.fullmatch(text) else Decimal(text)
    return _BOOLEANS.get(text, text) if "boolean" in types else text


def _members(schemas: list[Json], key: str) -> list[Json]:
    listed = (object_at(object_at(schema, "properties"), key) for schema in schemas)
    others = (object_at(schema, "additionalProperties") for schema in schemas)
    return list(filter(None, listed)) or list(filter(None, others))


def _required(schema: Json) -> list[str]:
    names = schema.get("required")
    return [name for name in names if type(name) is str] if type(names) is list else []


def _reaches(name: str, exact: Collection[str]) -> bool:
    return any(one == name or one.startswith(f"{name}.") for one in exact)
