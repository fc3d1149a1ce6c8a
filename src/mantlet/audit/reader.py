"""Reads the log from a store, a page at a time.

No snapshot is held between pages: a reader that stalls on a full pipe would keep the database from
reusing its write-ahead log for as long.
"""

import asyncio
import heapq
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from datetime import datetime
from operator import methodcaller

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
from mantlet.store import Store

_POLL_SECONDS = 0.2
_RESULT_SECONDS = 5.0
"""How long `follow` waits for a result. A call whose gateway died never gets one."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    """An entry must meet every condition that is given."""

    caller: str | None = None
    """A subject, or a client's name."""
    tool: str | None = None
    """SERVER/TOOL, or a bare name."""
    outcome: str | None = None
    """A call's decision, or how it ended."""
    since: datetime | None = None
    until: datetime | None = None

    def __call__(self, entry: Json) -> bool:
        if entry.get("event") == "unreadable":  # it may have been the very one that is sought
            return True
        return (
            (self.caller is None or self.caller in _callers(entry))
            and (self.tool is None or self.tool in _tools(entry))
            and (self.outcome is None or self.outcome in _outcomes(entry))
            and self._is_in_time(entry)
        )

    def _is_in_time(self, entry: Json) -> bool:
        if self.since is None and self.until is None:
            return True
        try:
            time = datetime.fromisoformat(entry["time"])
            return (self.since or time) <= time <= (self.until or time)
        except (KeyError, TypeError, ValueError):  # a damaged time hides nothing
            return True


def _callers(entry: Json) -> tuple[object, ...]:
    caller = entry.get("caller")
    return (caller.get("subject"), caller.get("client")) if type(caller) is dict else ()


def _tools(entry: Json) -> tuple[object, ...]:
    tool = entry.get("name" if entry.get("kind") == "tool" else "tool")  # a pin has a `kind`
    return () if tool is None else (tool, f"{entry.get('server')}/{tool}")


def _outcomes(entry: Json) -> tuple[object, ...]:
    if entry.get("event") != "decision":
        return ()
    # To its client a denied call is "refused" too.
    outcome = entry.get("outcome")
    return (outcome, "refused" if outcome == "deny" else entry.get("status"))


_EVERYTHING = Selection()


async def pages(store: Store) -> AsyncIterator[list[bytes]]:
    """The lines that the log held when this began: chain by chain, oldest first."""
    for span in await spans_in(store):
        async for page in pages_of(store, span, backwards=False):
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
    # Most lines are ruled out without being parsed.
    needle = b'"id":' + dumps(prefix.encode(errors="replace").decode())[:-1]
    found: dict[str, Json] = {}
    for span in await spans_in(store):
        async for entry in _entries(store, span, needle):
            call = entry.get("id")
            if entry.get("event") != "decision" or type(call) is not str:
                continue
            if call == prefix:
                return [entry]
            if call.startswith(prefix) and len(found) < count:
                found.setdefault(call, entry)
    return list(found.values())


async def latest_refusal(store: Store) -> Json | None:
    """The entry of the last call that was denied or held, or was refused after its admission."""
    found: list[Json] = []
    for span in await spans_in(store):
        async for entry in _entries(store, span):
            refused = entry.get("outcome") != "allow" or entry.get("status") == "refused"
            if entry.get("event") == "decision" and refused:
                found.append(entry)
                break
    return max(found, key=_time, default=None)


async def _latest(
    store: Store, spans: list[ChainRange], count: int, wanted: Selection
) -> list[Json]:
    found: list[Json] = []
    for span in spans:
        entries: list[Json] = []
        # A time ends no search: a clock may have been set back.
        async for entry in _entries(store, span):
            if wanted(entry):
                entries.append(entry)
                if len(entries) == count:
                    break
        found = _merged([found, entries[::-1]])[-count:]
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
        entries = [entry for _, line in rows if (entry := self._take(parsed(line_of(line)), now))]
        if len(rows) == PAGE:  # an overdue result may be on the next page
            self.seq = rows[-1][0]
            return entries
        self.seq = span.last
        overdue = [call for call, (due, _) in self._running.items() if due <= now]
        return [joined(self._running.pop(call)[1], None) for call in overdue] + entries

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


async def _entries(store: Store, span: ChainRange, needle: bytes = b"") -> AsyncIterator[Json]:
    """Newest first, from the lines that hold `needle`."""
    results: dict[str, Json] = {}  # going backwards, a result comes before its decision
    async for page in pages_of(store, span, backwards=True):
        for record in (parsed(line) for line in page if needle in line):
            event, call = record.get("event"), str(record.get("id"))
            if event == "result":
                results.setdefault(call, record)
            elif event != "checkpoint":
                yield joined(record, results.pop(call, None)) if event == "decision" else record
