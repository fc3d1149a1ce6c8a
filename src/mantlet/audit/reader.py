"""Reads the log from a store, a page at a time.

No snapshot is held between pages: a reader that stalls on a full pipe would keep the database from
reusing its write-ahead log for as long.
"""

import asyncio
import heapq
import time
from collections.abc import AsyncIterator, Iterable
from operator import methodcaller

from mantlet.audit import ids
from mantlet.audit.entries import Partners, entries
from mantlet.audit.selection import Selection
from mantlet.audit.stored import (
    PAGE,
    RANGE,
    ChainRange,
    any_of,
    holds,
    joined,
    line_of,
    pages_of,
    parsed,
    spans_in,
)
from mantlet.model import Json
from mantlet.store import Store

_POLL_SECONDS = 0.2
_RESULT_SECONDS = 5.0
"""How long `follow` waits for a result. A call whose gateway died never gets one."""
_REFUSALS = any_of(*map(holds, ('"outcome":"deny"', '"outcome":"hold"', '"status":"refused"')))
_EVERYTHING = Selection()


async def pages(store: Store) -> AsyncIterator[list[bytes]]:
    """The lines that the log held when this began: chain by chain, oldest first."""
    for span in await spans_in(store):
        async for page in pages_of(store, span):
            yield page


async def latest(store: Store, count: int, wanted: Selection = _EVERYTHING) -> list[Json]:
    """The last `count` entries that are `wanted`, oldest first.

    A call's entry is its decision, with `result` (that record, or null) and `status` added. Any
    other event but a checkpoint is an entry as it stands.
    """
    return await _latest(store, await spans_in(store), count, wanted)


async def follow(store: Store, count: int, wanted: Selection) -> AsyncIterator[list[Json]]:
    """As `latest`, and then each new entry, once, without end."""
    spans = await spans_in(store)
    yield await _latest(store, spans, count, wanted)
    tails = {span.chain: _Tail(span.last) for span in spans}
    while True:
        chains, is_behind = [], False
        for span in await spans_in(store):
            tail = tails.setdefault(span.chain, _Tail(0))
            chains.append(list(filter(wanted, await tail.advance(store, span))))
            is_behind |= tail.seq != span.last
        yield _merged(chains)
        await asyncio.sleep(0 if is_behind else _POLL_SECONDS)


async def calls(store: Store, prefix: str, count: int) -> list[Json]:
    """The entries of up to `count` calls whose id starts with `prefix`. A whole id finds one."""
    spans = {span.chain: span for span in await spans_in(store)}
    parts = await ids.stretches_with(store, prefix, spans.values())
    found: dict[str, Json] = {}
    async for chain, seq, record in ids.records_with(store, prefix, reversed(parts)):
        call = record["id"]
        is_new = call not in found and (call == prefix or len(found) < count)
        if record.get("event") == "decision" and is_new:
            found[call] = await Partners(store, spans[chain]).call_of(seq, record)
            if call == prefix:
                return [found[call]]
    return list(found.values())


async def latest_refusal(store: Store) -> Json | None:
    """The entry of the last call that was denied or held, or was refused after its admission."""
    found: list[Json] = []
    for span in await spans_in(store):
        async for _, _, entry in entries(store, span, _REFUSALS):
            refused = entry.get("outcome") != "allow" or entry.get("status") == "refused"
            if entry.get("event") == "decision" and refused:
                found.append(entry)
                break
    return max(found, key=_time, default=None)


async def _latest(
    store: Store, spans: list[ChainRange], count: int, wanted: Selection
) -> list[Json]:
    found: list[Json] = []
    condition = wanted.condition(store)
    for span in spans:
        newest: list[Json] = []
        # A time ends no search: a clock may have been set back.
        async for _, _, entry in entries(store, span, condition):
            if wanted(entry):
                newest.append(entry)
                if len(newest) == count:
                    break
        found = _merged([found, newest[::-1]])[-count:]
    if not found and (pasted := wanted.as_pasted()):
        return await _latest(store, spans, count, pasted)
    return found


def _merged(chains: Iterable[list[Json]]) -> list[Json]:
    # A merge keeps each chain in its own order, even where a clock was set back.
    return list(heapq.merge(*chains, key=_time))


def _time(entry: Json) -> str:
    return str(entry.get("time"))


class _Tail:
    """How far one chain has been followed, and its calls that still wait for a result."""

    def __init__(self, seq: int) -> None:
        self.seq = seq
        self._running: dict[str, tuple[float, Json]] = {}

    async def advance(self, store: Store, span: ChainRange) -> list[Json]:
        """The entries that the next page completes, and those that have waited long enough."""
        unread = span.chain, self.seq + 1, span.last
        rows = await store.read(methodcaller("execute", f"{RANGE} LIMIT {PAGE}", unread))
        now = time.monotonic()
        taken = [entry for _, line in rows if (entry := self._take(parsed(line_of(line)), now))]
        if len(rows) == PAGE:  # an overdue result may be on the next page
            self.seq = rows[-1][0]
            return taken
        self.seq = span.last
        overdue = [call for call, (due, _) in self._running.items() if due <= now]
        return [joined(self._running.pop(call)[1], None) for call in overdue] + taken

    def _take(self, record: Json, now: float) -> Json | None:
        call = str(record.get("id"))
        match record.get("event"):
            case "decision" if record.get("outcome") == "allow" and call not in self._running:
                self._running[call] = now + _RESULT_SECONDS, record
            case "decision":
                return joined(record, None)
            case "result":
                if call in self._running:
                    return joined(self._running.pop(call)[1], record)
            case event if event != "checkpoint":
                return record
        return None
