"""Tells from a tool's schema which arguments look like SQL, a command, a URL or a path."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Literal

from msgspec import Struct

from mantlet.admin.clients.names import words_in
from mantlet.model import Json, object_at, objects_at

Kind = Literal["sql", "shell", "url", "path"]

_DEEPEST, _MOST_SCHEMAS, _TEXT_LENGTH = 12, 2000, 400


class Suspect(Struct, frozen=True):
    """An argument that looks as if it needs a guard."""

    name: str
    """As a config names it: `a.b` reaches into an object, or into each in a list."""
    kind: Kind
    is_optional: bool
    """Whether a call may leave it out, with no default to check."""


class _Signs(Struct, frozen=True, kw_only=True):
    """Patterns over lower-case text, in which a name is split into words."""

    formats: tuple[str, ...] = ()
    name: str
    """How its name ends."""
    description: str
    """How its description starts, after a few words."""
    vague_name: str
    """A name that counts only if its description, or its tool, has `context`."""
    context: str
    unless: str
    """In its name and description: something else of the same name."""


_SIGNS: dict[Kind, _Signs] = {
    "sql": _Signs(
        formats=("sql",),
        name=r"sql|sql (?:query|queries|statement|command|text|string|script)",
        description=r"(?:\w*sql|sqlite|select) (?:query|queries|statements?|command)\b",
        vague_name=r"query|queries|statement|stmt|q",
        context=r"\b(?:(?:my|postgre|t-?)?sql|sqlite|postgres|duckdb|clickhouse|bigquery)\b",
        unless=r"natural language|plain english|sql-like|\bkeywords?\b",
    ),
    "shell": _Signs(
        name=r"command|cmd|cmdline|command line|shell",
        description=r"(?:shell|bash|terminal|cli) (?:commands?|script)\b",
        vague_name=r"script|argv|program|executable",
        context=r"\b(?:shell|bash|terminal|subprocess)\b",
        unless=r"\b(?:slash|redis|voice|editor|palette|bot) command|\bcommand (?:id|name)\b",
    ),
    "url": _Signs(
        formats=("uri", "url", "iri"),
        name=r"url|uri|href",
        description=r"(?:urls?|web address) (?:to|of|for|that)\b",
        vague_name=r"link|endpoint|website|site|webhook|source|target",
        context=r"\burls?\b|https?://",
        unless=r"\b(?!http)[a-z]+://",
    ),
    "path": _Signs(
        formats=("path", "file-path", "directory-path"),
        name=r"path|filepath|filename|dirname|file|dir|directory|directories|folder|cwd|workdir"
        r"|(?:file|dir|directory|folder) name",
        description=r"(?:path (?:to|of) (?:\w+ ){0,3}(?:file|directory|folder)|file path)",
        vague_name=r"source|src|destination|dest|dst",
        context=r"\b(?:move|copy|rename) (?:\w+ )?(?:files?|director(?:y|ies))\b",
        unless=r"json ?path|\bx ?path|base64|\b(?:api|url|endpoint|request|key|field) path\b"
        r"|\b(?:file|folder) id\b|\bmail(?:box)?\b",
    ),
}


def suspects(tool: Json) -> list[Suspect]:
    about = f"{words_in(str(tool.get('name')))} {_description(tool)}"
    root = object_at(tool, "inputSchema")
    found: dict[str, Suspect] = {}
    for keys, schema, text, is_optional in islice(_walk(root, root), _MOST_SCHEMAS):
        if keys and _is_free_text(schema) and (kind := _kind(keys[-1], schema, text, about)):
            found.setdefault(".".join(keys), Suspect(".".join(keys), kind, is_optional))
    return list(found.values())


def _kind(name: str, schema: Json, text: str, about: str) -> Kind | None:
    words = words_in(name[:_TEXT_LENGTH])
    whole = f"{words}. {text}"
    possible = {kind: signs for kind, signs in _SIGNS.items() if not re.search(signs.unless, whole)}
    for is_sign in (
        lambda signs: schema.get("format") in signs.formats,
        lambda signs: re.search(rf"\b(?:{signs.name})s?$", words),
        lambda signs: re.match(rf"(?:[\w-]+ ){{0,2}}{signs.description}", text),
        lambda signs: (
            re.fullmatch(f"(?:{signs.vague_name})s?", words)
            and re.search(signs.context, text or about)
        ),
    ):
        for kind, signs in possible.items():
            if is_sign(signs):
                return kind
    return None


def _walk(
    schema: Json,
    root: Json,
    keys: tuple[str, ...] = (),
    text: str = "",
    is_optional: bool = False,
    depth: int = 0,
) -> Iterator[tuple[tuple[str, ...], Json, str, bool]]:
    """Every schema within, with its argument's keys and the nearest description of that."""
    text = _description(schema) or text
    yield keys, schema, text, is_optional
    if depth == _DEEPEST:
        return
    same = [branch for word in ("anyOf", "oneOf", "allOf") for branch in objects_at(schema, word)]
    for inner in filter(None, (*same, object_at(schema, "items"), _referred(schema, root))):
        yield from _walk(inner, root, keys, text, is_optional, depth + 1)
    required = schema.get("required")
    for name in (properties := object_at(schema, "properties")):
        inner = object_at(properties, name)
        is_given = (type(required) is list and name in required) or bool(inner.get("default"))
        yield from _walk(inner, root, (*keys, name), "", is_optional or not is_given, depth + 1)


def _referred(schema: Json, root: Json) -> Json:
    reference = schema.get("$ref")
    if type(reference) is not str or not reference.startswith("#/"):
        return {}
    for key in reference[2:].split("/"):
        root = object_at(root, key)
    return root


def _is_free_text(schema: Json) -> bool:
    if schema.keys() & {"enum", "const"}:
        return False
    if (kind := schema.get("type")) is None:
        return not schema.keys() & {"anyOf", "oneOf", "allOf", "$ref", "items", "properties"}
    return "string" in (kind if type(kind) is list else [kind])


def _description(schema: Json) -> str:
    text = schema.get("description")
    return " ".join(text[:_TEXT_LENGTH].lower().split()) if type(text) is str else ""
