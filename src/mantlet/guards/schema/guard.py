"""Checks a tool's arguments against the JSON Schema that its server lists."""

import copy
from collections.abc import Iterator
from typing import Any

import jsonschema_rs

from mantlet.guards.schema.cost import Cost
from mantlet.guards.schema.steps import size_of
from mantlet.model import Json, Refused

_BACKTRACK_LIMIT = 100_000
_MESSAGE_LENGTH = 400
_MAX_SLIPS = 100
_MAX_RECOMPILED = 4 * 1024 * 1024
"""Bytes. The validator names one slip at a time, so each means compiling the schema again."""
_PATTERN_SHARE = 16  # a byte of a compiled pattern takes that much less time than one of a schema
_OLDER_DRAFTS = (
    "http://json-schema.org/draft-07/schema#",
    "http://json-schema.org/draft-04/schema#",
)
_DISPENSABLE = frozenset(
    {"title", "description", "examples", "deprecated", "readOnly", "$comment", "format", "pattern"}
)
"""Keywords that are ignored where they are malformed. Only `pattern` constrains anything, and
servers write theirs for engines that accept more than ours."""


class SchemaGuard:
    """One tool's input schema, compiled. If it is unusable, every call is refused."""

    def __init__(self, schema: Any) -> None:
        self.ignored: list[str] = []
        """Where the schema has a malformed keyword that is not enforced."""
        self.fault = ""
        self._validator: jsonschema_rs.Validator | None = None
        self._cost = Cost(schema if type(schema) is dict else {})
        self.is_plain = self._cost.is_plain
        """Whether `check` has nothing to count, however large the arguments are."""
        if type(schema) is not dict:
            self.fault = "it is not an object"
        elif self._cost.fault:
            self.fault = self._cost.fault
        else:
            self._compile(schema)

    def check(self, arguments: Json, size: int | None = None) -> None:
        """`size` is that of the arguments as JSON, if it is at hand."""
        if self._validator is None:
            raise Refused(
                "schema.unusable",
                "the tool's input schema is invalid, too involved or refers to another document, "
                "so no call to it can be checked. Its server must mend it.",
                self.fault,
            )
        if self._cost.is_excessive_for(arguments, size):
            raise Refused(
                "schema.invalid_arguments",
                "checking these arguments against the tool's input schema would take too many "
                "steps. Nest them less deeply, or send less at a time.",
            )
        if self._validator.is_valid(arguments):
            return
        raise Refused(
            "schema.invalid_arguments",
            f"{self._mismatch(self._validator, arguments)}. Follow the tool's input schema.",
        )

    def _mismatch(self, validator: jsonschema_rs.Validator, arguments: Json) -> str:
        try:
            if self._cost.can_explain(arguments):
                validator.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            where = _dotted(error.instance_path) or "the arguments"
            return f"in {where}, {error.message[:_MESSAGE_LENGTH]}"
        return "the arguments do not fit, and are too large to say where"

    def _compile(self, listed: Json) -> None:
        size = size_of(listed) + self._cost.pattern_bytes // _PATTERN_SHARE
        most_slips = min(_MAX_SLIPS, _MAX_RECOMPILED // size)
        for schema in _readings(listed):
            ignored: list[str] = []
            while len(ignored) <= most_slips:
                try:
                    self._validator, self.ignored, self.fault = _validator(schema), ignored, ""
                    return
                except (ValueError, jsonschema_rs.ReferencingError) as error:
                    path = getattr(error, "instance_path", [])
                    problem = str(error).partition("\n")[0][:_MESSAGE_LENGTH]
                    self.fault = self.fault or f"at {_dotted(path) or 'its root'}: {problem}"
                    if not _drop_slip(schema, path):
                        break
                    ignored.append(_dotted(path))


def _readings(schema: Json) -> Iterator[Json]:
    """Many servers write an older draft without saying so."""
    yield copy.deepcopy(schema)
    if "$schema" not in schema:
        for draft in _OLDER_DRAFTS:
            yield {**copy.deepcopy(schema), "$schema": draft}


def _validator(schema: Json) -> jsonschema_rs.Validator:
    options: dict[str, Any] = {
        "offline": True,  # a `$ref` must not make us open a file or a URL
        "validate_formats": False,
        "mask": "the value",  # a refusal is recorded, and the value may be private
    }
    try:
        linear = jsonschema_rs.RegexOptions()
        return jsonschema_rs.validator_for(schema, pattern_options=linear, **options)
    except jsonschema_rs.ValidationError:  # look-around needs the other engine
        bounded = jsonschema_rs.FancyRegexOptions(backtrack_limit=_BACKTRACK_LIMIT)
        return jsonschema_rs.validator_for(schema, pattern_options=bounded, **options)


def _drop_slip(schema: Any, path: list[str | int]) -> bool:
    """Remove the malformed keyword at `path`, if the schema means the same without it."""
    try:
        for step in path[:-1]:
            schema = schema[str(step) if type(schema) is dict else step]  # a key can be digits
        keyword, value = path[-1], schema[path[-1]]
    except (LookupError, TypeError):
        return False
    if type(schema) is not dict or path[-2:-1] == ["properties"]:
        return False
    if keyword in _DISPENSABLE or value is None or (keyword == "required" and type(value) is bool):
        del schema[keyword]
        return True
    return False


def _dotted(path: list[str | int]) -> str:
    return ".".join(map(str, path))[:_MESSAGE_LENGTH]
