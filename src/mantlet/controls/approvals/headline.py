"""The first three lines of a form, which are all that some clients show: where, what and why.

Each starts with our own words and fits one row of a terminal, so nothing that the caller has
written can start a line or push another out of sight.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from mantlet.controls.approvals.details import HeldCall
from mantlet.controls.approvals.format import quoted

COLUMNS = 72
"""What is left of an 80-column terminal inside a client's frame."""
_TOOL_COLUMNS = 24
_NARROWEST = 22
"""A value that would get fewer columns than this is counted, and not shown."""
_GAP = "…"
_IS_ADDRESS = re.compile(r"://|@")
_VERBS = {"connect": "sends to", "run": "runs", "write": "changes", "read": "reads"}
"""What a call does to a resource, the gravest first."""
_WHY = {
    "flow": "the agent has read untrusted content and private data",
    "dlp": "it would pass on private data",
    "policy": "the policy asks for a person's approval",
    "anomaly": "the agent has acted unusually",
    "destructive": "it can destroy data",
    "unreadable": "what it would do cannot be told",
    "credential": "it may reach credentials",
    "client_settings": "it may change which servers and hooks a client runs",
    "runs_later": "it writes a file that is run later",
    "too_many_files": "it touches too many files to check",
    "token_written": "it would write a placeholder over a real value",
}
"""By either half of a rule's id. A finding's own message may quote the caller."""


def headline(call: HeldCall) -> list[str]:
    """Exactly three lines, of at most `COLUMNS` each."""
    name = call.name if call.kind in ("tool", "prompt", "") else call.method
    tool = _cut(quoted(f"{call.server}/{name}"), _TOOL_COLUMNS)
    verb, places = _where(call)
    return [
        _line(f"Held: {tool} {verb} ", [quoted(place) for place in places]),
        _line("With: ", _what(call, places) or ["no other arguments"]),
        _line("Why: ", why(reason.rule for reason in call.reasons), are_whole=True),
    ]


def why(rules: Iterable[str]) -> list[str]:
    """A few fixed words for each rule that holds a call."""
    halves = ((rule, *rule.partition(".")[::2]) for rule in rules)
    words = (_WHY.get(name) or _WHY.get(family, rule) for rule, family, name in halves)
    return list(dict.fromkeys(words))


def _where(call: HeldCall) -> tuple[str, list[str]]:
    # The tool stands for itself among the destinations where nothing more is known.
    if places := [place for place in call.destinations if place != f"{call.server}/{call.name}"]:
        return "sends to", places
    for action, verb in _VERBS.items():
        if places := [thing.name for thing in call.resources if thing.action == action]:
            return verb, places
    return "goes to the server", [call.server]


def _what(call: HeldCall, places: list[str]) -> list[str]:
    """Private values come first, then addresses, and then the rest, whatever the caller's order."""

    def rank(argument: tuple[str, Any]) -> tuple[bool, int]:
        text = quoted(argument[1])
        return not _IS_ADDRESS.search(text), -len(text) if call.destinations else len(text)

    private = {value: f"private {kind} {quoted(value)}" for kind, value in call.restored}
    arguments = [
        f"{key if key.isidentifier() and key.isascii() else quoted(key)}={quoted(value)}"
        for key, value in sorted(call.arguments.items(), key=rank)
        if type(value) is not str or (value not in private and [value] != places)
    ]
    return [*private.values(), *arguments]


def _line(start: str, parts: list[str], *, are_whole: bool = False) -> str:
    """As many parts as fit, and the number of the others. The longest are cut first."""
    for count in range(min(len(parts), COLUMNS // 8), 0, -1):
        end = f" +{len(parts) - count} more" if count < len(parts) else ""
        room = COLUMNS - _width(start + end) - len(", ") * (count - 1)
        widths = [_width(part[: COLUMNS + 1]) for part in parts[:count]]
        each = max(
            n for n in range(COLUMNS + 1) if n == 0 or sum(min(n, w) for w in widths) <= room
        )
        if count == 1 or each >= (max(widths) if are_whole else _NARROWEST):
            return start + ", ".join(_cut(part, each) for part in parts[:count]) + end
    return start


def _cut(text: str, columns: int) -> str:
    """The middle goes, since the end of a host, an address or a path says most about it."""
    if _width(text[: columns + 1]) <= columns:
        return text
    head = _fitting(text, (columns - 1) // 3)
    return head + _GAP + _fitting(text[: -columns - 1 : -1], columns - 1 - _width(head))[::-1]


def _fitting(text: str, columns: int) -> str:
    text = text[:columns]
    while _width(text) > columns:
        text = text[:-1]
    return text


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)
