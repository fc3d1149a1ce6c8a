"""Says which of a caller's records may hold a value, without opening any. No I/O.

A value's *mark* is the first four bytes of its keyed digest. Two values may share one, so a record
that has the mark must still be opened.
"""

import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MARK_BYTES = 4
_FEW = 16


def marks_of(ids: Iterable[str]) -> bytes:
    """The marks of the values that have these digests, one after another."""
    return bytes.fromhex("".join([id_[: 2 * MARK_BYTES] for id_ in ids]))


class Listed(NamedTuple):
    """What is known of a record while it is closed."""

    id: str
    number: int
    """Higher than that of every record that its caller had when it was added."""
    of_notes: bool
    marks: bytes


Index = tuple[Listed, ...]
"""A caller's records, oldest first. It is complete as long as its last is the caller's newest."""


class Search:
    """Looks for some values in an index that may grow meanwhile."""

    def __init__(self, ids: Iterable[str], *, of_notes: bool = False) -> None:
        self._ids, self._of_notes = ids, of_notes
        self._marks: set[int] | None = None
        self.passed: set[str] = set()
        """The records that need no further look."""

    def left_in(self, index: Index) -> list[Listed]:
        """The records that have not been looked at."""
        return [
            one for one in index if one.of_notes == self._of_notes and one.id not in self.passed
        ]

    def among(self, records: list[Listed]) -> list[Listed]:
        """Those that may hold one of the values."""
        self.passed.update(record.id for record in records)
        if self._marks is None:
            self._marks = set(_numbers(marks_of(self._ids)))
        if len(self._marks) > _FEW:
            return [one for one in records if not self._marks.isdisjoint(_numbers(one.marks))]
        few = [mark.to_bytes(MARK_BYTES, sys.byteorder) for mark in self._marks]
        return [one for one in records if any(map(one.marks.__contains__, few))]


def _numbers(marks: bytes) -> Iterator[int]:
    return iter(memoryview(marks).cast("I"))
