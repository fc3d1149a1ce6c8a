"""Numbers the records of all chains, so that a reader can go on exactly where it stopped.

A state folder has one chain, and a record's number is its `seq`. Replicas write chains side by
side, and neither a time nor a database's sequence says in which order their commits will land. So
it is the reader that numbers what has been committed, and stores those numbers for all who follow.
"""

from operator import methodcaller
from typing import NamedTuple

from mantlet.audit import checkpoints
from mantlet.audit.stored import PAGE, RANGE, line_of
from mantlet.model import SetupError
from mantlet.store import Store, Transaction
from mantlet.store.sqlite.store import SqliteStore

_NUMBERED = "SELECT MAX(last_seq) FROM audit_numbers WHERE chain = ?"
_NEWEST = "SELECT MAX(number) FROM audit_numbers"
_ADD = "INSERT INTO audit_numbers (number, chain, last_seq, records) VALUES (?, ?, ?, ?)"
_FOLLOWING = """SELECT number, chain, last_seq, records FROM audit_numbers
    WHERE number > ? ORDER BY number LIMIT 1"""
_FORGET = """DELETE FROM audit_numbers WHERE chain = ? AND last_seq <= ?
    AND last_seq < (SELECT MAX(last_seq) FROM audit_numbers WHERE chain = ?)"""


class Stretch(NamedTuple):
    """Consecutive records of one chain. The last of them has `number` and `last_seq`."""

    number: int
    chain: str
    last_seq: int
    records: int


class Feed:
    """Hands out each record after a number once, in the order of their numbers."""

    def __init__(self, store: Store, after: int) -> None:
        self.after = after
        """The last number that has been handed out, or has been found missing."""
        self._store = store
        self._heads: dict[str, int] = {}
        self._newest = 0

    async def look_for_more(self) -> None:
        """Take in what has been committed by now."""
        heads = {name: end.seq for name, end in (await self._store.read(checkpoints.heads)).items()}
        grown = {name: seq for name, seq in heads.items() if seq != self._heads.get(name)}
        self._heads = heads
        if self._is_one_chain():
            self._newest = heads.get(SqliteStore.replica, 0)
        elif grown:  # the write reads no record, so that it conflicts with no gateway's
            self._newest = await self._store.write(lambda tx: _number(tx, grown))
        if self._newest < self.after:
            raise SetupError(
                f"the log ends at number {self._newest}, before {self.after}. Either this is "
                "another state, or it was put back to an earlier time and its numbers will be "
                "used again. Check -c, or start from a lower number."
            )

    async def next_page(self) -> list[tuple[int, bytes]]:
        """Numbers with their lines; none at the end. A number that is skipped has been removed."""
        while self.after < self._newest:
            stretch = await self._next_stretch()
            shift = stretch.number - stretch.last_seq
            end = min(stretch.number, self._newest)
            first = max(self.after, stretch.number - stretch.records) + 1
            span = stretch.chain, first - shift, end - shift
            rows = await self._store.read(methodcaller("execute", f"{RANGE} LIMIT {PAGE}", span))
            self.after = rows[-1][0] + shift if len(rows) == PAGE else end
            if rows:
                return [(seq + shift, line_of(record)) for seq, record in rows]
        return []

    async def _next_stretch(self) -> Stretch:
        if self._is_one_chain():
            return Stretch(self._newest, SqliteStore.replica, self._newest, self._newest)
        if rows := await self._store.look_up(_FOLLOWING, (self.after,)):
            return Stretch(*rows[0])
        raise SetupError("the log has lost its numbers: it was put back to an earlier time.")

    def _is_one_chain(self) -> bool:
        return self._heads.keys() <= {SqliteStore.replica}


def _number(tx: Transaction, heads: dict[str, int]) -> int:
    """Number each chain up to its head, with what is pruned already. Returns the last number."""
    number: int = tx.execute(_NEWEST)[0][0] or 0
    for chain, head in heads.items():
        if (records := head - (tx.execute(_NUMBERED, (chain,))[0][0] or 0)) > 0:
            number += records
            tx.execute(_ADD, Stretch(number, chain, head, records))
    return number


def forget(tx: Transaction, chain: str, seq: int) -> None:
    """A chain is pruned up to `seq`. Its newest stretch stays, to say how far it is numbered."""
    tx.execute(_FORGET, (chain, seq, chain))
