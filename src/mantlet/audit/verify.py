"""Judges a log from its lines alone, in one pass.

It remembers a few hashes for each chain and for each kept checkpoint, and no records.
"""

import codecs
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from mantlet.audit.record import CHECKPOINT, START, VERSION, Head, heads_in, refuse_newer, seal
from mantlet.audit.signing import signed_by
from mantlet.model import Json, Refused, SetupError
from mantlet.protocol.strict import loads

Fault = Literal[
    "unreadable",
    "changed",
    "relinked",
    "removed",
    "reordered",
    "inserted",
    "forged",
    "rewritten",
    "cut",
    "kept",
    "unmatched",
    "respelt",
    "columns",
    "misfiled",
]

_FAULTS: dict[Fault, str] = {
    "unreadable": "this is not an audit record",
    "changed": "{record} was changed: it does not match its hash",
    "relinked": "{record} was changed and hashed again, or the one after it is forged",
    "removed": "{record} was removed",
    "reordered": "{record} was reordered: it belongs here, but comes later",
    "inserted": "{record} appears twice: one of them was inserted",
    "forged": "{record} or one up to record {last} was changed and hashed again, or the key is "
    "another: that checkpoint's signature does not hold",
    "rewritten": "{record} or one up to record {last} was changed: a checkpoint or the state has "
    "another hash for record {last}",
    "cut": "{record} was cut off: a checkpoint shows that the chain reached record {last}",
    "kept": "the kept checkpoint, {record}, was changed, or was signed with another key",
    "unmatched": "{record} was added to the export, or cut off from the state: only the export "
    "reaches record {last}",
    "respelt": "{record} was written anew in the state, so a search could miss it",
    "columns": "{record} is stored under another hash, number or chain than its own",
    "misfiled": "{record} does not agree with the state's lists of checkpoints, ids and numbers: "
    "one of those was changed, so a reader could miss it",
}
_TYPES = {"v": int, "chain": str, "seq": int, "time": str, "event": str, "prev": str, "hash": str}


class Tampered(Exception):
    """The first fault in a log. `line` is 0 if it is at none; an unreadable line has no `seq`."""

    def __init__(
        self, fault: Fault, line: int, chain: str = "", seq: int = 0, last: int = 0
    ) -> None:
        text = _FAULTS[fault].format(record=f"record {seq} of chain {chain[:80]!r}", last=last)
        super().__init__(f"line {line}: {text}" if line else text)
        self.fault = fault
        self.line = line
        self.chain = chain
        self.seq = seq


@dataclass(slots=True)
class Chain:
    """What is known of one chain from the lines so far."""

    first: int
    line: int
    """Where `first` is."""
    seq: int
    hash: str
    time: str = ""
    signed: int = 0
    """The last record that a checkpoint covers."""
    confirmed: int = 0
    """The last record that evidence from outside this chain covers."""


def verify(
    lines: Iterable[bytes], keys: Collection[str] | None = None, kept: Iterable[bytes] = ()
) -> dict[str, Chain]:
    """Return the chains, or raise `Tampered`; `SetupError` if the format is newer."""
    verifier = Verifier(keys)
    verifier.expect(kept)
    verifier.read(lines)
    return verifier.chains


