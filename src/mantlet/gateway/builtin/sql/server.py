"""The `sql` server: one statement at a time on PostgreSQL or SQLite, within fixed limits.

The limits hold whatever the guard decided, since it may be lifted or in report mode.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable

from mantlet.gateway.builtin.server import BuiltinServer, Tool, failure, success
from mantlet.gateway.builtin.sql.role import Role
from mantlet.gateway.builtin.sql.rows import OUTPUT_SCHEMA, QueryFailed, Rows, SqlDatabase
from mantlet.guards import SqlGuard
from mantlet.model import Admission, Json, Refused, Resource, SetupError
from mantlet.protocol import strict

_READ_ONLY = {"readOnlyHint": True, "openWorldHint": False}
_WRITES = {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": False}
_CATALOG_BYTES = 32 << 20
_MESSAGE_LENGTH = 1000  # an error can quote a value of any size
_GRACE_SECONDS = 0.25  # lets the database's own timeout come first, which keeps the connection


def _database(
    address: str, schema: str, writes: bool, max_bytes: int, seconds: float, role: Role | None
) -> SqlDatabase:
    if not address.startswith(("postgresql://", "postgres://")):
        if role is not None:
            raise SetupError("Only PostgreSQL has roles. Remove the sql server's role.")
        from mantlet.gateway.builtin.sql.sqlite import SqliteDatabase

        return SqliteDatabase(address, writes=writes, max_bytes=max_bytes)
    try:
        from mantlet.gateway.builtin.sql.postgres import PostgresDatabase
    except ImportError:
        raise SetupError(
            "The sql server needs psycopg to reach PostgreSQL. Install mantlet[postgres]."
        ) from None
    return PostgresDatabase(
        address, schema=schema, writes=writes, timeout_seconds=seconds, role=role
    )


class SqlServer(BuiltinServer):
    """`database` is a postgresql:// URL, or the absolute path of an existing SQLite file."""

    def __init__(
        self,
        database: str,
        guard: SqlGuard,
        *,
        writes: bool,
        max_rows: int,
        max_bytes: int,
        timeout_seconds: float,
        may_read: Callable[[Admission, Resource], bool],
        role: Role | None = None,
    ) -> None:
        self._role = role
        schema = guard.default_schema
        self._database = _database(database, schema, writes, max_bytes, timeout_seconds, role)
        self._guard = guard
        self._max_rows = max_rows
        self._max_bytes = max_bytes
        self._timeout = timeout_seconds
        self._may_read = may_read
        kind = "statement, which may change data" if writes else "statement, which only reads"
        query = self._tool(
            "query",
            f"Run one {self._database.engine} {kind}. It returns up to {max_rows} rows.",
            {"sql": "One SQL statement."},
            self._query,
            _WRITES if writes else _READ_ONLY,
        )
        tables = self._tool(
            "list_tables", "List the tables and views that you can read.", {}, self._list_tables
        )
        columns = self._tool(
            "describe_table",
            "List the columns that you can read in a table or view, with their types.",
            {"table": "A name from list_tables, as TABLE or SCHEMA.TABLE."},
            self._describe_table,
        )
        super().__init__("mantlet-sql", [query, tables, columns])

    async def close(self) -> None:
        await self._database.close()

    def _tool(
        self,
        name: str,
        description: str,
        arguments: dict[str, str],
        work: Callable[[Admission], Awaitable[Rows]],
        annotations: Json = _READ_ONLY,
    ) -> Tool:
        async def handler(call: Admission) -> Json:
            try:
                async with asyncio.timeout(self._timeout + _GRACE_SECONDS):
                    structured = (await work(call)).structured
            except TimeoutError:
                return failure(f"Stopped at the timeout of {self._timeout:g} s. Ask for less.")
            except QueryFailed as error:
                return failure(str(error)[:_MESSAGE_LENGTH])
            return success(strict.dumps(structured).decode(), structured)

        properties = {key: {"type": "string", "description": v} for key, v in arguments.items()}
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        return Tool(
            name=name,
            description=description,
            input_schema=schema | {"required": list(arguments)},
            output_schema=OUTPUT_SCHEMA,
            annotations=annotations,
            handler=handler,
        )

    async def _query(self, call: Admission) -> Rows:
        sql = _text(call, "sql")
        if self._role is not None:
            self._role.check(sql)
        rows = Rows(self._max_rows, self._max_bytes)
        await self._database.run(call, sql, (), rows)
        return rows

    async def _list_tables(self, call: Admission) -> Rows:
        tables = await self._catalog(call, self._database.tables_query)
        shown = self._listing(tables)
        for table in tables.rows:
            if await self._visible(call, table) and not shown.add(table.values()):
                break
        shown.note = shown.note or tables.note
        return shown

    async def _describe_table(self, call: Admission) -> Rows:
        wanted = _text(call, "table")
        tables = await self._catalog(call, self._database.tables_query)
        for table in _named(tables.rows, wanted, self._guard.default_schema):
            if await self._visible(call, table):
                break
        else:  # one answer for the missing and the hidden
            raise QueryFailed("There is no such table. Use list_tables to see what you can read.")
        query = self._database.columns_query
        columns = await self._catalog(call, query, table["schema"], table["table"])
        shown = self._listing(columns)
        for column in columns.rows:
            if await self._visible(call, table, column["column"]):
                flags = {key: bool(column[key]) for key in ("nullable", "primary_key")}
                shown.add((column | flags).values())
        return shown

    async def _catalog(self, call: Admission, query: str, *parameters: str) -> Rows:
        rows = Rows(sys.maxsize, _CATALOG_BYTES)
        await self._database.run(call, query, parameters, rows)
        return rows

    def _listing(self, catalog: Rows) -> Rows:
        """Only the byte cap applies, because a listing cannot be paged."""
        rows = Rows(sys.maxsize, self._max_bytes)
        rows.name_columns(catalog.columns)
        return rows

    async def _visible(self, call: Admission, table: Json, column: str | None = None) -> bool:
        """Whether the plainest query for it would pass, so that listing and guard cannot differ."""
        await asyncio.sleep(0)  # a long catalog must not hold up other calls
        source = f"{_quoted(table['schema'])}.{_quoted(table['table'])}"
        what = "1" if column is None else f"t.{_quoted(column)}"
        try:
            resources = self._guard.check(f"SELECT {what} FROM {source} AS t")  # noqa: S608
        except Refused:
            return False
        return all(self._may_read(call, resource) for resource in resources)


def _text(call: Admission, argument: str) -> str:
    value = call.request.arguments.get(argument)
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise QueryFailed(f"Give `{argument}` as a string that is not empty and holds no NUL.")
    return value


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _named(tables: list[Json], wanted: str, default_schema: str) -> list[Json]:
    """The tables that `wanted` may mean: exact spellings first, then those in another case."""
    exact, folded = [], []
    for table in tables:
        schema, name = table["schema"], table["table"]
        prefixes = [f"{schema}.", f"{_quoted(schema)}."] + [""] * (schema == default_schema)
        spellings = [prefix + last for prefix in prefixes for last in (name, _quoted(name))]
        if wanted in spellings:
            exact.append(table)
        elif wanted.lower() in map(str.lower, spellings):
            folded.append(table)
    return exact + folded
