"""Reads the log newest first, from any place, with a bound on the work that one page takes."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from operator import methodcaller
from typing import NamedTuple

from mantlet.audit.record import CHECKPOINT
from mantlet.audit.stored import (
    PAGE,
    RANGE,
    ChainRange,
    joined,
    line_of,
    pages_of,
    parsed,
    spans_in,
)
from mantlet.model import Json
from mantlet.protocol.strict import dumps
from mantlet.store import Store, StoreError

SEARCHED = 10_000
"""The entries that one page looks through."""
_AHEAD = 2_000
"""How many records beyond a page's start are searched for the results of its calls."""


class StoredEntry(NamedTuple):
    """An entry of the log, with its place."""

    chain: str
    seq: int
    """Where it is stored, whatever it says of itself."""
    entry: Json


class LogPage(NamedTuple):
    """Entries, newest first."""

    found: list[StoredEntry]
    older: dict[str, int] | None
    """Where the next page starts, if the log goes on."""


async def ends(store: Store) -> dict[str, int]:
    """The number of each chain's last record."""
    spans = await spans_in(store)
    if any(type(span.last) is not int for span in spans):  # SQLite takes any type
        raise StoreError("the audit log is damaged. Run `mantlet audit verify`.")
    return {span.chain: span.last for span in spans}


async def records(store: Store, chain: str, first: int, last: int) -> AsyncIterator[StoredEntry]:
    """Newest first. Other tasks get their turn between batches."""
    while first <= last:
        query = methodcaller("execute", f"{RANGE} DESC LIMIT {PAGE}", (chain, first, last))
        rows = await store.read(query)
        for seq, line in rows:
            yield StoredEntry(chain, seq, parsed(line_of(line)))
        if len(rows) < PAGE:
            return
        last = rows[-1][0] - 1
        await asyncio.sleep(0)


async def record_at(store: Store, chain: str, seq: int) -> Json | None:
    found = [record.entry async for record in records(store, chain, seq, seq)]
    return found[0] if found else None


async def call_at(store: Store, chain: str, seq: int, decision: Json) -> Json:
    """The entry of the decision that is stored there, and not of another attempt with its id."""
    if decision.get("outcome") != "allow":
        return joined(decision, None)
    call = decision.get("id")
    needle = b'"id":' + dumps(call)  # most lines are ruled out without being parsed
    after = ChainRange(chain, seq + 1, (await ends(store)).get(chain, seq))
    async for lines in pages_of(store, after, backwards=False):
        for record in (parsed(line) for line in lines if needle in line):
            if record.get("id") == call and record.get("event") in ("decision", "result"):
                return joined(decision, record if record["event"] == "result" else None)
        await asyncio.sleep(0)
    return joined(decision, None)


async def page(
    store: Store, count: int, wanted: Callable[[Json], bool], start: Mapping[str, int]
) -> LogPage:
    """Up to `count` entries, as `reader.latest` has them. A chain not in `start` is read whole."""
    waiting: list[_Chain] = []
    for chain, end in (await ends(store)).items():
        seq = min(start.get(chain, end), end)
        # One record tells when a chain's turn comes, so those of past replicas cost little.
        top = await record_at(store, chain, seq) or {}
        waiting.append(_Chain(_entries(store, chain, seq, end), _time(top)))
    heapq.heapify(waiting)
    found: list[StoredEntry] = []
    older, searched = dict(start), 0
    while waiting:
        newest = waiting[0]
        if (upcoming := newest.upcoming) is not None:
            if len(found) == count or searched == SEARCHED:
                return LogPage(found, older)
            searched, older[upcoming.chain] = searched + 1, upcoming.seq - 1
            if wanted(upcoming.entry):
                found.append(upcoming)
        newest.upcoming = await anext(newest.rest, None)
        if newest.upcoming is None:
            heapq.heappop(waiting)
        else:
            newest.time = _time(newest.upcoming.entry)
            heapq.heapreplace(waiting, newest)
    return LogPage(found, None)


@dataclass
class _Chain:
    rest: AsyncIterator[StoredEntry]
    time: str
    upcoming: StoredEntry | None = None

    def __lt__(self, other: "_Chain") -> bool:
        return self.time > other.time


def _time(entry: Json) -> str:
    return str(entry.get("time", "9999"))  # what is damaged does not hold its chain back


async def _entries(store: Store, chain: str, start: int, end: int) -> AsyncIterator[StoredEntry]:
    results: dict[str, Json] = {}
    async for _, seq, record in records(store, chain, 1, min(start + _AHEAD, end) if start else 0):
        event, call = record.get("event"), str(record.get("id"))
        if event == "result":
            results[call] = record
        elif seq <= start and event != CHECKPOINT:
            is_call = event == "decision"
            yield StoredEntry(
                chain, seq, joined(record, results.pop(call, None)) if is_call else record
            )
