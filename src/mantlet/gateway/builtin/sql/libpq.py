"""One statement over libpq, a row at a time, and its values as JSON.

psycopg's own `stream` cannot run a statement that returns no rows, and loses the column names of
an empty result.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader, Transformer
from psycopg.pq import DiagnosticField, ExecStatus, Format
from psycopg.pq.abc import PGconn, PGresult

from mantlet.gateway.builtin.sql.rows import QueryFailed, Rows
from mantlet.model import Refused
from mantlet.protocol import strict

_ENDS = (ExecStatus.TUPLES_OK, ExecStatus.COMMAND_OK, ExecStatus.EMPTY_QUERY)
_CHANGES = (b"INSERT", b"UPDATE", b"DELETE", b"MERGE")
_ROWS_PER_TURN = 200


class _Text(Loader):
    """PostgreSQL's own spelling, which Python's types cannot always hold (`infinity`, 44 BC)."""

    def load(self, data: Buffer) -> Any:
        return str(data, "utf-8", "replace")


class _Exact(_Text):
    """A number or a document. What JSON cannot carry exactly, such as NaN, stays text."""

    def load(self, data: Buffer) -> Any:
        try:
            return strict.loads(bytes(data))
        except Refused:
            return super().load(data)


def _adapters() -> AdaptersMap:
    """Arrays keep their loaders, which use these for their elements."""
    native = {"bool", "int2", "int4", "int8", "oid"}
    exact = {"numeric", "float4", "float8", "json", "jsonb"}
    adapters = AdaptersMap(psycopg.adapters)
    adapters.register_loader(0, _Text)  # every type that psycopg does not know
    for info in adapters.types:
        if info.name not in native:
            adapters.register_loader(info.oid, _Exact if info.name in exact else _Text)
    return adapters


_ADAPTERS = _adapters()


async def stream(
    connection: PGconn, sql: str, parameters: Sequence[str], into: Rows, *, finish: bool
) -> None:
    """Fill `into`. Unless `finish` is set, the statement is left running once that is full."""
    # This is the extended protocol, in which the server itself refuses a second statement.
    connection.send_query_params(sql.encode(), [value.encode() for value in parameters])
    connection.set_single_row_mode()
    while connection.flush():
        await _ready(connection, to_write=True)

    loaders: list[Any] = []
    error = None
    seen = 0
    while (result := await _next(connection)) is not None:
        if result.status == ExecStatus.FATAL_ERROR:
            error = error or _message(result)
        elif result.status != ExecStatus.SINGLE_TUPLE and result.status not in _ENDS:
            raise QueryFailed("COPY is not supported. Use SELECT or INSERT.")
        elif not seen:
            loaders = _describe(result, into)
        if result.status == ExecStatus.SINGLE_TUPLE:
            if not _keep(result, loaders, into) and not finish:
                return
        elif (result.command_status or b"").startswith(_CHANGES):
            into.changed = result.command_tuples
        seen += 1
        if seen % _ROWS_PER_TURN == 0:
            await asyncio.sleep(0)
    if error:
        raise QueryFailed(error)


def _describe(result: PGresult, into: Rows) -> list[Any]:
    columns = range(result.nfields)
    into.name_columns((result.fname(n) or b"").decode(errors="replace") for n in columns)
    transformer = Transformer(_ADAPTERS)
    return [transformer.get_loader(result.ftype(n), Format.TEXT).load for n in columns]


def _keep(result: PGresult, loaders: list[Any], into: Rows) -> bool:
    values = [result.get_value(0, n) for n in range(len(loaders))]
    # Measured before it is parsed, so that the cap also bounds the parsing.
    return into.has_room(sum(len(value) for value in values if value)) and into.add(
        None if value is None else load(value) for load, value in zip(loaders, values, strict=True)
    )


def _message(result: PGresult) -> str:
    """Without the detail and the hint, which quote whole rows and name columns never asked for."""
    code = result.error_field(DiagnosticField.SQLSTATE)
    text = result.error_field(DiagnosticField.MESSAGE_PRIMARY)
    if not code or not text:  # from libpq, which may name the host
        raise psycopg.OperationalError("the connection was lost")
    return f"PostgreSQL said: {text.decode(errors='replace')} (SQLSTATE {code.decode()})"


async def _next(connection: PGconn) -> PGresult | None:
    while connection.is_busy():
        await _ready(connection)
    return connection.get_result()


async def _ready(connection: PGconn, *, to_write: bool = False) -> None:
    loop, ready, socket = asyncio.get_running_loop(), asyncio.Event(), connection.socket
    loop.add_reader(socket, ready.set)
    if to_write:
        loop.add_writer(socket, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(socket)
        loop.remove_writer(socket)
    connection.consume_input()
