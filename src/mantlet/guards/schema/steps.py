"""What it takes to apply subschemas to values. A step is about one check of a small integer."""

from decimal import Decimal
from typing import Any

from msgspec import Struct, json

from mantlet.model import Json

_LOOKED_UP = ("properties", "required", "dependentRequired", "dependentSchemas", "dependencies")
_APPLIED = ("allOf", "anyOf", "oneOf", "prefixItems", "items", "patternProperties")
_READS_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_READS_ALL = ("pattern", "patternProperties", "propertyNames", "uniqueItems")
_NAMES_A_STEP = 16
_BYTES_A_STEP = 4
_DIVISION = 50
_LONG_NUMBER = 32
_MOST_FOR_A_DIGIT = 256  # `1e300` is read as 300 of them

_encode = json.Encoder(decimal_format="number").encode


class Weight(Struct, frozen=True):
    """Of one subschema, without those in it."""

    for_a_value: int
    reads_numbers: bool
    reads_all: bool

    @property
    def most_for_a_byte(self) -> int:
        return self.for_a_value + self.reads_numbers * _MOST_FOR_A_DIGIT + self.reads_all


def size_of(value: Any) -> int:
    return len(_encode(value))


def weight(node: Json) -> Weight:
    options = [*_entries(node.get("enum")), *([node["const"]] if "const" in node else ())]
    others = [option for option in options if type(option) is not str]
    listed = [entry for key in _LOOKED_UP for entry in _entries(node.get(key))]
    names = len(options) + sum(len(entry) if type(entry) is list else 1 for entry in listed)
    return Weight(
        1
        + names // _NAMES_A_STEP
        + (size_of(others) // _BYTES_A_STEP if others else 0)
        + sum(type(entry) is bool for key in _APPLIED for entry in _entries(node.get(key)))
        + _DIVISION * ("multipleOf" in node),
        reads_numbers=bool(others) or any(key in node for key in _READS_NUMBERS),
        reads_all=any(key in node for key in _READS_ALL),
    )


def to_check(weights: list[Weight], values: list[Any]) -> int:
    members = sum(len(value) for value in values if type(value) in (dict, list))
    steps = sum(part.for_a_value for part in weights) * len(values) + len(weights) * members
    if readers := sum(part.reads_numbers for part in weights):
        steps += readers * sum(map(_to_read, values))
    if readers := sum(part.reads_all for part in weights):
        steps += readers * size_of(values) // _BYTES_A_STEP
    return steps


def _to_read(value: Any) -> int:
    if type(value) is Decimal:
        digits = len(str(value)) + abs(value.adjusted())
    elif type(value) is int and value.bit_length() > 63:
        digits = value.bit_length() // 3
    else:
        return 0
    return _LONG_NUMBER + digits * digits // 100


def _entries(value: Any) -> list[Any]:
    return list(value.values()) if type(value) is dict else value if type(value) is list else []
