"""Puts a withheld definition into words, for the person who may accept it."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from mantlet.controls.pins.entry import NAMED, PinEntry, text_of
from mantlet.controls.pins.upgrades import versions
from mantlet.model import Json
from mantlet.protocol import strict
from mantlet.system.text import counted

_CHANGES = {"new": "added", "flagged": "added", "removed": "removed", "changed": "changed"}
_SIGNS = {"added": "+", "removed": "-", "changed": "~"}
_CONTEXT_WORDS = 4
_COMPARED_WORDS = 2000
"""Longer texts are shown whole, since comparing them takes quadratic time."""
# A server must not be able to make its new words look like removed ones.
_MARK = re.compile(r"\[(?=-)|(?<=-)\]|\{(?=\+)|(?<=\+)\}|…")


def label(entry: PinEntry) -> str:
    return f"{entry.server}/{entry.name if entry.kind in NAMED else entry.kind}"


def difference(entry: PinEntry) -> list[str]:
    """A unified diff that leaves no line out."""
    before, after = _lines(entry.pinned), _lines(entry.offered or None)
    context = len(before) + len(after)
    changes = list(difflib.unified_diff(before, after, "pinned", "offered", n=context, lineterm=""))
    return changes or [f" {line}" for line in after]


def headline(entries: Sequence[PinEntry]) -> str:
    """All that waits on one server, as in `notes: notes-mcp 1.0.0 -> 1.1.0; 2 tools added`."""
    parts = []
    for entry in entries:
        if change := entry.kind == "command" and versions(entry.pinned, entry.offered):
            old, new = (side.version or side.wanted or "any version" for side in change)
            parts.append(f"{change[0].name} {old} -> {new}")
        elif entry.kind not in NAMED:
            parts.append(f"{entry.kind} {_CHANGES[entry.status]}")
    counts = Counter((entry.kind, _CHANGES[entry.status]) for entry in entries)
    parts += [
        f"{counted(counts[kind, change], kind)} {change}"
        for kind in NAMED
        for change in _SIGNS
        if counts[kind, change]
    ]
    return f"{entries[0].server}: {', '.join(parts)}"


def summary(entry: PinEntry) -> Iterator[str]:
    """A short form that shows every word that is new, and leaves out most that are not."""
    change = _CHANGES[entry.status]
    name = f"{entry.server}/{_key(entry.name)}" if entry.name else ""  # as `accept` takes it
    yield f"{_SIGNS[change]} {entry.kind} {name}".rstrip()
    if change == "removed":
        return
    before, after = dict(entry.pinned or {}) if change == "changed" else {}, entry.offered or {}
    # The line above gives the name. A command's digest tells a person something only by itself.
    before["name"] = after.get("name")
    lines = list(_fields(before, {"name": None, **after}, ""))
    if entry.kind == "command":
        lines = [line for line in lines if not line.startswith("digest")] or lines
    yield from (f"    {line}" for line in lines)


def _fields(before: Json, after: Json, path: str) -> Iterator[str]:
    for key in sorted({*before, *after}):
        old, new = (text_of(side[key]) if key in side else "" for side in (before, after))
        if type(before.get(key)) is type(after.get(key)) is dict:
            yield from _fields(before[key], after[key], f"{path}{_key(key)}.")
        elif old != new:
            yield f"{path}{_key(key)}: {_marked(old, new)}"


def _marked(old: str, new: str) -> str:
    """`new`, with [-removed-] and {+added+} words, and … for long runs that are the same."""
    before, after = (
        re.findall(r'\s?[^\s",]+|.', _unmarked(text), re.DOTALL) for text in (old, new)
    )
    if max(len(before), len(after)) > _COMPARED_WORDS:
        return f"[-{''.join(before)}-]{{+{''.join(after)}+}}"
    pieces = []
    for tag, *span in difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        gone, come = before[span[0] : span[1]], after[span[2] : span[3]]
        if tag != "equal":
            pieces += [f"[-{''.join(gone)}-]" * bool(gone), f"{{+{''.join(come)}+}}" * bool(come)]
        elif len(come) > 3 * _CONTEXT_WORDS:
            pieces += [*come[:_CONTEXT_WORDS], " …", *come[-_CONTEXT_WORDS:]]
        else:
            pieces += come
    return "".join(pieces)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w$-]+", name) else _unmarked(strict.dumps(name).decode())


def _unmarked(text: str) -> str:
    return _MARK.sub(lambda mark: f"\\u{ord(mark[0]):04x}", text)


def _lines(definition: Json | None) -> list[str]:
    """As JSON, in which a server's text can start no line of its own."""
    if definition is None:
        return []
    return msgspec.json.format(strict.canonical(definition)).decode().split("\n")
