"""PostgreSQL for the `sql` server: its connections, and the transaction around each statement."""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.sql import SQL, Identifier

from mantlet.gateway.builtin.sql.libpq import stream
from mantlet.gateway.builtin.sql.role import NO_ROLE, Role
from mantlet.gateway.builtin.sql.rows import CONNECTIONS, QueryFailed, Rows
from mantlet.model import Admission, SetupError

log = logging.getLogger("mantlet")

Connection = psycopg.AsyncConnection[Any]

_SETTINGS = {
    "standard_conforming_strings": "on",  # so that a string ends where the guard saw it end
    "DateStyle": "ISO",
    "IntervalStyle": "iso_8601",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "client_min_messages": "error",
}
# The name is looked up and not just set, because "none" would mean the role that logged in.
_TAKE_ROLE = """
    SELECT pg_catalog.set_config('role', rolname::text, true) FROM pg_catalog.pg_roles
    WHERE rolname::text = %s::text AND NOT rolsuper AND NOT rolbypassrls AND rolname !~ '^pg_'::text
      AND pg_catalog.pg_has_role(session_user, oid, 'MEMBER'::text)
      AND NOT pg_catalog.pg_has_role(oid, session_user, 'MEMBER'::text)
"""
_CLEANUP_SECONDS = 5
# libpq's messages quote the URL's parts, and in a mistyped URL any part may be the password.
# So only these words of ours are ever shown.
_CAUSES = {
    "password": "the user or the password was not accepted",
    "does not exist": "the database or the user does not exist",
    "pg_hba.conf": "the server does not admit this user from this host",
    "too many": "the server has no connection to spare",
    "resolve host": "the host's name is unknown",
    "refused": "nothing is listening at its address",
    "certificate": "a TLS certificate was not accepted",
    "SSL": "TLS could not be set up",
    "timeout": "the server did not answer",
}


class PostgresDatabase:
    """Runs statements on a few connections, each of which is reset between callers."""

    engine = "PostgreSQL"
    tables_query = """
        SELECT nspname AS schema, relname AS table,
               CASE WHEN relkind IN ('v', 'm') THEN 'view' ELSE 'table' END AS kind
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND NOT relispartition
          AND nspname !~ '^pg_' AND nspname <> 'information_schema'
          AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
        ORDER BY 1, 2
    """
    columns_query = """
        SELECT attname AS column, format_type(atttypid, atttypmod) AS type,
               NOT attnotnull AS nullable,
               EXISTS (SELECT FROM pg_constraint
                       WHERE conrelid = c.oid AND contype = 'p' AND attnum = ANY (conkey)
               ) AS primary_key
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        JOIN pg_attribute ON attrelid = c.oid
        WHERE nspname = $1 AND relname = $2 AND attnum > 0 AND NOT attisdropped
          AND has_column_privilege(c.oid, attnum, 'SELECT')
        ORDER BY attnum
    """

    def __init__(
        self, url: str, *, schema: str, writes: bool, timeout_seconds: float, role: Role | None
    ) -> None:
        try:
            conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            raise SetupError(
                "The sql server's database is not a valid URL. Write "
                "postgresql://USER:PASSWORD@HOST/DATABASE, and percent-encode the password."
            ) from None
        self._url = url
        self._writes = writes
        self._role = role
        self._settings = _SETTINGS | {
            # Unless it is named last, the schema of temporary tables is searched first.
            "search_path": f"{Identifier(schema).as_string()}, pg_temp",
            "statement_timeout": str(min(math.ceil(timeout_seconds * 1000), 2**31 - 1)),
        }
        self._slots = asyncio.Semaphore(CONNECTIONS)
        self._idle: list[Connection] = []
        self._returning: set[asyncio.Task[None]] = set()
        self._closed = False

    async def run(self, call: Admission, sql: str, parameters: Sequence[str], into: Rows) -> None:
        try:
            async with self._transaction(call) as connection:
                # A change has to run to its end, even if not all the rows that it returns fit.
                await stream(connection.pgconn, sql, parameters, into, finish=self._writes)
        except psycopg.Error as error:
            if error.sqlstate:
                text = f"{error.diag.message_primary} (SQLSTATE {error.sqlstate})"
                raise QueryFailed(f"PostgreSQL said: {text}") from None
            advice = "Check whether a change was made." if self._writes else "Try again."
            raise QueryFailed(f"The connection to the database was lost. {advice}") from None

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*self._returning)
        while self._idle:
            await self._idle.pop().close()

    @contextlib.asynccontextmanager
    async def _transaction(self, call: Admission) -> AsyncIterator[Connection]:
        await self._slots.acquire()
        connection = None
        try:
            # A restart leaves idle connections dead. Only this set-up is ever tried again.
            while connection is None:
                reused = bool(self._idle)
                connection = self._idle.pop() if reused else await self._connect()
                try:
                    await self._begin(connection, call)
                except psycopg.Error:
                    if not (reused and connection.broken):
                        raise
                    await connection.close()
                    connection = None
            yield connection
            if self._writes:
                await connection.execute("COMMIT")
        finally:
            # In a task of its own, which neither delays the answer nor is cancelled with the call.
            task = asyncio.create_task(self._give_back(connection))
            self._returning.add(task)
            task.add_done_callback(self._returning.discard)

    async def _begin(self, connection: Connection, call: Admission) -> None:
        """The one place where a caller's transaction is set up."""
        begin = SQL("BEGIN" if self._writes else "BEGIN READ ONLY")
        values = self._settings | (self._role.settings(call.request.caller) if self._role else {})
        # As a query, this also takes the snapshot after which READ ONLY cannot be switched off.
        settings = SQL(", ").join(
            SQL("pg_catalog.set_config({}, {}, true)").format(name, value)
            for name, value in values.items()
        )
        setup = SQL("{}; SELECT {}").format(begin, settings)
        if self._role is None:
            await connection.execute(setup)
            return
        name = self._role.name(call.request.caller)
        await connection.execute(setup)
        taken = await connection.execute(_TAKE_ROLE, [name])
        if taken.rowcount != 1:
            log.warning(
                "The database role %r is missing, is not granted to the login role, "
                "or has that role's rights or more.",
                name,
            )
            raise QueryFailed(NO_ROLE)

    async def _connect(self) -> Connection:
        try:
            return await psycopg.AsyncConnection.connect(
                self._url,
                autocommit=True,
                prepare_threshold=None,
                client_encoding="UTF8",
                fallback_application_name="mantlet",
            )
        except (psycopg.Error, UnicodeError) as error:
            causes = (cause for words, cause in _CAUSES.items() if words in str(error))
            message = f"Cannot connect to the database: {next(causes, 'it is unavailable')}."
            log.warning("%s", message)
            raise QueryFailed(message) from None

    async def _give_back(self, connection: Connection | None) -> None:
        """Keep a connection only once it is known to be as new."""
        clean = False
        try:
            if connection is not None:
                with contextlib.suppress(psycopg.Error, TimeoutError):
                    async with asyncio.timeout(_CLEANUP_SECONDS):
                        clean = await _reset(connection)
        finally:
            self._slots.release()
            if connection is not None and clean and not self._closed:
                self._idle.append(connection)
            elif connection is not None:
                await connection.close()


async def _reset(connection: Connection) -> bool:
    if connection.pgconn.transaction_status == TransactionStatus.ACTIVE:
        # Never reused, because a cancellation that arrived late would hit the next caller.
        await connection.cancel_safe()
        return False
    await connection.rollback()
    await connection.execute("DISCARD ALL")  # session locks and prepared statements outlive both
    return True
