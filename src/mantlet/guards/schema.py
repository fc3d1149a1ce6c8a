"""Checks a tool's arguments against the JSON Schema that its server lists."""

import copy
from collections.abc import Iterator
from typing import Any

import jsonschema_rs

from mantlet.guards.schema_cost import Cost
from mantlet.model import Json, Refused

_BACKTRACK_LIMIT = 100_000
_MESSAGE_LENGTH = 400
_MAX_SLIPS = 100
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
    def __init__(self, schema: Any) -> None:
        self.ignored: list[str] = []
        """Where the schema has a malformed keyword that is not enforced."""
        self.fault = ""
        self._validator: jsonschema_rs.Validator | None = None
        self._cost = Cost(schema if type(schema) is dict else {})
        if type(schema) is not dict:
            self.fault = "it is not an object"
        elif self._cost.fault:
            self.fault = self._cost.fault
        else:
            self._compile(schema)

    def check(self, arguments: Json) -> None:
        if self._validator is None:
            raise Refused(
                "schema.unusable",
                "the tool's input schema is invalid, too involved or refers to another document, "
                "so no call to it can be checked. Its server must mend it.",
                self.fault,
            )
        if self._cost.is_excessive_for(arguments):
            raise Refused(
                "schema.invalid_arguments",
                "checking these arguments against the tool's input schema would take too many "
                "steps. Nest them less deeply.",
            )
        try:
            self._validator.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            where = _dotted(error.instance_path) or "the arguments"
            raise Refused(
                "schema.invalid_arguments",
                f"in {where}, {error.message[:_MESSAGE_LENGTH]}. Follow the tool's input schema.",
            ) from None

    def _compile(self, listed: Json) -> None:
        for schema in _readings(listed):
            ignored: list[str] = []
            while len(ignored) <= _MAX_SLIPS:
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
            schema = schema[step]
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
