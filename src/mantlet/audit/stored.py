"""The log as a store holds it: its chains, their lines, and the records in those."""

import asyncio
from collections.abc import AsyncIterator
from operator import methodcaller
from typing import NamedTuple

from mantlet.audit.record import refuse_newer
from mantlet.model import Json, Refused
from mantlet.protocol.strict import dumps, loads
from mantlet.store import Store, Transaction

PAGE = 256
_WINDOW = 16_384
"""The most records that one query looks through. On SQLite, all else waits meanwhile."""

_FIRST_CHAIN = "SELECT MIN(chain) FROM audit"
_NEXT_CHAIN = "SELECT MIN(chain) FROM audit WHERE chain > ?"
_ENDS = (
    "SELECT (SELECT MIN(seq) FROM audit WHERE chain = ?), "
    "(SELECT MAX(seq) FROM audit WHERE chain = ?)"
)
_PREVIOUS_SEQ = "SELECT MAX(seq) FROM audit WHERE chain = ? AND seq < ?"
NEXT_SEQ = "SELECT MIN(seq) FROM audit WHERE chain = ? AND seq > ?"
_WITHIN = "SELECT seq, record FROM audit WHERE chain = ? AND seq >= ? AND seq <= ?"
RANGE = f"{_WITHIN} ORDER BY seq"


class ChainRange(NamedTuple):
    """The records of one chain from `first` to `last`, both included."""

    chain: str
    first: int
    last: int


class StoredEntry(NamedTuple):
    """A record or an entry of the log, with its place."""

    chain: str
    seq: int
    """Where it is stored, whatever it says of itself."""
    entry: Json


class Condition(NamedTuple):
    """A test of a stored line, in SQL. What a person typed is only ever among the `params`."""

    sql: str
    params: tuple[str, ...] = ()


def holds(text: str, column: str = "record") -> Condition:
    """Whether the column holds `text`. SQLite also takes it in another case."""
    for special in "!%_":
        text = text.replace(special, f"!{special}")
    return Condition(f"{column} LIKE ? ESCAPE '!'", (f"%{text}%",))


def all_of(*conditions: Condition) -> Condition:
    """Put the one first that rules most out."""
    return _combined(" AND ", conditions)


def any_of(*conditions: Condition) -> Condition:
    """Whether one of them holds."""
    return _combined(" OR ", conditions)


def _combined(word: str, conditions: tuple[Condition, ...]) -> Condition:
    params = tuple(param for condition in conditions for param in condition.params)
    return Condition(f"({word.join(condition.sql for condition in conditions)})", params)


def in_json(text: str) -> str:
    """`text` as a line spells it between quotes. That has no NUL, which ends a text in SQL."""
    return dumps(text.encode(errors="backslashreplace").decode())[1:-1].decode()


def joined(decision: Json, result: Json | None) -> Json:
    """A call's entry: its decision, with `status` and `result` added."""
    if result is not None:
        status = result.get("status")
    else:
        status = "unknown" if decision.get("outcome") == "allow" else None
    return {**decision, "status": status, "result": result}


def parsed(line: bytes) -> Json:
    try:
        record = loads(line)
    except Refused:
        record = None
    if type(record) is not dict:
        return {"event": "unreadable", "message": "run `mantlet audit verify`"}
    refuse_newer(record)
    return record


async def spans_in(store: Store) -> list[ChainRange]:
    def find(tx: Transaction) -> list[ChainRange]:
        # Each of these is one step in the index, where GROUP BY would read all of it.
        spans = []
        [(chain,)] = tx.execute(_FIRST_CHAIN)
        while chain is not None:
            spans.append(ChainRange(chain, *tx.execute(_ENDS, (chain, chain))[0]))
            [(chain,)] = tx.execute(_NEXT_CHAIN, (chain,))
        return spans

    return await store.read(find)


async def records(
    store: Store, span: ChainRange, condition: Condition | None = None, *, backwards: bool = True
) -> AsyncIterator[StoredEntry]:
    """Those whose line meets `condition`. Other tasks get their turn between queries."""
    chain, first, last = span
    test, params = (f"AND {condition.sql}", condition.params) if condition else ("", ())
    # One row more than a page is fetched, and the next page starts at it.
    sql = f"{_WITHIN} {test} ORDER BY seq {'DESC' if backwards else 'ASC'} LIMIT {PAGE + 1}"
    # PostgreSQL may read a whole range before it applies the limit, so the range starts small.
    window = PAGE
    while True:
        low, high = first, last
        if type(first) is type(last) is int and last - first > window:
            low, high = (last - window, last) if backwards else (first, first + window)
        rows = await store.read(methodcaller("execute", sql, (chain, low, high, *params)))
        for seq, line in rows[:PAGE]:
            yield StoredEntry(chain, seq, parsed(line_of(line)))
        if len(rows) > PAGE:
            first, last = (first, rows[-1][0]) if backwards else (rows[-1][0], last)
        elif (low, high) == (first, last):
            return
        else:  # goes on at the next record that there is, however wide a gap has been made
            edge = _PREVIOUS_SEQ if backwards else NEXT_SEQ
            [(seq,)] = await store.look_up(edge, (chain, low if backwards else high))
            if type(seq) not in (int, float) or not first <= seq <= last:  # SQLite takes any type
                return
            first, last = (first, seq) if backwards else (seq, last)
            window = min(2 * window, _WINDOW)
        await asyncio.sleep(0)


async def pages_of(store: Store, span: ChainRange) -> AsyncIterator[list[bytes]]:
    sql = f"{RANGE} LIMIT {PAGE + 1}"
    while True:
        rows = await store.read(methodcaller("execute", sql, span))
        yield [line_of(record) for _, record in rows[:PAGE]]
        if len(rows) <= PAGE:
            return
        span = span._replace(first=rows[-1][0])


def line_of(record: object) -> bytes:
    # Whoever edits the file can put any type, and any bytes, in the column.
    return str(record).encode(errors="surrogateescape")
