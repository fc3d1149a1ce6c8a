"""Reads a call's exposed arguments as Cedar's values. One that Cedar cannot hold is refused."""

from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from mantlet.controls.policy.addresses import domains_in
from mantlet.guards.contract import listed
from mantlet.guards.schema.branches import branches
from mantlet.guards.spelling import check_spelling
from mantlet.model import Json, Refused, object_at

_LONG = range(-(2**63), 2**63)
_PLACES = Decimal("0.0001")
_DECIMALS = _LONG[0] * _PLACES, _LONG[-1] * _PLACES


def _decimal(value: Any) -> Json | None:
    if type(value) not in (int, float, Decimal):
        return None
    number = Decimal(repr(value) if type(value) is float else value)
    if not (number.is_finite() and _DECIMALS[0] <= number <= _DECIMALS[1]):
        return None
    rounded = number.quantize(_PLACES)
    return {"__extn": {"fn": "decimal", "arg": f"{rounded:f}"}} if rounded == number else None


# By type: what reads one value, giving None if it does not fit, and what would be accepted.
_TYPES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "string": (lambda value: value if type(value) is str else None, "a string"),
    "boolean": (lambda value: value if type(value) is bool else None, "true or false, unquoted"),
    "integer": (
        lambda value: value if type(value) is int and value in _LONG else None,
        "a whole number that fits in 64 bits, without quotes or a decimal point",
    ),
    "decimal": (
        _decimal,
        "a number without quotes, with at most 4 decimal places and within ±922337203685477",
    ),
    "strings": (
        lambda value: {value} if type(value) is str else None,
        "a string or a list of strings",
    ),
    "domains": (
        lambda value: domains_in(value) if type(value) is str else None,
        "plain ASCII e-mail addresses, each as NAME@DOMAIN, in a list or between commas",
    ),
}
_SETS = ("strings", "domains")


class ExposedArguments:
    """Those of one tool. `types` is by name, and `schema` is the tool's input schema."""

    def __init__(self, types: Mapping[str, str], schema: Json) -> None:
        self._types = types
        self._schema = schema

    def unlisted(self) -> list[str]:
        """The names that the tool's schema lacks, as after a typo, if it lists any argument."""
        known = object_at(self._schema, "properties").keys()
        return [name for name in self._types if known and not known & {name, name.split(".")[0]}]

    def read(self, arguments: Json) -> Json:
        """`context.args`, in Cedar's JSON form. A refusal never quotes a value."""
        found: Json = {}
        for name, kind in self._types.items():
            convert, is_set = _TYPES[kind][0], kind in _SETS
            # A dot reaches into an object, unless the tool really has an argument of that name.
            keys = [name] if name in object_at(self._schema, "properties") else name.split(".")
            given = list(self._values(arguments, keys, [self._schema], is_set))
            if not given:
                continue
            if is_set:
                given = [item for value in given for item in listed(value)]
            values = list(map(convert, given))
            if None in values or (not is_set and values.count(values[0]) != len(values)):
                raise Refused(
                    "schema.exposed_type",
                    f"the policy reads the argument {name!r}, so pass it as {_TYPES[kind][1]}.",
                )
            *outer, last = name.split(".")
            record = found
            for key in outer:
                record = record.setdefault(key, {})
            record[last] = sorted(set().union(*values)) if is_set else values[0]
        return found

    def _values(
        self, parent: Any, keys: list[str], schemas: list[Json], through_lists: bool
    ) -> Iterator[Any]:
        """Each value that the server may act on, and `None` where the way to one is malformed."""
        if not keys:
            yield parent
        elif type(parent) is list and through_lists:
            items = [object_at(schema, "items") for schema in branches(schemas, self._schema)]
            for item in parent:
                yield from self._values(item, keys, items, through_lists)
        elif type(parent) is not dict:
            yield None  # such as JSON inside a string, which some servers decode
        else:
            key, *deeper = keys
            check_spelling(parent, (key,))
            tables = (object_at(one, "properties") for one in branches(schemas, self._schema))
            members = [object_at(table, key) for table in tables if key in table]
            for value in [parent[key]] if key in parent else self._defaults(members, bool(deeper)):
                yield from self._values(value, deeper, members, through_lists)

    def _defaults(self, members: list[Json], is_object: bool) -> list[Any]:
        """An object that states no default is taken to be made of its members' defaults."""
        stated = [one["default"] for one in branches(members, self._schema) if "default" in one]
        if is_object and not stated:
            return [{}]
        return [default for default in stated if default is not None]
