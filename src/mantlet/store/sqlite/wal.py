"""Keeps SQLite's write-ahead log short from a thread, so that the loop never waits on fsync."""

import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from mantlet.store.contract import StoreError
from mantlet.store.sqlite.file import (
    APPLICATION_ID,
    PATIENCE_SECONDS,
    WAL_BYTES,
    DatabaseFile,
    connect,
    is_busy,
    pause,
)
from mantlet.store.stopping import unstoppable

_TRIES = 50
_REST_SECONDS = 0.25
# secure_delete zeroes a row where it lies, but not the copies left behind when SQLite moved it
# between pages. Emptying the table zeroes all of its pages.
_REWRITE = (
    "CREATE TEMP TABLE kept AS SELECT * FROM {}",
    "DELETE FROM {}",
    "INSERT INTO {} SELECT * FROM kept",
    "DROP TABLE kept",
)


class Checkpointer:
    """Copies the write-ahead log into the database when it is woken."""

    def __init__(self, database: DatabaseFile, turn: threading.Lock) -> None:
        self._database = database
        self._turn = turn
        self._due = threading.Event()
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def wake(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="mantlet-wal", daemon=True)
            self._thread.start()
        if not self._due.is_set():
            self._due.set()

    def stop(self) -> None:
        self._stopped.set()
        self._due.set()
        if self._thread is not None:
            self._thread.join()

    def scrub(self, tables: Sequence[str]) -> bool:
        """Rewrite `tables`, then cut off the log with its earlier copies of their pages. Blocks."""
        with unstoppable, closing(connect(self._database.path)) as db:
            db.execute("PRAGMA temp_store = MEMORY")
            db.execute("PRAGMA cache_size = -65536")
            db.execute("PRAGMA busy_timeout = 250")
            with self._turn:
                db.execute("BEGIN IMMEDIATE")
                for table in tables:
                    for statement in _REWRITE:
                        db.execute(statement.format(table))
                db.execute("COMMIT")
        return self._checkpoint("TRUNCATE", needless=lambda: False)

    def shrink(self) -> bool:
        """Rewrite the database without its free pages, then cut off both files. Blocks."""
        with unstoppable, closing(connect(self._database.path)) as db, self._turn:
            db.execute(f"PRAGMA busy_timeout = {PATIENCE_SECONDS * 1000:.0f}")
            db.execute("VACUUM")
        return self._checkpoint("TRUNCATE", needless=lambda: False)

    def _run(self) -> None:
        while not self._stopped.is_set():
            self._due.wait()
            self._due.clear()
            # A failed checkpoint loses nothing, and a lasting fault is reported by the writes.
            with suppress(sqlite3.Error, StoreError):
                if self._shorten():
                    continue
            self._stopped.wait(_REST_SECONDS)

    def _is_due(self) -> bool:
        return not self._stopped.is_set() and self._database.check() > WAL_BYTES

    def _shorten(self) -> bool:
        """Whether the log is short again, by our doing or another process's."""
        return not self._is_due() or self._checkpoint("RESTART", lambda: not self._is_due())

    def _checkpoint(self, mode: str, needless: Callable[[], bool]) -> bool:
        self._database.check()
        try:
            with unstoppable, closing(connect(self._database.path)) as db:
                # Most pages are copied here, while writers go on.
                db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                for _ in range(_TRIES):
                    if needless() or self._restart(db, mode):
                        return True
                    self._stopped.wait(pause())
            return False
        finally:
            self._database.check()  # takes note of the database as it now is

    def _restart(self, db: sqlite3.Connection, mode: str) -> bool:
        # The log starts over only once all of it is copied, which under steady writes means making
        # the writers pause. This never waits for a reader, since they would all wait with it.
        with self._turn:
            try:
                busy, _, _ = db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
                if not busy:
                    # The first write to a fresh log syncs its header. Make that write here.
                    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            except sqlite3.Error as error:
                if is_busy(error):
                    return False
                raise
        return not busy
