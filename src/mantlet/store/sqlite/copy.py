"""Reads a state that must not be written: a read-only copy, or one that has lost records."""

import os
import sqlite3
import sys
from collections.abc import Callable
from pathlib import Path

from mantlet.model import SetupError
from mantlet.store.contract import Store, StoreError, T, Transaction
from mantlet.store.sqlite.file import (
    PATIENCE_SECONDS,
    check_size,
    for_reading,
    format_of,
    no_state,
    unusable,
)
from mantlet.store.sqlite.store import SqliteConnection


def is_read_only(path: Path) -> bool:
    files = (path.parent, path, Path(f"{path}-wal"), Path(f"{path}-shm"))
    # In this order, a file that a closing gateway deletes does not count.
    return path.exists() and any(not os.access(file, os.W_OK) and file.exists() for file in files)


class SqliteCopy(Store):
    """A store that only reads."""

    replica = "local"

    def __init__(self, path: Path, damage: str | None) -> None:
        self._path, self._damage = path, damage
        wal = Path(f"{path}-wal")
        self._stamp: int | None = None
        try:
            if not path.stat().st_size:  # SQLite would delete the log
                raise SetupError(damage) if damage else no_state(path)
            # SQLite cannot make the files that are missing. With both, a gateway may be running.
            options = ""
            if not (wal.exists() and Path(f"{path}-shm").exists()):
                self._stamp = path.stat().st_mtime_ns
                unlocked = "&vfs=win32-none" if sys.platform == "win32" else "&vfs=unix-none"
                options = unlocked if wal.exists() and wal.stat().st_size else "&immutable=1"
            uri = f"{path.as_uri()}?mode=ro{options}"
            self._db = sqlite3.connect(
                uri, PATIENCE_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            if options:
                self._db.execute("PRAGMA locking_mode = EXCLUSIVE")  # indexes the log in memory
            if not format_of(for_reading(self._db), path):
                raise no_state(path)
            if not damage:
                check_size(self._db, path)
        except (OSError, sqlite3.Error) as error:
            raise SetupError(damage) if damage else unusable(path, error) from None
        self._reader = SqliteConnection(self._db, path, "BEGIN")

    async def write(self, fn: Callable[[Transaction], T]) -> T:
        """A command that only lists may tidy up first, which is fine if there is nothing to do."""
        try:
            return await self.read(fn)
        except StoreError as error:
            if getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_READONLY:
                raise
        raise StoreError(self._damage or f"{self._path} is read-only. Use a writable copy.")

    async def read(self, fn: Callable[[Transaction], T]) -> T:
        value = self._reader.transact(fn)
        if self._stamp is not None and self._stamp != self._path.stat().st_mtime_ns:
            raise StoreError(f"{self._path} changed while it was read. Run this again.")
        return value

    async def examine(self) -> None:
        if self._damage:
            raise StoreError(self._damage)
        await self.read(self._reader.examine)

    async def scrub(self, *tables: str) -> bool:
        return False

    def close(self) -> None:
        self._db.close()
