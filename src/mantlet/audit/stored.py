"""The log as a store holds it: its chains, their lines, and the records in those."""

from collections.abc import AsyncIterator
from operator import methodcaller
from typing import NamedTuple

from mantlet.audit.record import refuse_newer
from mantlet.model import Json, Refused
from mantlet.protocol.strict import loads
from mantlet.store import Store, Transaction

PAGE = 256

_FIRST_CHAIN = "SELECT MIN(chain) FROM audit"
_NEXT_CHAIN = "SELECT MIN(chain) FROM audit WHERE chain > ?"
_ENDS = (
    "SELECT (SELECT MIN(seq) FROM audit WHERE chain = ?), "
    "(SELECT MAX(seq) FROM audit WHERE chain = ?)"
)
RANGE = "SELECT seq, record FROM audit WHERE chain = ? AND seq >= ? AND seq <= ? ORDER BY seq"


class ChainRange(NamedTuple):
    """The records of one chain from `first` to `last`, both included."""

    chain: str
    first: int
    last: int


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


async def pages_of(
    store: Store, span: ChainRange, *, backwards: bool
) -> AsyncIterator[list[bytes]]:
    # One row more than a page is fetched, and the next page starts at it.
    sql = f"{RANGE} {'DESC' if backwards else 'ASC'} LIMIT {PAGE + 1}"
    while True:
        rows = await store.read(methodcaller("execute", sql, span))
        yield [line_of(record) for _, record in rows[:PAGE]]
        if len(rows) <= PAGE:
            return
        span = span._replace(last=rows[-1][0]) if backwards else span._replace(first=rows[-1][0])


def line_of(record: object) -> bytes:
    # Whoever edits the file can put any type, and any bytes, in the column.
    return str(record).encode(errors="surrogateescape")
