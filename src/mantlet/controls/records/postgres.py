"""Attributes from PostgreSQL, each read in a read-only transaction."""

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from mantlet.config.records import around_id
from mantlet.controls.records.source import LookupFailed, only_row
from mantlet.model import Json, SetupError

Connection = psycopg.AsyncConnection[Any]


class PostgresSource:
    """Runs the query, and keeps its connections for the next lookup."""

    def __init__(self, url: str, query: str) -> None:
        try:
            conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            raise SetupError(
                "the database is not a valid URL. Write "
                "postgresql://USER:PASSWORD@HOST/DATABASE, and percent-encode the password."
            ) from None
        self._url = url
        # Each use is a parameter of its own, so that each takes the type of its own column.
        first, *rest = around_id(query)
        numbered = first + "".join(f" ${n} {piece}" for n, piece in enumerate(rest, 1))
        self._query = f"SELECT * FROM ({numbered}) AS record LIMIT 2".encode()  # noqa: S608
        self._uses = len(rest)
        self._idle: list[Connection] = []
        self._closed = False

    async def fetch(self, record_id: str) -> Json | None:
        try:
            while self._idle:
                connection = self._idle.pop()
                try:
                    return await self._use(connection, record_id)
                except _Lost:
                    continue  # it died while idle, as in a restart
            return await self._use(await self._connect(), record_id)
        except psycopg.Error as error:
            # The server's words can quote a row, and libpq's the URL.
            code = error.sqlstate or "none"
            raise LookupFailed(f"PostgreSQL: {type(error).__name__} (SQLSTATE {code})") from None

    async def close(self) -> None:
        self._closed = True
        while self._idle:
            await self._idle.pop().close()

    async def _connect(self) -> Connection:
        try:
            connection = await psycopg.AsyncConnection.connect(
                self._url,
                prepare_threshold=None,  # prepared statements do not survive every pooler
                client_encoding="utf8",
                fallback_application_name="mantlet-records",
            )
        except psycopg.OperationalError:
            raise LookupFailed("could not connect to PostgreSQL, or log in") from None
        await connection.set_read_only(True)
        return connection

    async def _use(self, connection: Connection, record_id: str) -> Json | None:
        reusable = False
        try:
            row = await self._read(connection, record_id)
            await connection.rollback()
            reusable = not self._closed
        except psycopg.Error:
            if connection.broken:
                raise _Lost("the connection to PostgreSQL was lost") from None
            raise
        finally:
            if reusable:
                self._idle.append(connection)
            else:
                await connection.close()
        return row

    async def _read(self, connection: Connection, record_id: str) -> Json | None:
        async with psycopg.AsyncRawCursor(connection) as cursor:
            try:
                await cursor.execute(self._query, [record_id] * self._uses)
            except (psycopg.DataError, psycopg.IntegrityError) as error:
                # The context names a parameter only if the id itself did not fit its type.
                if re.match(r"[^\n]*\$\d", error.diag.context or ""):
                    return None
                raise
            columns = [column.name for column in cursor.description or ()]
            return only_row(columns, await cursor.fetchall())


class _Lost(LookupFailed):
    """The connection broke, so another one may do better."""
