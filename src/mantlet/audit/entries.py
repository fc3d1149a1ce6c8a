"""Makes entries of a chain's records: each call's decision is joined with its result."""

from collections.abc import AsyncIterator
from operator import methodcaller

from mantlet.audit import ids
from mantlet.audit.record import CHECKPOINT
from mantlet.audit.stored import (
    RANGE,
    ChainRange,
    Condition,
    StoredEntry,
    joined,
    line_of,
    parsed,
    records,
)
from mantlet.model import Json
from mantlet.protocol.strict import dumps
from mantlet.store import Store

AHEAD = 2_000
"""How far beyond a list's start, or an unlisted call, its result is looked for."""
_NEARBY = 64
_OF_A_CALL = ("decision", "result")


def entries(
    store: Store, span: ChainRange, condition: Condition | None = None, start: int | None = None
) -> AsyncIterator[StoredEntry]:
    """Newest first, from record `start`. With a `condition`, those of which a line meets it."""
    start = span.last if start is None else start
    read = span if start == span.last else span._replace(last=min(start + AHEAD, span.last))
    if condition is None or type(start) is not int:  # SQLite takes any type
        return _every_entry(store, read, start)
    return _entries_where(Partners(store, span, AHEAD), records(store, read, condition), start)


async def _every_entry(store: Store, span: ChainRange, start: int) -> AsyncIterator[StoredEntry]:
    results: dict[str, Json] = {}  # going backwards, a result comes before its decision
    async for chain, seq, record in records(store, span):
        event, call = record.get("event"), str(record.get("id"))
        if event == "result":
            results[call] = record
        elif event != CHECKPOINT:
            entry = joined(record, results.pop(call, None)) if event == "decision" else record
            if start == span.last or seq <= start:
                yield StoredEntry(chain, seq, entry)


async def _entries_where(
    partners: "Partners", found: AsyncIterator[StoredEntry], start: int
) -> AsyncIterator[StoredEntry]:
    waiting: dict[int, StoredEntry] = {}  # a call found by its result belongs at its decision
    async for stored in found:
        chain, seq, record = stored
        if type(seq) is not int:  # damage, which `audit verify` reports
            continue
        if record.get("event") == "result":
            decision = await partners.decision_of(seq, record)
            if decision and decision.seq <= start:
                waiting[decision.seq] = decision._replace(entry=joined(decision.entry, record))
        elif seq <= start and seq not in waiting and record.get("event") != CHECKPOINT:
            is_call = record.get("event") == "decision"
            entry = await partners.call_of(seq, record) if is_call else record
            waiting[seq] = StoredEntry(chain, seq, entry)
        for due in sorted((place for place in waiting if place >= seq), reverse=True):
            yield waiting.pop(due)
    for due in sorted(waiting, reverse=True):
        yield waiting[due]


class Partners:
    """Finds the other record of a call. Attempts share an id, so it is the nearest with that id."""

    def __init__(self, store: Store, span: ChainRange, unlisted: int | None = None) -> None:
        self._store, self._span, self._unlisted = store, span, unlisted
        self._block = -1
        self._lines: dict[int, bytes] = {}

    async def call_of(self, seq: int, decision: Json) -> Json:
        """The entry of the decision that is stored at `seq`."""
        if decision.get("outcome") != "allow":
            return joined(decision, None)
        found = await self._nearest(seq, decision.get("id"), backwards=False)
        is_result = found is not None and found.entry["event"] == "result"
        return joined(decision, found.entry if found and is_result else None)

    async def decision_of(self, seq: int, result: Json) -> StoredEntry | None:
        """The decision of the result that is stored at `seq`, if the chain still has it."""
        found = await self._nearest(seq, result.get("id"), backwards=True)
        return found if found and found.entry["event"] == "decision" else None

    async def _nearest(self, seq: int, call: object, *, backwards: bool) -> StoredEntry | None:
        def is_partner(record: Json) -> bool:
            return record.get("id") == call and record.get("event") in _OF_A_CALL

        if type(call) is not str:
            return None
        chain, needle, lines = self._span.chain, b'"id":' + dumps(call), await self._around(seq)
        step = -1 if backwards else 1
        for place in range(seq + step, seq + step * _NEARBY, step):
            if needle in lines.get(place, b"") and is_partner(record := parsed(lines[place])):
                return StoredEntry(chain, place, record)
        rest = (
            self._span._replace(last=seq - 1) if backwards else self._span._replace(first=seq + 1)
        )
        parts = await ids.stretches_with(
            self._store, call, [rest], None if backwards else self._unlisted
        )
        async for found in ids.records_with(self._store, call, parts[::step], backwards=backwards):
            if is_partner(found.entry):
                return found
        return None

    async def _around(self, seq: int) -> dict[int, bytes]:
        """The lines near `seq`. One reading serves its neighbours too."""
        if (block := seq // _NEARBY) != self._block:
            near = self._span.chain, (block - 1) * _NEARBY, (block + 2) * _NEARBY
            rows = await self._store.read(methodcaller("execute", RANGE, near))
            self._block, self._lines = block, {place: line_of(line) for place, line in rows}
        return self._lines