class Verifier:
    """With `keys` as None, every signature is taken on trust."""

    def __init__(self, keys: Collection[str] | None) -> None:
        self.chains: dict[str, Chain] = {}
        self._keys = keys
        self._kept: dict[tuple[str, int], str] = {}
        self._reached: dict[str, Head] = {}  # the furthest that any checkpoint has seen
        self._pruned: dict[str, int] = {}

    def expect(self, kept: Iterable[bytes]) -> int:
        """Take in checkpoints that were kept elsewhere, before `read`. Returns how many."""
        count = 0
        for number, text in _numbered(kept):
            try:
                record, intact = parse(text, number)
            except Tampered:
                record, intact = {}, False
            if record.get("event") != CHECKPOINT:
                raise SetupError(
                    f"line {number} of the kept checkpoints is not a checkpoint. Give what "
                    "`mantlet audit checkpoint` printed."
                )
            if not (intact and self._signed(record)):
                raise Tampered("kept", 0, record["chain"], record["seq"])
            own = {record["chain"]: Head(record["seq"], record["hash"])}
            for name, head in (heads_in(record, "heads") | own).items():
                # Two signed histories of one record: the log cannot agree with both.
                if self._kept.setdefault((name, head.seq), head.hash) != head.hash:
                    self._kept[name, head.seq] = ""
                self._note_head(name, head)
            self._note_pruning(record)
            count += 1
        return count

    def read(self, lines: Iterable[bytes]) -> None:
        rest = _numbered(lines)
        for number, text in rest:
            try:
                self._follow(number, *parse(text, number))
            except Tampered as fault:
                raise self._first_fault(fault, [(number, text)], rest) from None
        if start := self._missing_start():
            raise start
        for name, head in self._reached.items():
            chain = self.chains.get(name)
            last = chain.seq if chain else self._pruned.get(name, 0)
            if chain is None or last < head.seq:
                raise Tampered("cut", 0, name, last + 1, max(head.seq, last + 1))
            if last == head.seq:
                self._compare(0, name, head, chain.hash)

    def passed(self) -> dict[str, Head]:
        """Unsigned records that another chain's checkpoint named only after they had been read."""
        return {
            name: head
            for name, head in self._reached.items()
            if head.seq > max(self.chains[name].signed, self.chains[name].first - 1)
        }

    def read_again(self, lines: Iterable[bytes]) -> None:
        """Compare the records of `passed`, on a second pass over the same lines."""
        wanted = self.passed()
        for number, text in _numbered(lines):
            if not wanted:
                return
            record, _ = parse(text, number)
            name = record["chain"]
            if name in wanted and wanted[name].seq == record["seq"]:
                self._compare(number, name, wanted.pop(name), record["hash"])

    def _follow(self, line: int, record: Json, intact: bool) -> None:
        name, seq, digest = record["chain"], record["seq"], record["hash"]
        chain = self.chains.get(name)
        if chain is None:
            if not intact:
                for known, before in self.chains.items():  # its chain's name may be the change
                    if before.hash == record["prev"]:
                        raise Tampered("changed", line, known, before.seq + 1)
                raise Tampered("changed", line, name, 1 if record["prev"] == START else seq)
            # Whether it may start here is known at the end, since pruning is recorded there.
            first = max(seq, 1)
            prev = record["prev"] if first > 1 else START
            chain = self.chains[name] = Chain(first, line, first - 1, prev)
        due = chain.seq + 1
        if not intact:
            # Its `seq` may be the very thing that was changed, so its place names it.
            raise Tampered("changed", line, name, due)
        if seq < due:
            raise Tampered("inserted", line, name, seq)
        if seq > due:
            raise Tampered("removed", line, name, due)
        if record["prev"] != chain.hash:
            raise Tampered("relinked", line, name, max(chain.seq, 1))
        if record["event"] == CHECKPOINT:
            if not self._signed(record):
                raise Tampered("forged", line, name, max(chain.signed + 1, chain.first), seq)
            chain.signed = seq
            self._note_pruning(record)
            for other, head in heads_in(record, "heads").items():
                self._note_head(other, head)
        if (expected := self._kept.get((name, seq))) is not None:
            self._compare(line, name, Head(seq, expected), digest)
        if (reached := self._reached.get(name)) and reached.seq == seq:
            self._compare(line, name, reached, digest)
        chain.seq, chain.hash, chain.time = seq, digest, record["time"]

    def _compare(self, line: int, name: str, expected: Head, digest: str) -> None:
        chain = self.chains[name]
        if expected.hash != digest:
            suspect = min(max(chain.confirmed + 1, chain.first), expected.seq)
            raise Tampered("rewritten", line, name, suspect, expected.seq)
        chain.confirmed = max(chain.confirmed, expected.seq)
        chain.signed = max(chain.signed, expected.seq)

    def _signed(self, record: Json) -> bool:
        return self._keys is None or signed_by(record, self._keys)

    def _note_head(self, name: str, head: Head) -> None:
        if name not in self._reached or head.seq > self._reached[name].seq:
            self._reached[name] = head

    def _note_pruning(self, record: Json) -> None:
        for name, last in heads_in(record, "pruned").items():
            self._pruned[name] = max(last.seq, self._pruned.get(name, 0))

    def _missing_start(self) -> Tampered | None:
        for name, chain in self.chains.items():
            due = self._pruned.get(name, 0) + 1
            if chain.first > due:
                return Tampered("removed", chain.line, name, due)
        return None

    def _first_fault(self, fault: Tampered, *rest: Iterable[tuple[int, bytes]]) -> Tampered:
        """The verdict stands. What follows can only show an earlier fault, or a better name."""
        start = self._missing_start()
        if start is None and fault.fault != "removed":
            return fault
        sought = {(place.chain, place.seq) for place in (start, fault) if place}
        found = set()
        for number, text in (pair for part in rest for pair in part):
            try:
                record, _ = parse(text, number)
            except (Tampered, SetupError):
                continue
            self._note_pruning(record)
            found |= sought & {(record["chain"], record["seq"])}
        fault = self._missing_start() or fault
        if fault.fault == "removed" and (fault.chain, fault.seq) in found:
            return Tampered("reordered", fault.line, fault.chain, fault.seq)
        return fault


def _numbered(lines: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(lines, 1):
        text = line.removeprefix(codecs.BOM_UTF8)
        if text.strip():
            yield number, text


def parse(text: bytes, line: int) -> tuple[Json, bool]:
    """A record, and whether it matches its hash."""
    try:
        record = loads(text)
    except Refused:
        raise Tampered("unreadable", line) from None
    if type(record) is not dict:
        raise Tampered("unreadable", line)
    well_formed = all(type(record.get(key)) is kind for key, kind in _TYPES.items())
    claimed = record.pop("hash", None)
    # A record that has our format's hash is in our format, whatever its `v` has been changed to.
    hashed_by_us = seal({**record, "v": VERSION})[0] == claimed
    if not hashed_by_us:
        refuse_newer(record)
    if not well_formed:
        raise Tampered("unreadable", line)
    record["hash"] = claimed
    return record, hashed_by_us and record["v"] == VERSION
