"""One connection to PostgreSQL. It blocks, never for long, and its errors quote no secret."""

import itertools
import os
import re
import socket
import time
from collections.abc import Callable, Generator, Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from mantlet.store.contract import Row, StoreError, T, Transaction
from mantlet.system.text import printable

ANSWER_SECONDS = 4.0
"""How long the server may take over one statement before we hang up."""

# Of another role's sessions, only the name and the process id are shown.
_HOLDERS = """SELECT pid, application_name, host(client_addr) FROM pg_stat_activity a
    WHERE datname = current_database() AND pid <> pg_backend_pid()
    AND coalesce(xact_start < now() - interval '1s', true)
    AND backend_type IS DISTINCT FROM 'autovacuum worker' AND pg_blocking_pids(pid) = '{}'
    AND EXISTS (SELECT FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
        WHERE l.pid = a.pid AND granted AND mode <> 'AccessShareLock' AND mode <> 'SIReadLock'
        AND c.relnamespace::regnamespace::text = quote_ident(current_schema()))
    ORDER BY xact_start LIMIT 3"""
# The server gives up before we do, and frees the locks of a replica that has frozen or vanished.
# A scan of a small table would conflict with every write to it, where an index would not.
_SESSION = """
    SET synchronous_commit = on;
    SET statement_timeout = '3500ms';
    SET idle_in_transaction_session_timeout = '3s';
    SET enable_seqscan = off;
    SET jit = off
"""
# libpq quotes parts of the URL, and in a mistyped URL any part may be the password.
_CAUSES = {
    "password": "the password is wrong or missing",
    "pg_hba.conf": "its pg_hba.conf does not let this user in",
    "does not exist": "the database or the user does not exist",
    "timeout": "it does not answer",
    "refused": "nothing listens at that address",
    "resolve": "its host name is unknown",
    "certificate": "its certificate cannot be verified",
    "SSL": "TLS could not be agreed",
    "too many": "it has too many connections",
    "database system is": "it is starting or stopping",
}
_MARK = re.compile(r"'[^']*'|\?")
_WRITTEN = re.compile(r"\s*(?:INSERT INTO|UPDATE|DELETE FROM)\s+(\w+)")


class Disconnected(StoreError):
    """There is no connection, or no longer."""


class Dropped(Disconnected):
    """The server closed the connection, and nothing was committed."""


class Conflict(StoreError):
    """Another transaction won, and nothing was committed."""

    def __init__(self, table: str | None) -> None:
        super().__init__("the state in PostgreSQL is too busy. Try again.")
        self.table = table
        """Where the row is that both wanted to change, if that was the cause."""


class _TimedOut(StoreError):
    pass


class _Silence(psycopg.OperationalError):
    pass


class _Impatient(psycopg.Connection[Row]):
    """TCP's own timeouts do not notice a server that is connected and stuck."""

    patience: float

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(_until(time.monotonic() + self.patience, gen), *args, **kwargs)


