"""Loosens an output schema just enough that a result with tokens in it still satisfies it."""

from decimal import Decimal
from typing import Any

from mantlet.dlp.detector import Detector
from mantlet.dlp.redaction import SHORTEST_NUMBER, Redaction
from mantlet.guards.contract import listed
from mantlet.model import Json

_OTHER_MEMBERS = ("additionalProperties", "unevaluatedProperties")
_OTHER_ITEMS = ("additionalItems", "unevaluatedItems")
_ITEMS = ("items", "prefixItems", "contains", *_OTHER_ITEMS)
_IN_PLACE = ("allOf", "anyOf", "oneOf", "if", "then", "else", "not", "propertyNames")
_NAMED = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_ABOUT_TEXT = ("pattern", "minLength", "maxLength", "format")
_ABOUT_SAMENESS = ("uniqueItems", "maxContains")
_NEVER_PRIVATE = ("date", "date-time", "time", "duration", "uuid")
_NUMBER_FORMATS = ("int32", "int64", "double", "float")


def loosened(schema: Any, detector: Detector, kinds: frozenset[str]) -> Any:
    return _Loosener(detector, kinds).loosen(schema, "", 0)


class _Loosener:
    """A `field` is the name that a value stands under, or `None` if only the result will tell."""

    def __init__(self, detector: Detector, kinds: frozenset[str]) -> None:
        self._detector = detector
        self._kinds = kinds

    def loosen(self, schema: Any, field: str | None, lists: int) -> Any:
        if type(schema) is list:
            return [self.loosen(item, field, lists) for item in schema]
        if type(schema) is not dict:
            return schema
        loose = {key: self._member(key, member, field, lists) for key, member in schema.items()}
        for key in self._breakable(schema, loose, field):
            loose.pop(key, None)
        if loose.get("oneOf") != schema.get("oneOf"):  # looser branches may overlap
            branches = loose.pop("oneOf")
            if "anyOf" in loose:
                loose["allOf"] = [*listed(loose.get("allOf", [])), {"anyOf": branches}]
            else:
                loose["anyOf"] = branches
        types = listed(loose.get("type"))
        only_numbers = "string" not in types and ("integer" in types or "number" in types)
        if only_numbers and (field is None or self._is_private(field)):
            loose["type"] = [*types, "string"]
        return loose

    def _member(self, key: str, member: Any, field: str | None, lists: int) -> Any:
        if key in _NAMED and type(member) is dict:
            return {
                name: self.loosen(
                    inner, {"properties": name, "patternProperties": None}.get(key, ""), 0
                )
                for name, inner in member.items()
            }
        if key in _OTHER_MEMBERS:
            return self.loosen(member, None, 0)
        if key in _ITEMS:  # a list of lists is a table, whose headings name its cells
            return self.loosen(member, None if lists else field, lists + 1)
        return self.loosen(member, field, lists) if key in _IN_PLACE else member

    def _breakable(self, schema: Json, loose: Json, field: str | None) -> list[str]:
        """The keywords that a token, a mask, or 0 in place of a number may fail."""
        keys = list(_ABOUT_SAMENESS)
        if self._is_private(field):
            keys += "$ref", "enum", "const", *_ABOUT_TEXT  # a definition does not know this field
        elif schema.get("format") not in (*_NEVER_PRIVATE, *_NUMBER_FORMATS):
            keys += _ABOUT_TEXT
        keys += [key for key in ("enum", "const", "required") if self._holds_value(schema.get(key))]
        if "patternProperties" in schema or "required" in keys:  # a key may be a token
            keys += _OTHER_MEMBERS
        # A looser condition is a stricter schema.
        if loose.get("not") != schema.get("not"):
            keys.append("not")
        if loose.get("if") != schema.get("if"):
            keys += "if", "then", "else"
        if not 0 <= _bound(schema, "maximum", SHORTEST_NUMBER) < SHORTEST_NUMBER:
            keys += ["minimum"] * (_bound(schema, "minimum", 0) > 0)
            keys += ["exclusiveMinimum"] * (_bound(schema, "exclusiveMinimum", -1) >= 0)
        return keys

    def _is_private(self, field: str | None) -> bool:
        return field is not None and self._detector.kind_of_field(field) in self._kinds

    def _holds_value(self, data: Any) -> bool:
        return bool(data and Redaction({"data": data}, self._detector, self._kinds, {}).values)


def _bound(schema: Json, key: str, default: int) -> Any:
    return schema[key] if type(schema.get(key)) in (int, Decimal, float) else default
