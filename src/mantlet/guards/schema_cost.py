"""Bounds the work that a JSON Schema can demand for a single value.

Thirty definitions that each refer twice to the next take 2 KB, and a billion steps to apply.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from mantlet.model import Json

MAX_COST = 10_000

_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_BY_PROPERTY = ("dependentSchemas", "dependencies")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_NAMES = ("$id", "id", "$anchor", "$dynamicAnchor")


def cost(schema: Json) -> int:
    """The most subschemas that can apply to one value, counted no further than `MAX_COST`."""
    objects = list(_objects(schema))
    named = [it for it in objects if any(type(it.get(key)) is str for key in _NAMES)]
    known: dict[int, int] = {}

    def targets(reference: str) -> list[Any]:
        # Rather than resolve it as the validator will, take everything that it could mean.
        document, _, fragment = reference.partition("#")
        if fragment.startswith("/") or not (document or fragment):
            return [_follow(base, fragment) for base in [schema, *named]]
        last = fragment or document.rpartition("/")[2]
        return [it for it in named if any(str(it.get(key)).endswith(last) for key in _NAMES)]

    def of(node: Any) -> int:
        if type(node) is list:
            return sum(map(of, node))
        if type(node) is not dict:
            return 0
        if id(node) not in known:
            known[id(node)] = 0  # the validator cuts a cycle short too
            total = 1 + sum(of(node.get(key)) for key in _IN_PLACE)
            for key in _BY_PROPERTY:
                total += of(list(node[key].values())) if type(node.get(key)) is dict else 0
            for key in _REFERENCES:
                if type(node.get(key)) is str:
                    total += max(map(of, targets(node[key])), default=0)
            known[id(node)] = min(total, MAX_COST + 1)
        return known[id(node)]

    try:
        return max(map(of, objects))
    except RecursionError:
        return MAX_COST + 1


def _objects(value: Any) -> Iterator[Json]:
    if type(value) is dict:
        yield value
        value = list(value.values())
    for item in value if type(value) is list else ():
        yield from _objects(item)


def _follow(node: Any, pointer: str) -> Any:
    for step in unquote(pointer).split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        try:
            node = node[int(step) if type(node) is list else step]
        except (LookupError, TypeError, ValueError):
            return None
    return node
