"""Judges a log from its lines alone. It remembers one hash for each chain, and nothing else."""

import codecs
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from mantlet.audit.record import START, VERSION, refuse_newer, seal
from mantlet.model import Refused, SetupError
from mantlet.wire.strict import loads

Fault = Literal["unreadable", "changed", "relinked", "removed", "reordered", "inserted"]

_FAULTS: dict[Fault, str] = {
    "unreadable": "this is not an audit record",
    "changed": "{record} was changed: it does not match its hash",
    "relinked": "{record} was changed and hashed again, or the one after it is forged",
    "removed": "{record} was removed",
    "reordered": "{record} was reordered: it belongs here, but comes later",
    "inserted": "{record} appears twice: one of them was inserted",
}
_TYPES = {"v": int, "chain": str, "seq": int, "time": str, "event": str, "prev": str, "hash": str}


class Head(NamedTuple):
    """The last record of a chain."""

    seq: int
    hash: str


class Tampered(Exception):
    """The first fault in a log. An unreadable line has no `chain` and no `seq`."""

    def __init__(self, fault: Fault, line: int, chain: str = "", seq: int = 0) -> None:
        record = f"record {seq} of chain {chain[:80]!r}"
        super().__init__(f"line {line}: {_FAULTS[fault].format(record=record)}")
        self.fault = fault
        self.line = line
        self.chain = chain
        self.seq = seq


class _Link(NamedTuple):
    line: int
    chain: str
    seq: int
    prev: str
    hash: str
    intact: bool


def verify(lines: Iterable[bytes]) -> dict[str, Head]:
    """Return each chain's head, or raise `Tampered`; `SetupError` if the format is newer."""
    heads: dict[str, Head] = {}
    links = _links(lines)
    for link in links:
        head = heads.get(link.chain, Head(0, START))
        due = head.seq + 1
        if not link.intact:
            # Its `seq` may be the very thing that was changed, so its place names it.
            raise Tampered("changed", link.line, link.chain, due)
        if link.seq < due:
            raise Tampered("inserted", link.line, link.chain, link.seq)
        if link.seq > due:
            fault: Fault = "reordered" if _holds(links, link.chain, due) else "removed"
            raise Tampered(fault, link.line, link.chain, due)
        if link.prev != head.hash:
            raise Tampered("relinked", link.line, link.chain, max(head.seq, 1))
        heads[link.chain] = Head(link.seq, link.hash)
    return heads


def _holds(links: Iterator[_Link], chain: str, seq: int) -> bool:
    try:
        return any(link.chain == chain and link.seq == seq for link in links)
    except (Tampered, SetupError):  # a later fault must not take the place of the first
        return False


def _links(lines: Iterable[bytes]) -> Iterator[_Link]:
    for number, line in enumerate(lines, 1):
        text = line.removeprefix(codecs.BOM_UTF8)
        if text.strip():
            yield _link(number, text)


def _link(number: int, text: bytes) -> _Link:
    try:
        record = loads(text)
    except Refused:
        raise Tampered("unreadable", number) from None
    if type(record) is not dict:
        raise Tampered("unreadable", number)
    well_formed = all(type(record.get(key)) is kind for key, kind in _TYPES.items())
    claimed = record.pop("hash", None)
    # A record that has our format's hash is in our format, whatever its `v` has been changed to.
    hashed_by_us = seal({**record, "v": VERSION})[0] == claimed
    if not hashed_by_us:
        refuse_newer(record)
    if not well_formed:
        raise Tampered("unreadable", number)
    intact = hashed_by_us and record["v"] == VERSION
    return _Link(number, record["chain"], record["seq"], record["prev"], claimed, intact)
