"""The store on one SQLite file, which any number of local processes may share.

A transaction takes less time than a hop to a thread, so it runs on the event loop. The two things
that take long do not: a lock is awaited, and checkpoints have their own thread. So do
writes, if each is to wait for the disk.
"""

import asyncio
import shutil
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from mantlet.store.batches import Batches
from mantlet.store.contract import (
    Change,
    RolledBack,
    Row,
    Store,
    StoreError,
    T,
    Transaction,
    check_reached,
)
from mantlet.store.sqlite.file import (
    PATIENCE_SECONDS,
    RESTORE,
    WAL_BYTES,
    DatabaseFile,
    is_busy,
    is_corrupt,
    pause,
)
from mantlet.store.sqlite.locks import why_locked
from mantlet.store.sqlite.wal import Checkpointer
from mantlet.store.stopping import unstoppable

_FAILURES = sqlite3.Error, UnicodeEncodeError, OverflowError
_REMEMBERED_ROWS = 4096
_ROOM_BYTES = 256 << 10
"""With less than this free, the disk counts as full."""


class _Busy(StoreError):
    """Somebody else has the lock. Nothing was changed."""


class SqliteConnection:
    """Runs transactions, and turns every failure of SQLite's into a `StoreError`."""

    def __init__(self, db: sqlite3.Connection, path: Path, begin: str) -> None:
        self._db = db
        self._cursor = db.cursor()
        self._path = path
        self._begin = begin
        self._open = False
        self._version = 0
        self.memory: dict[object, Any] = {}
        self.at_commit: dict[object, Callable[[], object]] = {}
        self.reached: dict[str, int] = {}
        self.has_appended = False
        """Whether the last commit added an audit record, and so is sure to show in the index."""

    def transact(self, fn: Callable[[Transaction], T], *, remembering: bool = False) -> T:
        reached = self.reached.copy()
        try:
            self.run(self._begin)
            self._open = True
            if remembering:
                self.check_memory()
            else:
                self.memory = {}
            value = fn(self)
            for statement in self.at_commit.values():
                statement()
            self.execute("COMMIT")
            self.has_appended = self.reached != reached
        except BaseException:
            remembering, self.reached = False, reached
            with suppress(sqlite3.Error):
                self._db.rollback()
            raise
        finally:
            self._open, self.at_commit = False, {}
            if not remembering:
                self.memory = {}
        return value

    def examine(self, tx: Transaction) -> None:
        [(verdict,)] = tx.execute("PRAGMA quick_check(1)")
        if verdict != "ok":
            raise StoreError(f"{self._path} is damaged: {verdict.splitlines()[-1]}. {RESTORE}")

    def check_memory(self) -> None:
        """SQLite counts the commits of every connection but this one."""
        [(version,)] = self.run("PRAGMA data_version")
        if version != self._version or len(self.memory) > _REMEMBERED_ROWS:
            self._version, self.memory = version, {}

    def execute(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        # SQLite ends a transaction by itself on a full disk. What followed would commit alone.
        if not (self._open and self._db.in_transaction):
            raise StoreError("the transaction has already ended.")
        try:  # not through `run`, since a call comes here six times
            return self._cursor.execute(sql, params).fetchall()
        except _FAILURES as error:
            raise self._failure(error) from error

    def run(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        try:
            return self._cursor.execute(sql, params).fetchall()
        except _FAILURES as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> StoreError:
        if isinstance(error, sqlite3.Error) and is_busy(error):
            return _Busy()
        if is_corrupt(error):
            return StoreError(f"{self._path} is damaged: {error}. {RESTORE}")
        return StoreError(f"cannot use the state in {self._path}: {error}.")


class SqliteStore(Store):
    """One process's writer and reader."""

    replica = "local"

    def __init__(self, folder: Path, *, create: bool, fsync: bool = False) -> None:
        self._database = database = DatabaseFile(folder, create=create)
        self._watch = database.watch
        self._index_before = b""  # the index as it was before our last commit
        self._writer = SqliteConnection(database.writer, database.path, "BEGIN IMMEDIATE")
        self._reader = SqliteConnection(database.reader, database.path, "BEGIN")
        self._turn = threading.Lock()  # to write: the loop's or the checkpointer's
        self._checkpointer = Checkpointer(database, self._turn)
        self._queue = asyncio.Lock()
        self._batches = Batches(partial(self.record, in_a_crowd=False))
        self._closed = False
        self._syncer: ThreadPoolExecutor | None = None
        if fsync:
            self._writer.run("PRAGMA synchronous = FULL")
            self._writer.run("PRAGMA fullfsync = ON")  # macOS's fsync stops at the disk's cache
            self._syncer = ThreadPoolExecutor(1, "mantlet-write")

    async def write(self, fn: Callable[[Transaction], T]) -> T:
        if not self._queue.locked():
            try:
                return await self._commit(fn)
            except _Busy:
                pass
        return await self._retry(self._commit, fn)

    async def record(self, change: Change, *, in_a_crowd: bool) -> None:
        if in_a_crowd:
            return await self._batches.join(change)
        if self._syncer is None and not self._queue.locked():
            try:
                return self._write(change, remembering=True)
            except _Busy:
                pass
        return await super().record(change, in_a_crowd=False)

    def recall(self, key: object) -> Any:
        if self._syncer is not None or key not in self._writer.memory:
            return None
        try:
            # If the only commit since was ours, SQLite need not be asked, which takes locks.
            is_ours = self._watch.is_one_commit_after(self._index_before)
            if not (is_ours and self._writer.has_appended):
                self._writer.check_memory()
        except (StoreError, OSError):
            return None
        return self._writer.memory.get(key)

    async def read(self, fn: Callable[[Transaction], T]) -> T:
        try:
            return await self._read(fn)
        except _Busy:  # only while another process recovers the log after a crash
            return await self._retry(self._read, fn)

    async def look_up(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        if self._syncer is not None:  # the writer belongs to that thread
            return await super().look_up(sql, params)
        # The writer has the pages in its cache, and the write will notice a replaced file.
        try:
            self._watch.read_index()
            return self._writer.run(sql, params)
        except (StoreError, OSError):  # a read waits for a lock, and names a harmed file
            return await super().look_up(sql, params)

    async def probe(self) -> None:
        def write_for_real(tx: Transaction) -> None:
            check_reached(tx)
            # As many pages as a call's record changes.
            tx.execute("INSERT INTO secrets VALUES ('probe', hex(zeroblob(8192)))")
            tx.execute("DELETE FROM secrets WHERE name = 'probe'")

        await self.write(write_for_real)
        with suppress(OSError):
            disk = shutil.disk_usage(self._database.path.parent)
            if disk.free < _ROOM_BYTES < disk.total:
                raise StoreError(f"the disk of {self._database.path} is full. Make room.")

    async def examine(self) -> None:
        await self.read(self._reader.examine)

    async def scrub(self, *tables: str) -> bool:
        self._database.check()
        try:
            return await asyncio.to_thread(self._checkpointer.scrub, tables)
        except sqlite3.Error as error:
            if is_busy(error):
                return False
            raise StoreError(f"cannot use the state in {self._database.path}: {error}.") from error

    async def shrink(self) -> None:
        self._database.check()
        try:
            is_done = await asyncio.to_thread(self._checkpointer.shrink)
        except sqlite3.Error as error:
            raise StoreError(f"cannot shrink {self._database.path}: {error}.") from error
        if not is_done:
            raise StoreError(f"cannot shrink {self._database.path} while it is read. Try again.")

    def close(self) -> None:
        if self._closed:
            return
        if self._syncer is not None:
            self._syncer.shutdown()
        self._closed = True
        self._checkpointer.stop()
        self._database.close()

    async def _commit(self, fn: Callable[[Transaction], T]) -> T:
        if self._syncer is None or self._closed:
            return self._write(fn)
        return await asyncio.shield(asyncio.wrap_future(self._syncer.submit(self._write, fn)))

    def _write(self, fn: Callable[[Transaction], T], *, remembering: bool = False) -> T:
        if self._database.check() > WAL_BYTES:
            self._checkpointer.wake()
        index = self._watch.index
        with unstoppable:
            if not self._turn.acquire(False):
                raise _Busy
            try:
                value = self._writer.transact(fn, remembering=remembering)
            except RolledBack as error:
                raise self._database.lost(str(error)) from None
            finally:
                self._turn.release()
        self._index_before = index
        if self._watch.is_at_rest:  # a log that has started over would excuse a changed database
            with suppress(StoreError):
                self._database.check()
        return value

    async def _read(self, fn: Callable[[Transaction], T]) -> T:
        self._database.check()
        with unstoppable:  # a stopped reader would keep the log from starting over
            return self._reader.transact(fn)

    async def _retry(
        self,
        attempt: Callable[[Callable[[Transaction], T]], Awaitable[T]],
        fn: Callable[[Transaction], T],
    ) -> T:
        deadline = time.monotonic() + PATIENCE_SECONDS
        # Only the first in line polls, so a thousand waiting calls cost no more than one.
        async with self._queue:
            while True:
                with suppress(_Busy):
                    return await attempt(fn)
                if time.monotonic() >= deadline:
                    raise StoreError(why_locked(self._database.path, PATIENCE_SECONDS))
                await asyncio.sleep(pause())
