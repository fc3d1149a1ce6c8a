"""Checks a tool's arguments against the JSON Schema that its server lists."""

from typing import Any

import jsonschema_rs

from mantlet.model import Json, Refused

_BACKTRACK_LIMIT = 100_000
_MESSAGE_LENGTH = 400


class SchemaGuard:
    def __init__(self, schema: Any) -> None:
        self._validator: jsonschema_rs.Validator | None = None
        self._fault = "it is not an object"
        if type(schema) is not dict:
            return
        # Linear-time patterns where they will do; look-around needs the other engine.
        linear = jsonschema_rs.RegexOptions()
        bounded = jsonschema_rs.FancyRegexOptions(backtrack_limit=_BACKTRACK_LIMIT)
        for patterns in (linear, bounded):
            try:
                self._validator = jsonschema_rs.validator_for(
                    schema,
                    offline=True,  # a `$ref` must not make us open a file or a URL
                    validate_formats=False,
                    mask="the value",  # a refusal is recorded, and the value may be private
                    pattern_options=patterns,
                )
            except (ValueError, jsonschema_rs.ReferencingError) as error:
                self._fault = str(error).partition("\n")[0][:_MESSAGE_LENGTH]
            else:
                return

    def check(self, arguments: Json) -> None:
        if self._validator is None:
            raise Refused(
                "schema.unusable",
                "the tool's input schema is invalid or refers to another document, so no call to "
                "it can be checked. Its server must list a valid, self-contained schema.",
                self._fault,
            )
        try:
            self._validator.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            where = ".".join(map(str, error.instance_path))[:_MESSAGE_LENGTH] or "the arguments"
            raise Refused(
                "schema.invalid_arguments",
                f"in {where}, {error.message[:_MESSAGE_LENGTH]}. Follow the tool's input schema.",
            ) from None
