"""SQLite for the `sql` server. Each statement gets a new connection, on a worker thread."""

import asyncio
import contextlib
import math
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from typing import Any

from mantlet.gateway.builtin.sql.rows import CONNECTIONS, QueryFailed, Rows
from mantlet.model import Admission, SetupError

# Data changes are stopped by opening the file read-only, not here: SQLite asks about them also
# when it only sets up a table-valued function or a virtual table.
_ACTIONS = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_RECURSIVE,
    sqlite3.SQLITE_INSERT,
    sqlite3.SQLITE_UPDATE,
    sqlite3.SQLITE_DELETE,
}
_REFUSED_FUNCTIONS = {"load_extension", "fts3_tokenizer"}
_SCHEMA_PRAGMAS = {
    "table_list",
    "table_info",
    "table_xinfo",
    "index_list",
    "index_info",
    "index_xinfo",
    "foreign_key_list",
}
_READABLE_PRAGMAS = {"data_version", "page_size", "page_count", "schema_version", "user_version"}

_SMALLEST_VALUE_LIMIT = 1 << 20
_LIMITS = {
    sqlite3.SQLITE_LIMIT_ATTACHED: 0,
    sqlite3.SQLITE_LIMIT_SQL_LENGTH: 1 << 20,
    sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH: 1000,
}
_LOCK_SECONDS = 5  # a wait for another writer cannot be interrupted, so it is kept short
_ADVICE = {
    "SQLITE_AUTH": "This server does not attach files, or change schemas or settings.",
    "SQLITE_READONLY": "This server only reads.",
    "SQLITE_TOOBIG": "The statement or one value is over this server's length limit.",
}


class SqliteDatabase:
    """Runs statements on one file, and lets none reach another."""

    engine = "SQLite"
    tables_query = """
        SELECT 'main' AS schema, name AS "table", type AS kind FROM main.sqlite_master
        WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY name
    """
    columns_query = """
        SELECT name AS "column", type, NOT "notnull" AS nullable, pk > 0 AS primary_key
        FROM pragma_table_xinfo WHERE schema = ? AND arg = ? AND hidden != 1 ORDER BY cid
    """

    def __init__(self, path: str, *, writes: bool, max_bytes: int) -> None:
        # The text is not repeated: it may be a mistyped URL, with a password in it.
        if not Path(path).is_absolute() or not Path(path).is_file():
            raise SetupError(
                "The sql server's database is neither a postgresql:// URL nor the absolute path "
                "of an existing SQLite file. Correct `database`."
            )
        self._uri = f"{Path(path).as_uri()}?mode={'rw' if writes else 'ro'}"
        self._writes = writes
        longest = min(max(max_bytes, _SMALLEST_VALUE_LIMIT), 2**31 - 1)
        self._limits = _LIMITS | {sqlite3.SQLITE_LIMIT_LENGTH: longest}
        # Its own threads, so that slow queries cannot starve the rest of the gateway.
        self._threads = ThreadPoolExecutor(CONNECTIONS, "mantlet-sql")

    async def run(self, call: Admission, sql: str, parameters: Sequence[str], into: Rows) -> None:
        brake = _Brake()
        try:
            await asyncio.wrap_future(self._threads.submit(self._run, sql, parameters, into, brake))
        except sqlite3.Error as error:
            advice = _ADVICE.get(getattr(error, "sqlite_errorname", ""), "")
            raise QueryFailed(f"SQLite said: {str(error).rstrip('.')}. {advice}".rstrip()) from None
        except UnicodeDecodeError:
            raise QueryFailed("A name in this database is not valid UTF-8.") from None
        finally:
            brake.pull()

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _run(self, sql: str, parameters: Sequence[str], into: Rows, brake: "_Brake") -> None:
        with self._transaction(brake) as connection:
            cursor = connection.execute(sql, parameters)
            into.name_columns(column[0] for column in cursor.description or ())
            for row in cursor:
                size = sum(len(value) for value in row if isinstance(value, str | bytes))
                if not (into.has_room(size) and into.add(map(_json, row))):
                    break  # a statement makes all its changes before it returns its first row
            cursor.close()
            if cursor.rowcount >= 0 or connection.total_changes:
                (into.changed,) = connection.execute("SELECT changes()").fetchone()

    @contextlib.contextmanager
    def _transaction(self, brake: "_Brake") -> Iterator[sqlite3.Connection]:
        connection = sqlite3.connect(
            self._uri, timeout=_LOCK_SECONDS, isolation_level=None, uri=True
        )
        # Closing rolls back whatever was not committed.
        with contextlib.closing(connection), brake.on(connection):
            connection.text_factory = lambda data: data.decode(errors="replace")
            for limit, value in self._limits.items():
                connection.setlimit(limit, value)
            connection.executescript("PRAGMA trusted_schema = OFF; PRAGMA foreign_keys = ON; BEGIN")
            connection.set_authorizer(_authorize)
            yield connection
            if self._writes and not brake.pulled:
                connection.set_authorizer(None)
                connection.commit()


class _Brake:
    """Stops a worker's statement from another thread, whether or not it has started."""

    def __init__(self) -> None:
        self.pulled = False
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()  # interrupting a connection while it closes is unsafe

    def pull(self) -> None:
        with self._lock:
            self.pulled = True
            if self._connection is not None:
                self._connection.interrupt()

    @contextlib.contextmanager
    def on(self, connection: sqlite3.Connection) -> Iterator[None]:
        # SQLite forgets an interrupt that comes between statements, and this catches those.
        connection.set_progress_handler(lambda: self.pulled, 100_000)
        self._connection = connection
        try:
            yield
        finally:
            with self._lock:
                self._connection = None


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    if action == sqlite3.SQLITE_FUNCTION:
        allowed = str(second).lower() not in _REFUSED_FUNCTIONS
    elif action == sqlite3.SQLITE_PRAGMA:
        name = str(first).lower()
        allowed = name in _SCHEMA_PRAGMAS or (name in _READABLE_PRAGMAS and second is None)
    else:
        allowed = action in _ACTIONS
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _json(value: Any) -> Any:
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, float):
        number = Decimal(repr(value))
        return number if math.isfinite(value) else str(number)
    return value
