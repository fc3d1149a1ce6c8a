"""What every database must offer to hold the state."""

import asyncio
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Literal, Protocol, TypeVar

from mantlet.model import SetupError

T = TypeVar("T")
Row = tuple[Any, ...]
READ_SECRET = "SELECT value FROM secrets WHERE name = ?"  # noqa: S105 - a query


class StoreError(Exception):
    """The state could not be read or written. The message names the cause."""


class NoState(SetupError):
    """No gateway has run with this folder or database."""


class RolledBack(StoreError):
    """The state lacks a record that this process has committed."""


class CancelledLate(asyncio.CancelledError):
    """The task has been cancelled, and its change is stored all the same."""


async def see_through(
    write: Coroutine[Any, Any, None], cancelled: asyncio.CancelledError | None = None
) -> None:
    """A cancellation is raised only once the write has ended, which a store's patience bounds."""
    task = asyncio.create_task(write)
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled is None:
        return task.result()
    raise cancelled if task.cancelled() or task.exception() else CancelledLate(*cancelled.args)


class Transaction(Protocol):
    """What a function that is given to a `Store` works with."""

    memory: dict[object, Any]
    """Saves reading a row again. Whoever keeps a row here must keep it as it is in the database."""
    at_commit: dict[object, Callable[[], object]]
    """Statements that are put off until the end, so that a row changed often is written once."""
    reached: dict[str, int]
    """By chain, the last audit record that this store has committed. It outlives `memory`."""

    def execute(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        """Run one statement and return its rows. Use portable SQL, with `?` marks."""


Change = Callable[[Transaction], None]


def check_reached(tx: Transaction) -> None:
    """Raise `RolledBack` if the state has gone back in time."""
    for chain, seq in tx.reached.items():
        if not tx.execute("SELECT 1 FROM audit WHERE chain = ? AND seq >= ? LIMIT 1", (chain, seq)):
            raise RolledBack(
                f"the state no longer has audit record {seq} of chain {chain!r}, which this "
                "process wrote: it was put back to an earlier time, as by restoring a backup."
            )


class Store(ABC):
    """Transactions, each given as a plain function. A store serves one event loop.

    The function may run on the loop, so it must be short, or on a thread. It may run more than
    once, so it must change nothing but the database. If it raises, nothing is stored and the
    exception passes on. A write whose task is cancelled is stored whole or not at all.
    """

    replica: str
    """Names this writer. Writers with one name take turns; those with different names need not."""
    spans_hosts = False
    """Whether gateways on other machines can share it."""
    dialect: Literal["sqlite", "postgres"] = "sqlite"
    """For the few queries that portable SQL cannot put."""

    @abstractmethod
    async def write(self, fn: Callable[[Transaction], T]) -> T:
        """Run `fn` and commit. Once this returns, the change survives the death of the process."""

    async def record(self, change: Change, *, in_a_crowd: bool) -> None:
        """`write`, for the small changes that every call makes. A store may make this quick.

        It may keep `memory` from one such change to the next while nobody else writes, and
        `in_a_crowd` it may commit several together. To cancel the task does not stop the change:
        if that is stored, the cancellation comes as `CancelledLate`.
        """
        await see_through(self.write(change))

    def recall(self, key: object) -> Any:
        """What `record` has left in `memory`, if that is still so in the database; else `None`."""
        return None

    @abstractmethod
    async def read(self, fn: Callable[[Transaction], T]) -> T:
        """Run `fn` on one snapshot, without holding up any writer."""

    async def look_up(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        """One query, ahead of a write that depends on it. A store may make this quick."""
        return await self.read(lambda tx: tx.execute(sql, params))

    async def has_table(self, name: str) -> bool:
        """A copy that cannot be written stays in the format that it had, and may lack a table."""
        listed = "SELECT 1 FROM sqlite_master WHERE name = ?"
        return self.dialect != "sqlite" or bool(await self.look_up(listed, (name,)))

    async def probe(self) -> None:
        """Raise `StoreError` if a call could not be recorded now. It leaves nothing behind."""
        await self.write(check_reached)

    async def examine(self) -> None:
        """Raise `StoreError` if the state is damaged. This may read all of it."""
        await self.look_up("SELECT 1 FROM audit, audit_checkpoints, secrets, callers WHERE 1 = 0")

    @abstractmethod
    async def scrub(self, *tables: str) -> bool:
        """Clear the files of rows deleted from `tables`. False if it must be tried again later."""

    async def size(self) -> int:
        """The bytes that the state takes, with the space that deleted rows have left."""
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int((await self.read(lambda tx: tx.execute(query)))[0][0])

    async def shrink(self) -> None:
        """Give back the space that pruned audit records have left. Writers wait meanwhile."""
        raise StoreError("the state is read-only, so it cannot be made smaller.")

    @abstractmethod
    def close(self) -> None:
        """Release the database. Closing twice is harmless."""

    async def secret(self, name: str) -> bytes:
        """32 random bytes, made once for this state and name."""

        def find(tx: Transaction) -> list[Row]:
            return tx.execute(READ_SECRET, (name,))

        def make(tx: Transaction) -> list[Row]:
            tx.execute(
                "INSERT INTO secrets (name, value) VALUES (?, ?) ON CONFLICT (name) DO NOTHING",
                (name, secrets.token_hex(32)),
            )
            return find(tx)

        rows = await self.read(find) or await self.write(make)
        return bytes.fromhex(rows[0][0])
