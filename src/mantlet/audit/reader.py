"""Reads the log from a store, a page at a time.

No snapshot is held between pages: a reader that stalls on a full pipe would keep the database from
reusing its write-ahead log for as long.
"""

import heapq
from collections.abc import AsyncIterator
from operator import methodcaller
from typing import NamedTuple

from mantlet.audit.record import refuse_newer
from mantlet.model import Json, Refused
from mantlet.store import Store
from mantlet.wire.strict import dumps, loads

_PAGE = 256
_SPANS = "SELECT chain, MIN(seq), MAX(seq) FROM audit GROUP BY chain ORDER BY chain"
_RANGE = "SELECT seq, record FROM audit WHERE chain = ? AND seq >= ? AND seq <= ? ORDER BY seq"


class _Span(NamedTuple):
    chain: str
    first: int
    last: int


async def pages(store: Store) -> AsyncIterator[list[bytes]]:
    """The lines that the log held when this began: chain by chain, oldest first."""
    for span in await _spans(store):
        async for page in _pages(store, span, backwards=False):
            yield page


async def latest(store: Store, count: int) -> list[Json]:
    """The last `count` entries, oldest first.

    A call's entry is its decision, with `result` (that record, or null) and `status` added. Any
    other event is an entry as it stands.
    """
    chains = [await _latest(store, span, count) for span in await _spans(store)]
    # A merge keeps each chain in its own order, even where a clock was set back.
    return list(heapq.merge(*chains, key=lambda entry: str(entry.get("time"))))[-count:]


async def calls(store: Store, prefix: str, count: int) -> list[Json]:
    """The entries of up to `count` calls whose id starts with `prefix`. A whole id finds one."""
    # Most lines are ruled out without being parsed.
    needle = b'"id":' + dumps(prefix.encode(errors="replace").decode())[:-1]
    found: dict[str, Json] = {}
    for span in await _spans(store):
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
    for span in await _spans(store):
        async for entry in _entries(store, span):
            refused = entry.get("outcome") != "allow" or entry.get("status") == "refused"
            if entry.get("event") == "decision" and refused:
                found.append(entry)
                break
    return max(found, key=lambda entry: str(entry.get("time")), default=None)


async def _latest(store: Store, span: _Span, count: int) -> list[Json]:
    entries: list[Json] = []
    async for entry in _entries(store, span):
        entries.append(entry)
        if len(entries) == count:
            break
    return entries[::-1]


async def _entries(store: Store, span: _Span, needle: bytes = b"") -> AsyncIterator[Json]:
    """Newest first, from the lines that hold `needle`."""
    results: dict[str, Json] = {}  # going backwards, a result comes before its decision
    async for page in _pages(store, span, backwards=True):
        for record in (_parse(line) for line in page if needle in line):
            event, call = record.get("event"), str(record.get("id"))
            if event == "result":
                results.setdefault(call, record)
            else:
                yield _join(record, results.pop(call, None)) if event == "decision" else record


def _join(decision: Json, result: Json | None) -> Json:
    if result is not None:
        status = result.get("status")
    else:
        status = "unknown" if decision.get("outcome") == "allow" else None
    return {**decision, "status": status, "result": result}


def _parse(line: bytes) -> Json:
    try:
        record = loads(line)
    except Refused:
        record = None
    if type(record) is not dict:
        return {"event": "unreadable", "message": "run `mantlet audit verify`"}
    refuse_newer(record)
    return record


async def _spans(store: Store) -> list[_Span]:
    return [_Span(*row) for row in await store.read(lambda tx: tx.execute(_SPANS))]


async def _pages(store: Store, span: _Span, *, backwards: bool) -> AsyncIterator[list[bytes]]:
    # One row more than a page is fetched, and the next page starts at it.
    sql = f"{_RANGE} {'DESC' if backwards else 'ASC'} LIMIT {_PAGE + 1}"
    while True:
        rows = await store.read(methodcaller("execute", sql, span))
        yield [_line(record) for _, record in rows[:_PAGE]]
        if len(rows) <= _PAGE:
            return
        span = span._replace(last=rows[-1][0]) if backwards else span._replace(first=rows[-1][0])


def _line(record: object) -> bytes:
    # Whoever edits the file can put any type, and any bytes, in the column.
    return str(record).encode(errors="surrogateescape")
