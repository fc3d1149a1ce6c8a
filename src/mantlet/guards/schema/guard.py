"""Checks a tool's arguments against the JSON Schema that its server lists."""

import copy
import re
from collections.abc import Collection, Iterator
from typing import Any

import jsonschema_rs

from mantlet.guards.schema.cost import Cost, follow, objects_in
from mantlet.guards.schema.leniency import leniently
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
_KNOWN_DRAFT = re.compile(r"https?://json-schema\.org/draft(-0[467]|/2019-09|/2020-12)/schema#?")
_DISPENSABLE = frozenset(
    {"title", "description", "examples", "deprecated", "readOnly", "$comment", "format", "pattern"}
)
"""Keywords that are malformed in every draft if they are in one. Only `pattern` constrains
anything, and servers write theirs for engines that accept more than ours."""


class HeavyCheck(Exception):
    """The check may take long, and was not made."""


class SchemaGuard:
    """One tool's input schema, compiled without any part that is malformed.

    If it is too involved to check, every call is refused. `exact` names the arguments that must
    fit as they are written, where others may be read as a lenient server reads them.
    """

    def __init__(self, schema: Any, exact: Collection[str] = ()) -> None:
        self._schema: Json = schema if type(schema) is dict else {}
        self._exact = exact
        self.ignored: list[str] = []
        """Where the schema has a malformed keyword that is not enforced."""
        self.fault = ""
        self._validator: jsonschema_rs.Validator | None = None
        self._cost = Cost(self._schema)
        self.is_plain = self._cost.is_plain
        """Whether `check` has nothing to count, however large the arguments are."""
        if self._cost.fault:
            self.fault = self._cost.fault
        else:
            self._compile(self._schema)

    def check(self, arguments: Json, size: int | None = None, *, if_light: bool = False) -> None:
        """`size` is that of the arguments as JSON, if it is at hand.

        With `if_light`, it raises `HeavyCheck` where it might hold up other calls.
        """
        if self._validator is None:
            raise Refused(
                "schema.unusable",
                "the tool's input schema is too involved or has too many mistakes, "
                "so no call to it can be checked. Its server must mend it.",
                self.fault,
            )
        if self._fits(self._validator, arguments, size, if_light):
            return
        as_read = leniently(arguments, self._schema, self._exact)
        if as_read == arguments or not self._fits(self._validator, as_read, None, if_light):
            if if_light and not self._cost.can_explain(as_read, lightly=True):
                raise HeavyCheck
            raise Refused(
                "schema.invalid_arguments",
                f"{self._mismatch(self._validator, as_read)}. Follow the tool's input schema.",
            )

    def check_apart(self, arguments: Json) -> None:
        """`check`, in a process of its own, for which this thread waits."""
        from mantlet.guards.schema.apart import check_apart

        try:
            check_apart(self._schema, self._exact, arguments)
        except OSError:  # better to hold up others than to refuse what may be right
            self.check(arguments)

    def _fits(
        self, validator: jsonschema_rs.Validator, arguments: Json, size: int | None, if_light: bool
    ) -> bool:
        if if_light:
            if not self._cost.is_light_for(arguments, size):
                raise HeavyCheck
        elif self._cost.is_excessive_for(arguments, size):
            raise Refused(
                "schema.invalid_arguments",
                "checking these arguments against the tool's input schema would take too many "
                "steps. Nest them less deeply, or send less at a time.",
            )
        return validator.is_valid(arguments)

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
        for schema, is_last_resort in _readings(listed):
            ignored = _drop_loose_references(schema) if is_last_resort else []
            most_slips += len(ignored)  # these cost no compiling
            while len(ignored) <= most_slips:
                try:
                    self._validator, self.ignored, self.fault = _validator(schema), ignored, ""
                    return
                except (ValueError, jsonschema_rs.ReferencingError) as error:
                    path = getattr(error, "instance_path", [])
                    problem = str(error).partition("\n")[0][:_MESSAGE_LENGTH]
                    self.fault = self.fault or f"at {_dotted(path) or 'its root'}: {problem}"
                    if not (_drop_slip(schema, path) or (is_last_resort and _drop(schema, path))):
                        break
                    ignored.append(_dotted(path))


def _readings(schema: Json) -> Iterator[tuple[Json, bool]]:
    """Many servers write an older draft without saying so. The last may lose any keyword."""
    yield copy.deepcopy(schema), False
    if "$schema" not in schema:
        for draft in _OLDER_DRAFTS:
            yield {**copy.deepcopy(schema), "$schema": draft}, False
    last = copy.deepcopy(schema)
    if not _KNOWN_DRAFT.fullmatch(str(last.get("$schema"))):
        last.pop("$schema", None)
    yield last, True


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


def _drop(schema: Any, path: list[str | int]) -> bool:
    """Remove whatever is malformed at `path`, so that any value passes there."""
    holder: tuple[Json, str] | None = None
    for step in path:
        if type(schema) is dict:
            holder, schema = (schema, str(step)), schema.get(str(step))
        elif type(schema) is list and type(step) is int and step < len(schema):
            schema = schema[step]
    if holder is None or holder[1] not in holder[0]:
        return False
    parent, key = holder
    if path[-2:-1] == ["properties"] and parent[key] != {}:
        parent[key] = {}  # it stays a known argument
    else:
        del parent[key]
    return True


def _drop_loose_references(schema: Json) -> list[str]:
    """Remove each `$ref` that is no pointer to a part of this schema. Nothing is ever fetched."""
    dropped = []
    for node in list(objects_in(schema)):
        if type(reference := node.get("$ref")) is str:
            is_pointer = reference == "#" or reference.startswith("#/")
            if not (is_pointer and type(follow(schema, reference[1:])) in (dict, bool)):
                dropped.append(f"$ref {node.pop('$ref')[:_MESSAGE_LENGTH]!a}")
    return dropped


def _dotted(path: list[str | int]) -> str:
    return ".".join(map(str, path))[:_MESSAGE_LENGTH]
