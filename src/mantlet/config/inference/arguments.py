"""Tells from a tool's schema which arguments look like SQL, a command, a URL or a path."""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from mantlet.config.inference.words import (
    TEXT_LENGTH,
    Signs,
    description_of,
    vocabulary,
)
from mantlet.guards.schema.branches import branches, types_of
from mantlet.model import Json, object_at
from mantlet.system.text import words_in

MAX_DEPTH = 6
MAX_ARGUMENTS = 2000
_NO_TEXT = {"boolean", "integer", "null", "number"}
_PLAIN_VALUES = {"array", "null", "string"}


class TextArgument(Struct, frozen=True):
    """An argument that takes text, or a list of texts."""

    name: str
    """As a config names it: `a.b` reaches into an object, or into each in a list."""
    words: list[str]
    """Those of the last part of its name."""
    description: str
    choices: list[str]
    """The values that it may have. Empty for free text."""
    kind: str | None
    """The guard that it seems to need."""


def text_arguments(tool: Json) -> list[TextArgument]:
    """Outer arguments come first, so that a large inner object cannot crowd them out."""
    tool_name = " ".join(words_in(str(tool.get("name"))[:TEXT_LENGTH]))
    about = f"{tool_name}. {description_of(tool)}"
    found = []
    for keys, schemas in islice(_walk(object_at(tool, "inputSchema")), MAX_ARGUMENTS):
        types = types_of(schemas)
        # A guard would refuse the numbers or objects that such an argument also takes.
        if not types <= _PLAIN_VALUES or any("properties" in schema for schema in schemas):
            continue
        words = words_in(keys[-1][:TEXT_LENGTH])
        choices = [one for schema in schemas for one in _choices(schema) if type(one) is str]
        is_free = not choices or any(
            schema.get("type") == "string" and not _choices(schema) for schema in schemas
        )
        text = next(filter(None, map(description_of, schemas)), "")
        around = about if len(keys) == 1 else tool_name  # it says little of an inner argument
        kind = _kind(" ".join(words), text, schemas, around) if is_free else None
        found.append(TextArgument(".".join(keys), words, text, [] if is_free else choices, kind))
    return found


def takes_text(tool: Json, arguments: list[TextArgument]) -> bool:
    """Whether a call can carry more than numbers, booleans and fixed choices."""
    root = object_at(tool, "inputSchema")
    properties = object_at(root, "properties")
    others = properties.keys() - {argument.name for argument in arguments}
    return any(not argument.choices for argument in arguments) or any(
        types_of(branches([object_at(properties, name)], root)) - _NO_TEXT for name in others
    )


def _kind(name: str, text: str, schemas: list[Json], about: str) -> str | None:
    tool_name = about.partition(".")[0]
    formats = [schema.get("format") for schema in schemas]

    def evidence(signs: Signs) -> tuple[bool, ...]:
        """The strongest comes first."""
        return (
            any(known in formats for known in signs.formats),
            bool(re.search(rf"\b(?:{signs.name})s?$", name)),
            bool(re.match(rf"(?:[\w-]+ ){{0,2}}(?:{signs.description})", text)),
            bool(
                re.fullmatch(f"(?:{signs.vague_name})s?", name)
                and re.search(signs.context, f"{text}. {about}")
                and not re.search(signs.unless_tool, tool_name)
            ),
        )

    possible = {
        kind: shown
        for kind, signs in vocabulary().arguments.items()
        if any(shown := evidence(signs)) and not re.search(signs.unless, f"{name}. {text}")
        if not re.search(signs.unless_about, about)
    }
    return max(possible, key=possible.__getitem__, default=None)


def _walk(root: Json) -> Iterator[tuple[tuple[str, ...], list[Json]]]:
    """Each argument's keys, with the schemas of its value and of that value's items."""
    pending: list[tuple[tuple[str, ...], list[Json]]] = [((), [root])]
    for keys, starts in pending:  # it grows meanwhile
        schemas = branches(starts, root, with_items=True)
        if keys:
            yield keys, schemas
        if len(keys) == MAX_DEPTH or len(pending) > MAX_ARGUMENTS or "string" in types_of(schemas):
            continue
        members: dict[str, list[Json]] = {}
        for schema in schemas:
            for name in (properties := object_at(schema, "properties")):
                members.setdefault(name, []).append(object_at(properties, name))
        pending += [((*keys, name), inner) for name, inner in members.items()]


def _choices(schema: Json) -> list[object]:
    if "const" in schema:
        return [schema["const"]]
    return schema["enum"] if type(schema.get("enum")) is list else []
