"""Puts a withheld definition into words, for the person who may accept it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import msgspec

from mantlet.controls.pins.comparison import Run, Sign, compare, compare_words
from mantlet.controls.pins.entry import NAMED, PinEntry, text_of
from mantlet.controls.pins.upgrades import versions
from mantlet.model import Json
from mantlet.protocol import strict
from mantlet.system.text import counted

_CHANGES = {"new": "added", "flagged": "added", "removed": "removed", "changed": "changed"}
_SIGNS = {"added": "+", "removed": "-", "changed": "~"}
_BRACKETS = {" ": "{}", "-": "[-{}-]", "+": "{{+{}+}}"}
_CONTEXT_CHARACTERS = 24
# A server must not be able to make its new words look like removed ones.
_MARK = re.compile(r"\[(?=-)|(?<=-)\]|\{(?=\+)|(?<=\+)\}|…")


def label(entry: PinEntry) -> str:
    return f"{entry.server}/{entry.name if entry.kind in NAMED else entry.kind}"


def difference(entry: PinEntry) -> list[str]:
    """A unified diff that leaves no line out."""
    before, after = _lines(entry.pinned), _lines(entry.offered or None)
    lines = [sign + line for sign, run in compare(before, after) for line in run]
    if before == after:
        return lines
    old, new = ({0: "0,0", 1: "1"}.get(len(side), f"1,{len(side)}") for side in (before, after))
    return ["--- pinned", "+++ offered", f"@@ -{old} +{new} @@", *lines]


def marked_lines(entry: PinEntry) -> Iterator[tuple[Sign, list[Run]]]:
    """The lines of `difference`. Where some replace others, their changed words are runs apart."""
    runs = compare(_lines(entry.pinned), _lines(entry.offered or None))
    words: dict[int, list[Run]] = {}
    for at, (old, new) in enumerate(pairwise(runs)):
        if (old.sign, new.sign) == ("-", "+"):
            words[at] = words[at + 1] = compare_words("\n".join(old.items), "\n".join(new.items))
    for at, (sign, lines) in enumerate(runs):
        line: list[Run] = []
        for run in words.get(at, [Run(" ", ["\n".join(lines)])]):
            for n, text in enumerate(run.text.split("\n") if run.sign in (" ", sign) else ()):
                if n:
                    yield sign, line
                    line = []
                line.append(Run(run.sign, [text]))
        yield sign, line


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
    yield from (f"    {line}" for line in marked_fields(entry))


def marked_fields(entry: PinEntry) -> Iterator[str]:
    """`changed_fields` for a terminal, with [-removed-] and {+added+} words."""
    for path, runs in changed_fields(entry):
        yield f"{path}: {''.join(_BRACKETS[run.sign].format(run.text) for run in runs)}"


def changed_fields(entry: PinEntry) -> list[tuple[str, list[Run]]]:
    """Each field that differs, with … in place of most of the words that do not."""
    if entry.status == "removed":
        return []
    before = dict(entry.pinned or {}) if entry.status == "changed" else {}
    after = entry.offered or {}
    # The heading gives the name. A command's digest tells a person something only by itself.
    before["name"] = after.get("name")
    fields = list(_fields(before, {"name": None, **after}, ""))
    if entry.kind == "command":
        return [field for field in fields if field[0] != "digest"] or fields
    return fields


def _fields(before: Json, after: Json, path: str) -> Iterator[tuple[str, list[Run]]]:
    for key in sorted({*before, *after}):
        old, new = (text_of(side[key]) if key in side else "" for side in (before, after))
        if type(before.get(key)) is type(after.get(key)) is dict:
            yield from _fields(before[key], after[key], f"{path}{_key(key)}.")
        elif old != new:
            runs = compare_words(_unmarked(old), _unmarked(new))
            yield path + _key(key), [_shortened(run) if run.sign == " " else run for run in runs]


def _shortened(run: Run) -> Run:
    """Whole words are kept at each end."""
    head, tail = (
        1 + sum(length < _CONTEXT_CHARACTERS for length in accumulate(map(len, words)))
        for words in (run.items, run.items[::-1])
    )
    if len("".join(run.items[head:-tail])) < _CONTEXT_CHARACTERS:
        return run
    return Run(" ", [*run.items[:head], " …", *run.items[-tail:]])


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w$-]+", name) else _unmarked(strict.dumps(name).decode())


def _unmarked(text: str) -> str:
    return _MARK.sub(lambda mark: f"\\u{ord(mark[0]):04x}", text)


def _lines(definition: Json | None) -> list[str]:
    """As JSON, in which a server's text can start no line of its own."""
    if definition is None:
        return []
    return msgspec.json.format(strict.canonical(definition)).decode().split("\n")
