"""Bounds the work that a JSON Schema can demand, for a single value and for a whole call.

Thirty definitions that each refer twice to the next take 2 KB, and a billion steps to apply. One
that refers twice to itself takes as many, on arguments that are thirty levels deep.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from typing import Any
from urllib.parse import unquote

from mantlet.guards.schema import patterns
from mantlet.guards.schema.steps import Weight, size_of, to_check, weight
from mantlet.model import Json, object_at

MAX_COST = 10_000
MAX_CHAIN = 1000
"""Subschemas within subschemas, down to a value. The validator has each on the native stack."""
MAX_STEPS = 100_000_000
"""For all of a call's values. The validator holds the interpreter's lock, even in a thread."""
LIGHT_STEPS = 500_000
"""They take a few milliseconds. A check that may take more is made in a process of its own."""
FORGETFULNESS = 32
"""The validator does not remember what was quick to find, and so may repeat it about this often."""
_MAX_COPIED = 10_000_000
"""To say why no branch fits, the validator makes an error for each, with a copy of the value."""
_FOR_AN_ERROR = 32
_PLAIN = 32
"""Steps for each byte of the arguments that need no count: parsing them took about as long."""
PLAIN_BYTES = 128 * 1024
"""Against a plain schema, arguments of up to this size are light."""
_TOO_MUCH = MAX_COST + 1
_MAX_LOOK_UPS = 500_000
"""Bounds the counting itself."""
_LIGHT_LOOK_UPS = 5000

_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_BY_PROPERTY = ("dependentSchemas", "dependencies")
_UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")
_REPEATS = 3  # to learn what is unevaluated, the validator applies the other subschemas again
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_IDS = ("$id", "id")
_ANCHORS = ("$anchor", "$dynamicAnchor")

Step = str | int | None
"""From a value to a member or an item. `None` and -1 are any that no schema lists."""
_Group = tuple[list[Json], list[Any]]


class Cost:
    """How much work one schema can demand."""

    def __init__(self, schema: Json) -> None:
        self._schema = schema
        objects = list(objects_in(schema))
        self._documents = [schema, *(inner for inner in objects if _texts(inner, _IDS))]
        self._named: dict[str, list[Json]] = {}
        for node in objects:
            for name in _texts(node, _IDS + _ANCHORS):
                self._named.setdefault(_last_part(name), []).append(node)
        references = {text for inner in objects for text in _texts(inner, _REFERENCES)}
        self.fault = ""
        """How the schema asks too much, whatever the arguments are."""
        self._targets: dict[str, list[Json]] = {}
        if len(references) > min(MAX_COST, _MAX_LOOK_UPS // len(self._documents)):
            self.fault = "it has too many references"
        else:
            self._targets = {text: self._meant(text) for text in references}
            if _most(objects, self._beside, _none) > MAX_COST:
                self.fault = f"it applies more than {MAX_COST} subschemas to one value"
            elif _most(objects, _none, self._beside) > MAX_CHAIN:
                self.fault = f"it nests more than {MAX_CHAIN} subschemas for one value"
        self.pattern_bytes = 0 if self.fault else patterns.compiled_bytes(objects)
        if self.pattern_bytes > patterns.MAX_BYTES:
            self.fault = "its patterns are too many or too large to compile"
        self._branches = any("anyOf" in inner or "oneOf" in inner for inner in objects)
        self._may_be_a_tree = self._branches and not any(
            (inner is not schema and _texts(inner, _IDS)) or inner.keys() & _UNEVALUATED
            for inner in objects
        )
        self._weights: dict[int, Weight] = {}
        self._for_a_byte = _most(
            [schema],
            self._at_any_step,
            _at_one_step,
            lambda inner: self._weight(inner).most_for_a_byte,
        )
        self._is_always_low = (
            _most([schema], self._at_any_step, _at_one_step) <= MAX_COST
            and _most([schema], _none, lambda inner: self._at_any_step(inner) + _at_one_step(inner))
            <= MAX_CHAIN
        )
        self.is_plain = self._is_always_low and self._for_a_byte <= _PLAIN

    def is_excessive_for(self, arguments: Json, size: int | None = None) -> bool:
        """Arguments are walked only if they are large, or the schema is recursive or very large."""
        return not self.is_plain and self._may_take(MAX_STEPS, _MAX_LOOK_UPS, arguments, size)

    def is_light_for(self, arguments: Json, size: int | None = None) -> bool:
        """Whether the check is sure to be quick. Finding that out is quick too."""
        if self.is_plain and (size or size_of(arguments)) <= PLAIN_BYTES:
            return True
        return not self._may_take(LIGHT_STEPS, _LIGHT_LOOK_UPS, arguments, size)

    def _may_take(self, steps: int, look_ups: int, arguments: Json, size: int | None) -> bool:
        is_known = self._is_always_low and self._for_a_byte < _TOO_MUCH
        if is_known and self._for_a_byte * (size or size_of(arguments)) <= steps:
            return False
        # In a tree with many kinds of node, the full count multiplies at each level. The work does
        # not: for a bare verdict, the validator remembers what a reference said of a value.
        exceeds = partial(self._exceeds, to_check, arguments, look_ups)
        if self._may_be_a_tree and not exceeds(steps // FORGETFULNESS, remembering=True):
            return False
        return exceeds(steps)

    def can_explain(self, arguments: Json, *, lightly: bool = False) -> bool:
        def copied(weights: list[Weight], values: list[Any]) -> int:
            errors = sum(part.for_a_value for part in weights) * len(values)
            return errors * _FOR_AN_ERROR + len(weights) * size_of(values)

        bounds = (_LIGHT_LOOK_UPS, LIGHT_STEPS) if lightly else (_MAX_LOOK_UPS, _MAX_COPIED)
        return not (self._branches and self._exceeds(copied, arguments, *bounds))

    def _exceeds(
        self,
        cost: Callable[[list[Weight], list[Any]], int],
        arguments: Json,
        most_look_ups: int,
        most: int,
        remembering: bool = False,
    ) -> bool:
        """The values of one depth that meet the same subschemas are taken together."""
        level: list[_Group] = [([self._schema], [arguments])]
        look_ups = chain = total = 0
        while level:
            deeper: dict[tuple[int, ...], _Group] = {}
            above = chain
            for applied, values in level:
                afresh = self._following_once(applied) if remembering else applied
                depths = [above + 1] * len(applied)
                for node, depth in zip(applied, depths, strict=True):  # both grow meanwhile
                    applied += self._beside(node)
                    depths += [depth + 1] * (len(applied) - len(depths))
                    if len(applied) > MAX_COST or depth > MAX_CHAIN:
                        return True
                chain = max(chain, depths[-1])
                if (total := total + cost(list(map(self._weight, applied)), values)) > most:
                    return True
                steps = _by_step(values, applied)
                if (look_ups := look_ups + len(applied) * (len(steps) + 1)) > most_look_ups:
                    return True
                for step, members in steps.items():
                    if below := [inner for node in afresh for inner in _below(node, step)]:
                        deeper.setdefault(tuple(map(id, below)), (below, []))[1].extend(members)
                    if (look_ups := look_ups + max(len(below) - len(applied), 0)) > most_look_ups:
                        return True
            level = list(deeper.values())
        return False

    def _weight(self, node: Json) -> Weight:
        if id(node) not in self._weights:
            self._weights[id(node)] = weight(node)
        return self._weights[id(node)]

    def _beside(self, node: Json, followed: Container[str] = ()) -> list[Json]:
        """The subschemas that apply to the same value as `node`, as often as they may."""
        found = [inner for key in _IN_PLACE if key in node for inner in _schemas(node[key])]
        found += (inner for key in _BY_PROPERTY if key in node for inner in _members(node, key))
        texts = (text for text in _texts(node, _REFERENCES) if text not in followed)
        found += (inner for text in texts for inner in self._targets.get(text, ()))
        return found * _REPEATS if any(key in node for key in _UNEVALUATED) else found

    def _following_once(self, starts: list[Json]) -> list[Json]:
        found = list(starts)
        followed: set[str] = set()
        for node in found:
            if len(found) > MAX_COST:
                break  # and so will the full count be
            found += self._beside(node, followed)
            followed.update(_texts(node, _REFERENCES))
        return found

    def _at_any_step(self, node: Json) -> list[Json]:
        return [*self._beside(node), *_below(node, None), *_below(node, -1)]

    def _meant(self, reference: str) -> list[Json]:
        """Rather than resolve it as the validator will, take everything that it could mean."""
        document, _, fragment = reference.partition("#")
        if unquote(fragment).startswith("/") or not (document or fragment):
            found = [follow(base, fragment) for base in self._documents]
        elif name := _last_part(reference):
            found = [*self._named.get(name, ()), *(() if fragment else self._named.get("", ()))]
        else:
            found = self._documents
        return list({id(inner): inner for inner in found if type(inner) is dict}.values())


def _most(
    starts: list[Json],
    each: Callable[[Json], Iterable[Json]],
    one: Callable[[Json], Iterable[Json]],
    own: Callable[[Json], int] = lambda _: 1,
) -> int:
    """How many nodes a start can lead to, by `each` of some edges and `one` of the others."""
    known: dict[int, int] = {}

    def count(node: Json) -> int:
        if id(node) not in known:
            known[id(node)] = _TOO_MUCH  # if it leads back to itself
            total = own(node) + sum(map(count, each(node))) + max(map(count, one(node)), default=0)
            known[id(node)] = min(total, _TOO_MUCH)
        return known[id(node)]

    try:
        return max(map(count, starts))
    except RecursionError:
        return _TOO_MUCH


def _below(node: Json, step: Step) -> list[Json]:
    if isinstance(step, int):
        found = [items[step] for items in _tuples(node) if 0 <= step < len(items)]
        found += map(node.get, ("items", "additionalItems", "contains"))
        found += [node.get("unevaluatedItems")] * _REPEATS
    else:
        listed = object_at(node, "properties")
        found = [listed[step] if step in listed else node.get("additionalProperties")]
        found += [*_members(node, "patternProperties"), node.get("propertyNames")]
        found += [node.get("unevaluatedProperties")] * _REPEATS
    return [inner for inner in found if type(inner) is dict]


def _none(_: Json) -> list[Json]:
    return []


def _at_one_step(node: Json) -> list[Json]:
    return [
        *_members(node, "properties"),
        *(inner for each in _tuples(node) for inner in _schemas(each)),
    ]


def _tuples(node: Json) -> list[list[Any]]:
    return [node[key] for key in ("prefixItems", "items") if type(node.get(key)) is list]


def _by_step(values: list[Any], applied: list[Json]) -> dict[Step, list[Any]]:
    distinct = {id(inner): inner for inner in applied}.values()
    listed = {name for node in distinct for name in object_at(node, "properties")}
    longest = max((len(items) for node in distinct for items in _tuples(node)), default=0)
    found: dict[Step, list[Any]] = {}
    for value in values:
        if type(value) is dict:
            for name, member in value.items():
                found.setdefault(name if name in listed else None, []).append(member)
        elif type(value) is list:
            for index, item in enumerate(value):
                found.setdefault(index if index < longest else -1, []).append(item)
    return found


def _last_part(name: str) -> str:
    """What all spellings of a name share. Empty if that depends on where the name stands."""
    document, _, fragment = name.partition("#")
    last = unquote(fragment or document.partition("?")[0].rpartition("/")[2]).lower()
    return last if last.strip(".") else ""


def _texts(node: Json, keys: tuple[str, ...]) -> list[str]:
    return [node[key] for key in keys if type(node.get(key)) is str]


def _members(node: Json, key: str) -> list[Json]:
    return _schemas(list(object_at(node, key).values()))


def _schemas(value: Any) -> list[Json]:
    return [inner for inner in (value if type(value) is list else [value]) if type(inner) is dict]


def objects_in(value: Any) -> Iterator[Json]:
    """Every object within, whatever it stands for."""
    if type(value) is dict:
        yield value
        value = list(value.values())
    for item in value if type(value) is list else ():
        yield from objects_in(item)


def follow(node: Any, pointer: str) -> Any:
    """What a JSON Pointer leads to, or `None`."""
    for step in unquote(pointer).split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        try:
            node = node[int(step) if type(node) is list else step]
        except (LookupError, TypeError, ValueError):
            return None
    return node
