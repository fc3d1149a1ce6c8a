"""What the vault's tables in the state have in common."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from mantlet.dlp.vault import contract
from mantlet.store import Transaction, notes
from mantlet.store.contract import Row
from mantlet.system.clock import SKEW_SECONDS, Clock

PARAMETERS = 999
"""The most that every build of SQLite takes in one statement."""


class StoredTimes(NamedTuple):
    """Keeps the times in some tables true when the system's clock is set."""

    note: str
    moves: tuple[str, ...]
    """The statements that move those times, by what stands for each `?`."""

    def now_for_reading(self, tx: Transaction) -> int:
        """The time to compare with, until a write has moved them after a jump of the clock."""
        jump = (notes.read(tx, self.note, Clock) or Clock()).read()
        return contract.now() - (round(jump.permissions * 1000) if jump else 0)

    def now_for_writing(self, tx: Transaction) -> int:
        """The time, once they have been moved by any jump."""
        clock = notes.read(tx, self.note, Clock) or Clock()
        at, starts = clock.at, clock.starts
        if (jump := clock.read()) and (by := round(jump.permissions * 1000)):
            for move in self.moves:
                tx.execute(move, (by,) * move.count("?"))
        if clock.starts != starts or clock.at > at + SKEW_SECONDS:  # seldom: all replicas share it
            notes.write(tx, self.note, clock)
        return contract.now()


def ask_for_scrub(tx: Transaction) -> None:
    """Say that the database's files may still hold what has been deleted."""
    tx.execute("INSERT INTO vault_unscrubbed (id) VALUES (?)", (secrets.token_hex(16),))


def among(tx: Transaction, statement: str, keys: Sequence[object], *params: object) -> list[Row]:
    """The rows of `statement IN (keys)`."""
    rows, size = [], PARAMETERS - len(params)
    for start in range(0, len(keys), size):
        batch = keys[start : start + size]
        rows += tx.execute(f"{statement} IN {_marks(len(batch))}", (*params, *batch))
    return rows


def for_rows(tx: Transaction, statement: str, rows: Sequence[Row]) -> None:
    """Run `statement` with the rows in place of its {}."""
    size = PARAMETERS // len(rows[0]) if rows else 1
    for start in range(0, len(rows), size):
        batch = rows[start : start + size]
        marks = ", ".join([_marks(len(batch[0]))] * len(batch))
        tx.execute(statement.format(marks), [cell for row in batch for cell in row])


def _marks(count: int) -> str:
    return f"({', '.join('?' * count)})"
