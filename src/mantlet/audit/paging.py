"""Reads the log newest first, from any place, with a bound on the work that one page takes."""

import heapq
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from mantlet.audit.entries import Partners, entries
from mantlet.audit.selection import Selection
from mantlet.audit.stored import ChainRange, StoredEntry, records, spans_in
from mantlet.model import Json
from mantlet.store import Store, StoreError

SEARCHED = 10_000
"""The entries that one page looks through."""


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


async def record_at(store: Store, chain: str, seq: int) -> Json | None:
    found = [record.entry async for record in records(store, ChainRange(chain, seq, seq))]
    return found[0] if found else None


async def call_at(store: Store, chain: str, seq: int, decision: Json) -> Json:
    """The entry of the decision that is stored there, and not of another attempt with its id."""
    span = ChainRange(chain, seq, (await ends(store)).get(chain, seq))
    return await Partners(store, span).call_of(seq, decision)


async def page(store: Store, count: int, wanted: Selection, start: Mapping[str, int]) -> LogPage:
    """Up to `count` entries, as `reader.latest` has them. A chain not in `start` is read whole."""
    waiting: list[_Chain] = []
    condition = wanted.condition(store)
    for chain, end in (await ends(store)).items():
        seq = min(start.get(chain, end), end)
        # One record tells when a chain's turn comes, so those of past replicas cost little.
        top = await record_at(store, chain, seq) or {}
        waiting.append(
            _Chain(entries(store, ChainRange(chain, 1, end), condition, seq), _time(top))
        )
    heapq.heapify(waiting)
    found: list[StoredEntry] = []
    older, searched = dict(start), 0
    while waiting:
        newest = waiting[0]
        # What the reader may not see is not counted either, or the paging would tell of it.
        upcoming = newest.upcoming
        if upcoming is not None and (seen := wanted.visible(upcoming.entry)) is not None:
            if len(found) == count or searched == SEARCHED:
                return LogPage(found, older)
            searched, older[upcoming.chain] = searched + 1, upcoming.seq - 1
            if wanted(seen):
                found.append(upcoming._replace(entry=seen))
        newest.upcoming = await anext(newest.rest, None)
        if newest.upcoming is None:
            heapq.heappop(waiting)
        else:
            newest.time = _time(newest.upcoming.entry)
            heapq.heapreplace(waiting, newest)
    if not found and (pasted := wanted.as_pasted()):
        return await page(store, count, pasted, start)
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
