"""Puts a withheld definition into words, for the person who may accept it."""

import difflib

import msgspec

from mantlet.controls.pins.entry import PinEntry
from mantlet.model import Json
from mantlet.protocol import strict


def label(entry: PinEntry) -> str:
    return f"{entry.server}/{entry.name if entry.kind in ('tool', 'prompt') else entry.kind}"


def difference(entry: PinEntry) -> list[str]:
    """A unified diff that leaves no line out."""
    before, after = _lines(entry.pinned), _lines(entry.offered)
    context = len(before) + len(after)
    changes = list(difflib.unified_diff(before, after, "pinned", "offered", n=context, lineterm=""))
    return changes or [f" {line}" for line in after]


def _lines(definition: Json | None) -> list[str]:
    """As JSON, in which a server's text can start no line of its own."""
    if definition is None:
        return []
    return msgspec.json.format(strict.canonical(definition)).decode().split("\n")
