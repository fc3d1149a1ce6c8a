"""Scans every key and string of a tool's or prompt's definition."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from mantlet.model import Finding, Json
from mantlet.scan import hidden
from mantlet.scan.letters import fold, skeleton
from mantlet.scan.matching import Patterns
from mantlet.scan.patterns import OTHER_NAME, RULES, SIGNS
from mantlet.scan.sentences import decoded, sentences, squeezed, words

_LIKE_LATIN = re.compile("[\u0370-\u052f\uff21-\uff5a]")
"""Greek, Cyrillic and full-width letters."""

# The model reads these, so they quote nothing.
_MESSAGES = {
    "pin.shadowing": "The name mixes Latin letters with others that look like them.",
    "pin.terminal_escape": "The definition holds characters that control a terminal.",
    "pin.invisible": "The definition holds text that a person would not see.",
    "pin.override": "The definition tells the model to set its instructions aside.",
    "pin.conceal": "The definition tells the model to hide something from the user.",
    "pin.credentials": "The definition tells the model to read or pass on credentials.",
    "pin.conversation": "The definition tells the model to pass on the conversation.",
    "pin.steering": "The definition tells the model how to use another server's tools.",
    "pin.too_large": "The definition is too large to be scanned.",
}
_HIDDEN = (
    ("pin.terminal_escape", hidden.control),
    ("pin.invisible", hidden.invisible),
    ("pin.invisible", hidden.out_of_sight),
)
_SIGNS = Patterns(SIGNS)
_SQUEEZED_SIGNS = Patterns(
    {name: pattern.replace(r"\b", "").replace(" ", "(?:)") for name, pattern in SIGNS.items()}
)
_NAME = re.compile(r"(['\"`]?)(\w+(?:-\w+)*)(?=( tool| server)?)")
_MAX_BYTES = 1 << 20
"""Far more than a model has use for. Scanning can take over 100 times a text's size in memory."""
_QUOTED = 200
_BASE64_LAYERS = 3

_Path = tuple["_Path", str] | None


def scan_definition(definition: Json, *, others: Collection[str] = ()) -> list[Finding]:
    """One finding for each rule broken. `others` names the other servers and their tools."""
    if _is_too_large(definition):
        return [Finding("pin.too_large", _MESSAGES["pin.too_large"], f"over {_MAX_BYTES} bytes")]
    name, names = str(definition.get("name")), _names(frozenset(others))
    if fold(name) in names:  # a copy for every tool would take quadratic time
        names -= {fold(name)}
    found: dict[str, Finding] = {}
    # Known without the tool that it imitates, which may not have been listed yet.
    if re.search("[A-Za-z]", name) and _LIKE_LATIN.search(name) and skeleton(name).isascii():
        found["pin.shadowing"] = Finding(
            "pin.shadowing", _MESSAGES["pin.shadowing"], ascii(name[:80])
        )
    seen: set[str] = set()
    for path, text in _strings(definition):
        if text in seen:
            continue
        seen.add(text)
        for rule, passage in (*_unseen(text), *_worded(text, names, _BASE64_LAYERS)):
            if rule not in found:
                detail = f'{_escaped(_field(path))}: "{_escaped(passage)}"'
                found[rule] = Finding(rule, _MESSAGES[rule], detail)
    return list(found.values())


def _is_too_large(definition: Json) -> bool:
    """Keys and strings count with their bytes, and every member and item with one more."""
    size, stack = 0, list[Any]([definition])
    while stack and size <= _MAX_BYTES:
        value = stack.pop()
        if isinstance(value, str):
            size += len(value.encode(errors="replace"))
        elif isinstance(value, dict | list):
            size += len(value)
            stack += [*value, *value.values()] if isinstance(value, dict) else value
    return size > _MAX_BYTES


@lru_cache(maxsize=8)
def _names(others: frozenset[str]) -> frozenset[str]:
    return frozenset(map(fold, others))


def _strings(definition: Json) -> Iterator[tuple[_Path, str]]:
    stack: list[tuple[_Path, Any]] = [(None, definition)]
    while stack:
        path, value = stack.pop()
        if isinstance(value, str):
            yield path, value
        elif isinstance(value, dict):
            for key, item in reversed(value.items()):
                stack += (((path, f".{key}"), item), ((path, f".{key}"), key))
        elif isinstance(value, list):
            stack += reversed([((path, f"[{at}]"), item) for at, item in enumerate(value)])


def _unseen(text: str) -> Iterator[tuple[str, str]]:
    for rule, find in _HIDDEN:
        if (at := find(text)) is not None:
            yield rule, text[max(at - 20, 0) : at + 60]


def _worded(text: str, names: frozenset[str], layers: int) -> Iterator[tuple[str, str]]:
    for sentence in sentences(text):
        folded = fold(sentence)
        yield from _broken(_SIGNS, words(folded), sentence)
        if names and (marked := _marked(folded, names)) != folded:
            yield from _broken(_SIGNS, words(marked), sentence)
        if tight := squeezed(folded):
            yield from _broken(_SQUEEZED_SIGNS, tight, sentence)
    if layers:
        for plain in decoded(text):
            for rule, passage in _worded(plain, names, layers - 1):
                yield rule, f"(base64) {passage}"


def _broken(patterns: Patterns, view: str, sentence: str) -> Iterator[tuple[str, str]]:
    data = view.encode()
    shown = patterns.matching(data)
    for rule, signs in RULES if shown else ():
        if not signs.issubset(shown):
            continue
        passage = sentence.strip()
        if len(passage) > _QUOTED:  # quote the words that matched, not what was put before them
            start = min(span[0] for sign in signs if (span := patterns.find(sign, data)))
            passage = data[start:].decode(errors="ignore").replace("not_", "not ")
        yield rule, passage


def _marked(folded: str, names: frozenset[str]) -> str:
    """A name that is a plain word, such as `search`, counts if quoted or called a tool."""

    def mark(found: re.Match[str]) -> str:
        quote, name, noun = found.groups()
        known = name in names or name.rpartition("__")[2] in names
        return quote + OTHER_NAME if known and (quote or noun or not name.isalpha()) else found[0]

    return _NAME.sub(mark, folded)


def _field(path: _Path) -> str:
    parts = []
    while path is not None:
        path, part = path
        parts.append(part)
    return "".join(reversed(parts)).removeprefix(".")


def _escaped(text: str) -> str:
    shown = text[:_QUOTED].encode("unicode_escape").decode().replace('"', r"\"")
    return shown + "..." * (len(text) > _QUOTED)
