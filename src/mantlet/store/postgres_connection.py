"""One connection to PostgreSQL. It blocks, never for long, and its errors quote no secret."""

import itertools
import re
import time
from collections.abc import Callable, Generator, Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from mantlet.store.contract import Row, StoreError, T, Transaction

ANSWER_SECONDS = 4.0
"""How long the server may take over one statement before we hang up."""

_DEFAULTS = {"application_name": "mantlet", "connect_timeout": "3"}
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


class Unreachable(StoreError):
    """There is no connection, or no longer."""


class Dropped(Unreachable):
    """The server closed the connection, and nothing was committed."""


class Conflict(StoreError):
    """Another transaction won, and nothing was committed."""

    def __init__(self, table: str | None) -> None:
        super().__init__("the state in PostgreSQL is too busy. Try again.")
        self.table = table
        """Where the row is that both wanted to change, if that was the cause."""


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


class Connection:
    def __init__(self, url: str, patience: float | None = None) -> None:
        try:
            options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
            options["client_encoding"] = "UTF8"
            self._db = _Impatient.connect(
                autocommit=True,
                prepare_threshold=None,
                cursor_factory=psycopg.RawCursor,
                **options,
            )
        except (psycopg.ProgrammingError, ValueError):
            raise Unreachable(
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
        except BaseException:
            self._roll_back()
            if isinstance(tx.failure, Conflict | Unreachable):
                raise tx.failure from None
            raise
        finally:
            tx.ended = True
        try:
            self.run("COMMIT")
        except Unreachable:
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
        except (psycopg.Error, UnicodeError) as error:
            if self.closed:
                raise Dropped("the connection to the state in PostgreSQL was lost.") from None
            raise StoreError(f"cannot use the state in PostgreSQL: {_cause(error)}.") from None

    def _roll_back(self) -> None:
        try:
            self.run("ROLLBACK")
        except StoreError:
            self.close()


class _Transaction:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.failure: StoreError | None = None
        self.ended = False
        self.memory: dict[object, Any] = {}
        self.at_commit: dict[object, Callable[[], object]] = {}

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
    return _MARK.sub(lambda it: f"${next(numbers)}" if it[0] == "?" else it[0], sql).encode()


def _cause(error: Exception) -> str:
    if isinstance(error, psycopg.DataError | UnicodeError):  # these quote the value
        return "it cannot hold one of the values"
    said = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    return said or type(error).__name__


def _unreachable(cause: str) -> Unreachable:
    return Unreachable(f"cannot reach the state in PostgreSQL: {cause}.")