def _until(deadline: float, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
    try:
        wanted = next(steps)
        while True:
            ready = yield wanted  # psycopg comes back ten times a second, ready or not
            if not ready and time.monotonic() > deadline:
                raise _Silence
            wanted = steps.send(ready)
    except StopIteration as done:
        value: T = done.value
        return value


class PostgresConnection:
    """Runs transactions, and turns every failure into a `StoreError`."""

    def __init__(self, url: str, patience: float | None = None) -> None:
        try:
            name = f"mantlet {os.getpid()}@{socket.gethostname()}"[:63]
            options: dict[str, Any] = {"application_name": name, "connect_timeout": "3"}
            options |= conninfo_to_dict(url)
            options["client_encoding"] = "UTF8"
            self._db = _Impatient.connect(
                autocommit=True,
                prepare_threshold=None,
                cursor_factory=psycopg.RawCursor,
                **options,
            )
        except (psycopg.ProgrammingError, ValueError):
            raise Disconnected(
                "the state's URL is malformed. Write postgresql://USER:PASSWORD@HOST/DATABASE, "
                "and percent-encode the password."
            ) from None
        except psycopg.Error as error:
            causes = (cause for words, cause in _CAUSES.items() if words in str(error))
            raise _unreachable(next(causes, "the connection failed")) from None
        self._db.patience = patience or ANSWER_SECONDS
        try:
            self.run(_SESSION)
        except StoreError:
            self.close()
            raise

    @property
    def closed(self) -> bool:
        return self._db.closed

    def close(self) -> None:
        self._db.close()

    def transact(self, begin: str, fn: Callable[[Transaction], T]) -> T:
        tx = _Transaction(self)
        try:
            self.run(begin)
            value = fn(tx)
            for statement in tx.at_commit.values():
                statement()
            # If `fn` caught a failure, COMMIT would roll back and report success.
            if tx.failure:
                raise tx.failure
        except BaseException as error:
            self._roll_back()
            if isinstance(error, _TimedOut):
                raise StoreError(f"{error}{self._holders()}") from None
            if isinstance(tx.failure, Conflict | Disconnected):
                raise tx.failure from None
            raise
        finally:
            tx.ended = True
        try:
            self.run("COMMIT")
        except Disconnected:
            # Not `Dropped`, which would be tried again.
            raise _unreachable("it was lost during a commit, which may have succeeded") from None
        return value

    def run(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        try:
            cursor = self._db.execute(_numbered(sql), params or None)
            return cursor.fetchall() if cursor.description else []
        except _Silence:
            self.close()
            raise _unreachable("it does not answer") from None
        except (psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected) as error:
            over_a_row = error.diag.source_file == "nodeModifyTable.c"
            written = _WRITTEN.match(sql)
            raise Conflict(written[1] if written and over_a_row else None) from None
        except (psycopg.errors.QueryCanceled, psycopg.errors.LockNotAvailable) as error:
            said = f"cannot use the state in PostgreSQL: {_cause(error)}."
            if sql != _HOLDERS and self._db.info.transaction_status == TransactionStatus.IDLE:
                raise StoreError(said + self._holders()) from None
            raise _TimedOut(said) from None
        except (psycopg.Error, UnicodeError) as error:
            if self.closed:
                raise Dropped("the connection to the state in PostgreSQL was lost.") from None
            raise StoreError(f"cannot use the state in PostgreSQL: {_cause(error)}.") from None

    def _holders(self) -> str:
        """Who has long held a lock on our tables. Never their query, which may quote a secret."""
        try:
            return "".join(
                f" Server process {pid} holds a lock, for {printable(name or 'an unnamed client')}"
                f"{f' at {address}' if address else ''}: let it finish, or run "
                f"`SELECT pg_terminate_backend({pid})`."
                for pid, name, address in self.run(_HOLDERS)
            )
        except StoreError:
            return ""

    def _roll_back(self) -> None:
        try:
            self.run("ROLLBACK")
        except StoreError:
            self.close()


class _Transaction:
    def __init__(self, connection: PostgresConnection) -> None:
        self._connection = connection
        self.failure: StoreError | None = None
        self.ended = False
        self.memory: dict[object, Any] = {}
        self.at_commit: dict[object, Callable[[], object]] = {}
        self.reached: dict[str, int] = {}

    def execute(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        if self.ended or self.failure:
            raise StoreError("the transaction has already ended.")
        try:
            return self._connection.run(sql, params)
        except StoreError as error:
            self.failure = error
            raise


@lru_cache(256)
def _numbered(sql: str) -> bytes:
    numbers = itertools.count(1)
    return _MARK.sub(lambda mark: f"${next(numbers)}" if mark[0] == "?" else mark[0], sql).encode()


def _cause(error: Exception) -> str:
    if isinstance(error, psycopg.DataError | UnicodeError):  # these quote the value
        return "it cannot hold one of the values"
    said = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    return said or type(error).__name__


def _unreachable(cause: str) -> Disconnected:
    return Disconnected(f"cannot reach the state in PostgreSQL: {cause}.")
