"""Attributes from a SQLite file, read on worker threads."""

import asyncio
import os
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mantlet.config.records import RecordSettings
from mantlet.controls.records.source import LIST_TYPES, MAX_BYTES, LookupFailed, only_row, too_large
from mantlet.model import Json, Refused
from mantlet.protocol.strict import loads


class SqliteSource:
    """Runs the query on a read-only connection for each thread."""

    def __init__(self, path: str, query: str, settings: RecordSettings) -> None:
        self._path = Path(path).absolute()
        self._query = query
        self._settings = settings
        self._threads = ThreadPoolExecutor(settings.concurrency, "mantlet-records")
        # By thread, its connection and the identity of the file that it opened.
        self._open: dict[int, tuple[sqlite3.Connection, tuple[int, int]]] = {}
        self._closed = False

    async def fetch(self, record_id: str) -> Json | None:
        try:
            return await asyncio.wrap_future(self._threads.submit(self._read, record_id))
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorname", type(error).__name__)
            # These name a part of the query. Other messages can quote a row.
            plain = str(error).startswith(("no such table", "no such column", "near "))
            raise LookupFailed(f"SQLite said {error if plain else code}") from None

    async def close(self) -> None:
        self._closed = True
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)
        while self._open:
            self._open.popitem()[1][0].close()

    def _read(self, record_id: str) -> Json | None:
        connection = self._connection()
        deadline = time.monotonic() + self._settings.timeout_seconds
        connection.set_progress_handler(lambda: self._closed or time.monotonic() > deadline, 10_000)
        cursor = connection.execute(self._query, {"id": record_id})
        try:
            row = only_row([column[0] for column in cursor.description], cursor.fetchmany(2))
        finally:
            cursor.close()
        return row and {name: self._typed(name, value) for name, value in row.items()}

    def _connection(self) -> sqlite3.Connection:
        # A connection to a file that has been replaced would go on granting yesterday's access.
        status = os.stat(self._path)
        identity, thread = (status.st_dev, status.st_ino), threading.get_ident()
        if thread in self._open and self._open[thread][1] != identity:
            self._open.pop(thread)[0].close()
        if thread not in self._open:
            connection = sqlite3.connect(
                f"{self._path.as_uri()}?mode=ro",
                timeout=min(self._settings.timeout_seconds, 60),
                isolation_level=None,
                check_same_thread=False,  # so that `close` may close it
                uri=True,
            )
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            self._open[thread] = connection, identity
        return self._open[thread][0]

    def _typed(self, name: str, value: object) -> object:
        """SQLite has no booleans or lists: they come as 0 or 1, and as JSON text."""
        kind = self._settings.attributes.get(name)
        if kind == "boolean" and type(value) is int and value in (0, 1):
            return bool(value)
        if kind in LIST_TYPES and isinstance(value, str):
            if len(value) > MAX_BYTES:
                raise too_large()
            try:
                return loads(value.encode())
            except Refused:
                raise LookupFailed(f'"{name}" is not a JSON array') from None
        return value
