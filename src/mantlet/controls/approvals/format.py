"""Puts a held call into words. The caller chose the values, and may want the reader misled.

So every value is quoted JSON on one line, and what is long comes after all that is short.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from mantlet.controls.approvals.details import HeldCall
from mantlet.protocol import strict
from mantlet.system.text import printable

_SHORT = 300
"""A value of up to this many characters is never cut."""
_LONG_TOGETHER = 3000
"""The characters that the longer values share in a form."""
_LINES = 50
"""How many short values, long values and resources a form lists, of each."""
_DEPTH = 6
_LARGEST_CROWD = 10_000
"""Nothing is taken apart into more values than this, as each takes far more room than its text."""
_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_PADDING = re.compile(r" {9,}")  # would push what follows to the start of a wrapped line


class _Value(NamedTuple):
    crowd: int
    """The sizes of the objects and arrays around it, multiplied."""
    label: str
    json: str


def describe(approval: str, call: HeldCall, *, whole: bool, advice: str = "") -> str:
    page = _Page(whole)
    crowd = len(call.arguments)
    values = [part for key, value in call.arguments.items() for part in _values(key, value, crowd)]
    # A crowd of nested values must not push one that stands alone off the list.
    short = sorted(
        (value for value in values if len(value.json) <= _SHORT), key=lambda value: value.crowd
    )
    long = sorted(
        (value for value in values if len(value.json) > _SHORT), key=lambda value: len(value.json)
    )
    touched = sorted(call.resources, key=lambda resource: resource.action == "read")

    client = f", whose client calls itself {page.show(_json(call.client))}" if call.client else ""
    kind = call.kind.title() if call.kind in ("tool", "prompt") else "Request"
    method = f"{page.show(_json(call.method))} for " if kind == "Request" else ""
    page.lines += [
        f"Caller: {page.show(_json(call.subject))}{client}",
        f"{kind}: {method}{page.show(_json(f'{call.server}/{call.name}'))}",
        *(f"Reason: {page.show(reason.message)} ({reason.rule})" for reason in call.reasons),
    ]
    page.section("It sends", [("to", _json(place)) for place in call.destinations])
    page.section("Arguments", [(value.label, value.json) for value in short])
    page.section(
        "It touches", [(f"{thing.action} {thing.kind}", _json(thing.name)) for thing in touched]
    )
    if call.restored:  # never cut: they are what is at stake
        page.lines.append("Private values in the arguments:")
        for name, value in sorted(call.restored, key=lambda pair: len(pair[1])):
            page.lines.append(f"  {name}: {quoted(value)}")
    room = max(_SHORT, _LONG_TOGETHER // max(1, len(long)))
    page.section("Long arguments", [(value.label, value.json) for value in long], room)

    head = [f"Mantlet is holding call {approval} until a person decides."]
    if page.is_cut:
        command = f"To read all of it first, run `mantlet approvals show {approval}`."
        head.append(f"It is too large to be shown whole here. {advice or command}")
    return "\n".join(head + page.lines)


def quoted(value: Any) -> str:
    """`value` as JSON on one line, in which nothing is hidden."""
    return _escaped(_json(value))


class _Page:
    def __init__(self, whole: bool) -> None:
        self._whole = whole
        self.lines: list[str] = []
        self.is_cut = False

    def section(self, title: str, rows: list[tuple[str, str]], room: int = _SHORT) -> None:
        shown = rows if self._whole else rows[:_LINES]
        if rows:
            self.lines.append(f"{title}:")
        self.lines += [f"  {self.show(label)}: {self.show(text, room)}" for label, text in shown]
        if left_out := len(rows) - len(shown):
            self.is_cut = True
            self.lines.append(f"  ({left_out} more not shown)")

    def show(self, text: str, room: int = _SHORT) -> str:
        if self._whole or len(text) <= room:
            return _escaped(text)
        self.is_cut = True
        half = room // 2
        gap = f" \\({len(text) - 2 * half} characters not shown) "
        return _escaped(text[:half]) + gap + _escaped(text[-half:])


def _values(
    key: str | int, value: Any, crowd: int, parent: str = "", depth: int = 0
) -> Iterator[_Value]:
    """A long object or array is taken apart, since it may hold a short value that matters."""
    if isinstance(key, int):
        label = f"{parent}[{key}]"
    else:
        word = key if _WORD.fullmatch(key) else _json(key)
        label = f"{parent}.{word}" if parent else word
    text = _json(value)
    # A long label would be repeated for every member.
    divisible = type(value) in (dict, list) and depth < _DEPTH and len(label) <= _SHORT
    if len(text) <= _SHORT or not divisible or crowd * len(value) > _LARGEST_CROWD:
        yield _Value(crowd, label, text)
        return
    for inner, member in value.items() if type(value) is dict else enumerate(value):
        yield from _values(inner, member, crowd * len(value), label, depth + 1)


def _json(value: Any) -> str:
    return strict.dumps(value).decode()


def _escaped(text: str) -> str:
    """JSON doubles a value's own backslashes, so a single one before a bracket is ours."""
    return _PADDING.sub(lambda run: f"\\({len(run[0])} spaces)", printable(text))
