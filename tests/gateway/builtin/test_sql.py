"""The server on both real databases. No guard stands in front, as in report mode."""

import asyncio
import contextlib
import sqlite3
import sys
import threading
import tracemalloc
from decimal import Decimal

import jsonschema_rs
import psycopg
import pytest

from mantlet.gateway.builtin.sql.rows import CONNECTIONS, OUTPUT_SCHEMA
from mantlet.gateway.builtin.sql.server import SqlServer
from mantlet.guards import SqlGuard
from mantlet.model import Caller, SetupError
from mantlet.protocol import strict
from tests.support.calls import new_admission
from tests.support.postgres import Postgres

pytestmark = pytest.mark.slow

SCHEMA = """
    CREATE TABLE orders (id integer NOT NULL PRIMARY KEY, item text, cost integer);
    INSERT INTO orders VALUES (1, 'tea', 3), (2, 'jam', 4), (3, NULL, 5);
    CREATE TABLE "Odd ""Name" ("a b" text);
    CREATE TABLE salaries (amount integer);
    CREATE VIEW cheap AS SELECT id FROM orders WHERE cost < 4;
"""
COUNTING = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) "
ENDLESS = COUNTING + "SELECT count(*) FROM c"
LIMITS = {"writes": False, "max_rows": 100, "max_bytes": 100_000, "timeout_seconds": 30}

only_postgres = pytest.mark.parametrize("dialect", ["postgres"])
only_sqlite = pytest.mark.parametrize("dialect", ["sqlite"])


@pytest.fixture(params=["postgres", "sqlite"])
def dialect(request):
    return request.param


@pytest.fixture
def database(dialect, request, tmp_path):
    if dialect == "sqlite":
        path = tmp_path / "shop #1?.db"
        with contextlib.closing(sqlite3.connect(path)) as connection:
            connection.executescript(SCHEMA)
        return str(path)
    url = request.getfixturevalue("postgres").create_database()
    direct(url, SCHEMA)
    return url


@pytest.fixture
async def serve(dialect, database):
    servers = []

    def start(guard=None, *, at=database, may_read=lambda call, resource: True, **limits):
        guard = SqlGuard(dialect, **(guard or {}))
        servers.append(SqlServer(at, guard, may_read=may_read, **LIMITS | limits))
        return servers[-1]

    yield start
    for server in servers:
        await server.close()


def direct(database, sql):
    if database.startswith("postgresql://"):
        connection = psycopg.connect(database, autocommit=True)
    else:
        connection = sqlite3.connect(database, isolation_level=None)
    with contextlib.closing(connection):
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


async def run(server, tool, **arguments):
    params = {"name": tool, "arguments": arguments}
    call = new_admission(Caller("me", "me"), "db", "tools/call", tool, params)
    return await server.handle("tools/call", params, call)


async def answer(server, tool="query", **arguments):
    result = await run(server, tool, **arguments)
    assert not result["isError"], result["content"]
    structured = result["structuredContent"]
    assert strict.loads(result["content"][0]["text"].encode()) == structured
    assert jsonschema_rs.is_valid(OUTPUT_SCHEMA, structured)
    return structured


async def value(server, sql):
    (row,) = (await answer(server, sql=sql))["rows"]
    (only,) = row.values()
    return only


async def error(server, tool="query", **arguments):
    result = await run(server, tool, **arguments)
    assert result["isError"], result
    return result["content"][0]["text"]


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.01)


def is_running(dialect, database):
    if dialect == "postgres":
        sql = "SELECT 1 FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'WITH REC%'"
        return bool(direct(database, sql + " AND datname = current_database()"))
    frames = sys._current_frames()
    workers = [t.ident for t in threading.enumerate() if t.name.startswith("mantlet-sql")]
    return any(frames[w].f_code.co_name == "_run" for w in workers if w in frames)


async def test_each_value_stands_under_its_column(serve):
    assert await answer(serve(), sql="SELECT id, item FROM orders WHERE item LIKE '%a%';") == {
        "columns": ["id", "item"],
        "rows": [{"id": 1, "item": "tea"}, {"id": 2, "item": "jam"}],
        "truncated": False,
    }


async def test_an_empty_result_keeps_its_columns(serve):
    result = await answer(serve(), sql="SELECT id FROM orders WHERE id < 0")
    assert (result["columns"], result["rows"]) == (["id"], [])


async def test_repeated_names_lose_no_value(serve):
    result = await answer(serve(), sql="SELECT 1 AS a, 2 AS a, 3 AS a_2, 4 AS a")
    assert result["rows"] == [{"a": 1, "a_3": 2, "a_2": 3, "a_4": 4}]


VALUES = {
    "postgres": {
        "12345678901234567890.123456789": Decimal("12345678901234567890.123456789"),
        "9223372036854775807": 2**63 - 1,
        "0.1::float8": Decimal("0.1"),
        "'NaN'::numeric": "NaN",
        "'-Infinity'::float4": "-Infinity",
        "1e-500": "0." + "0" * 499 + "1",
        "1e5000": "1" + "0" * 5000,
        "true": True,
        "''": "",
        "'ナレッジ'": "ナレッジ",
        "'\\'": "\\",
        "'\\x00ff'::bytea": "\\x00ff",
        "'2024-02-29 12:00Z'::timestamptz": "2024-02-29 12:00:00+00",
        "'infinity'::date": "infinity",
        "'1 month 2 hours'::interval": "P1MT2H",
        """'{"a": [1.10, null]}'::jsonb""": {"a": [Decimal("1.10"), None]},
        """'{"a":1,"a":2}'::json""": '{"a":1,"a":2}',
        """'"\\ud800"'::json""": '"\\ud800"',
        "ARRAY[[1.5, NULL], ['NaN', 2.0]]": [[Decimal("1.5"), None], ["NaN", 2]],
        "ARRAY['a,b', 'NULL', NULL]": ["a,b", "NULL", None],
        "ARRAY['2024-01-01'::date]": ["2024-01-01"],
        "ROW(1, 'a')": "(1,a)",
        "int4range(1, 3)": "[1,3)",
        "'ab'::char(2)": "ab",
    },
    "sqlite": {
        "9223372036854775807": 2**63 - 1,
        "0.1": Decimal("0.1"),
        "-1e999": "-Infinity",
        "x'00ff'": "\\x00ff",
        "CAST(x'61ff' AS text)": "a\ufffd",
        "(SELECT sum(value) FROM json_each('[1, 2]'))": 3,
        "NULL": None,
    },
}


async def test_values_are_exact_json(serve, dialect):
    server = serve()
    assert {sql: await value(server, f"SELECT {sql}") for sql in VALUES[dialect]} == VALUES[dialect]


@pytest.mark.parametrize(("max_rows", "truncated"), [(2, True), (3, False)])
async def test_the_row_cap(serve, max_rows, truncated):
    result = await answer(serve(max_rows=max_rows), sql="SELECT id FROM orders")
    assert (len(result["rows"]), result["truncated"]) == (max_rows, truncated)


async def test_the_byte_cap_ends_an_endless_result(serve, dialect, database):
    server = serve(max_rows=10**9, max_bytes=1000)
    await value(server, "SELECT 1")
    tracemalloc.start()
    result = await answer(server, sql=COUNTING + "SELECT n FROM c")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 980 < len(strict.dumps(result["rows"])) <= 1001
    assert "1000 bytes" in result["note"]
    assert peak < 1_000_000
    await until(lambda: not is_running(dialect, database))
    assert await value(server, "SELECT 1") == 1


async def test_a_row_over_the_byte_cap_is_left_out(serve):
    result = await answer(serve(max_bytes=100), sql=f"SELECT '{'x' * 500_000}' AS a")
    assert (result["rows"], result["truncated"]) == ([], True)


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM orders",
        "DROP VIEW cheap",
        "CREATE TEMP TABLE t (a text)",
        "SELECT 1; SELECT 2",
        "COMMIT; DELETE FROM orders",
        "SELECT 1\0; DELETE FROM orders",
        " ",
        None,
    ],
)
async def test_only_one_read_runs(serve, database, sql):
    server = serve()
    await error(server, sql=sql)
    assert await value(server, "SELECT count(*) FROM orders, cheap") == 3


async def test_a_change_is_committed_whole_even_if_its_rows_are_cut(serve, database):
    server = serve(writes=True, max_rows=1)
    result = await answer(server, sql="UPDATE orders SET cost = 0 RETURNING id")
    assert (len(result["rows"]), result["truncated"], result["rows_changed"]) == (1, True, 3)
    assert (await answer(server, sql="DELETE FROM orders WHERE id = 1"))["rows_changed"] == 1
    assert direct(database, "SELECT cost FROM orders") == [(0,), (0,)]


async def test_a_failed_change_leaves_nothing_and_quotes_no_row(serve, database):
    server = serve(writes=True)
    text = await error(server, sql="UPDATE orders SET cost = 0, id = CASE id WHEN 1 THEN 9 END")
    assert "jam" not in text
    assert direct(database, "SELECT sum(cost) FROM orders") == [(12,)]


async def test_an_error_is_the_databases_own(serve):
    assert "no_such" in await error(serve(), sql="SELECT no_such FROM orders")


async def test_the_timeout_stops_the_statement(serve, dialect, database):
    assert "timeout" in await error(serve(timeout_seconds=0.1), sql=ENDLESS)
    await until(lambda: not is_running(dialect, database))


async def test_cancellation_reaches_the_database(serve, dialect, database):
    server = serve()
    for _ in range(CONNECTIONS + 1):
        task = asyncio.create_task(run(server, "query", sql=ENDLESS))
        await until(lambda: is_running(dialect, database))
        task.cancel()
        await until(lambda: not is_running(dialect, database))
    assert await value(server, "SELECT 1") == 1


async def test_more_calls_than_connections_take_turns(serve):
    server = serve()
    assert await asyncio.gather(*(value(server, f"SELECT {n}") for n in range(20))) == [*range(20)]


async def test_listings_leave_out_what_the_guard_or_policy_refuses(serve):
    def may_read(call, resource):
        return call.request.caller.id == "me" and not resource.name.endswith((".cheap", ".item"))

    denials = {"deny_tables": ["salaries"], "deny_columns": ["orders.cost"]}
    server = serve(denials, may_read=may_read, max_rows=1)
    tables = (await answer(server, "list_tables"))["rows"]
    assert [table["table"] for table in tables] == ['Odd "Name', "orders"]
    (column,) = (await answer(server, "describe_table", table="orders"))["rows"]
    assert column.pop("type").lower() == "integer"
    assert column == {"column": "id", "nullable": False, "primary_key": True}
    names = ("salaries", "cheap", "missing", "orders'; --")
    assert len({await error(server, "describe_table", table=name) for name in names}) == 1


async def test_a_table_is_found_by_any_usual_spelling(serve, dialect):
    server, schema = serve(), {"postgres": "public", "sqlite": "main"}[dialect]
    for name in ('Odd "Name', '"Odd ""Name"', f'{schema}."Odd ""Name"', f'{schema}.odd "name'):
        rows = (await answer(server, "describe_table", table=name))["rows"]
        assert [row["column"] for row in rows] == ["a b"]


@pytest.mark.parametrize("writes", [False, True])
async def test_only_a_writing_server_says_so(serve, writes):
    tools = (await serve(writes=writes).handle("tools/list", {}, None))["tools"]
    hints = {tool["name"]: tool["annotations"]["readOnlyHint"] for tool in tools}
    assert hints == {"query": not writes, "list_tables": True, "describe_table": True}


@only_postgres
async def test_the_databases_own_defaults_do_not_change_a_statements_meaning(serve, database):
    name = database.rpartition("/")[2]
    direct(
        database,
        f"""CREATE SCHEMA "My Shop"; CREATE VIEW "My Shop".orders AS SELECT 7 AS id;
        ALTER DATABASE {name} SET search_path = "My Shop";
        ALTER DATABASE {name} SET standard_conforming_strings = off""",
    )
    assert await value(serve(), "SELECT max(id) FROM orders") == 3
    assert await value(serve(), r"SELECT 'a\n'") == r"a\n"
    assert await value(serve({"default_schema": '"My Shop"'}), "SELECT max(id) FROM orders") == 7


@only_postgres
@pytest.mark.parametrize(
    ("change", "probe"),
    [
        ("SET work_mem = '77MB'", "SHOW work_mem"),
        ("SET ROLE pg_monitor", "SELECT current_user"),
        ("PREPARE p AS SELECT 1", "SELECT count(*) FROM pg_prepared_statements"),
        ("SELECT pg_advisory_lock(1)", "SELECT pg_advisory_unlock(1)"),
        ("CREATE TEMP TABLE t ()", "SELECT to_regclass('t')"),
    ],
)
async def test_nothing_of_a_session_reaches_the_next_call(serve, change, probe):
    server = serve(writes=True)

    async def settled(sql):
        rows = (await answer(server, sql=sql))["rows"]
        await until(lambda: server._database._idle)
        return rows

    before = await settled("SELECT pg_backend_pid()"), await settled(probe)
    await settled(change)
    assert (await settled("SELECT pg_backend_pid()"), await settled(probe)) == before


@only_postgres
async def test_a_statement_cannot_leave_the_read_only_transaction(serve):
    server = serve()
    assert "25001" in await error(server, sql="SET TRANSACTION READ WRITE")
    assert "read-only" in await error(server, sql="DO $$ BEGIN DELETE FROM orders; END $$")
    assert "COPY is not" in await error(server, sql="COPY orders TO STDOUT")
    assert await value(server, "SELECT count(*) FROM orders") == 3


@only_postgres
async def test_our_deadline_holds_where_the_databases_timeout_is_caught(serve):
    sql = """DO $$ BEGIN PERFORM pg_sleep(20);
             EXCEPTION WHEN query_canceled THEN PERFORM pg_sleep(20); END $$"""
    assert "Stopped at the timeout" in await error(serve(timeout_seconds=0.1), sql=sql)


@only_postgres
async def test_the_pool_recovers_from_a_restart(serve):
    with Postgres() as own:
        server = serve(at=own.url())
        await asyncio.gather(*(value(server, "SELECT 1") for _ in range(CONNECTIONS)))
        await until(lambda: len(server._database._idle) == CONNECTIONS)
        own.stop()
        own.start()
        assert await value(server, "SELECT 1") == 1
        sql = "SELECT pg_terminate_backend(pg_backend_pid())"
        assert "connection" in await error(server, sql=sql)
        own.stop()
        assert "nothing is listening" in await error(server, sql="SELECT 1")
        own.start()
        assert await value(server, "SELECT 1") == 1


@only_postgres
async def test_no_part_of_the_url_is_shown(serve, postgres, caplog):
    caplog.set_level("DEBUG", "mantlet")
    url = postgres.url("canary_db").replace("@", ":canary_word@")
    text = await error(serve(at=url), sql="SELECT 1")
    assert "does not exist" in text
    for mistyped in (url.replace("_word", "%zz"), url.replace("postgresql", "pg")):
        with pytest.raises(SetupError) as raised:
            serve(at=mistyped)
        text += str(raised.value)
    assert "canary" not in text + caplog.text


@only_postgres
async def test_a_missing_driver_names_the_extra(serve, monkeypatch):
    monkeypatch.delitem(sys.modules, "mantlet.gateway.builtin.sql.postgres", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(SetupError, match=r"mantlet\[postgres\]"):
        serve()


@only_sqlite
@pytest.mark.parametrize("writes", [False, True])
async def test_sqlite_touches_no_other_file_schema_or_setting(serve, tmp_path, writes):
    server, other = serve(writes=writes), tmp_path / "other.db"
    for sql in (
        f"ATTACH '{other}' AS other",
        f"VACUUM INTO '{other}'",
        f"SELECT load_extension('{other}')",
        "PRAGMA writable_schema = ON",
        "PRAGMA user_version = 2",
        "DELETE FROM sqlite_master",
        "DROP TABLE orders",
        "COMMIT",
        "SELECT length(zeroblob(2000000))",
    ):
        assert "SQLite said" in await error(server, sql=sql)
    assert not other.exists()
    assert len((await answer(server, sql="PRAGMA table_info(orders)"))["rows"]) == 3


@only_sqlite
async def test_sqlite_reads_virtual_tables(serve, database):
    direct(database, "CREATE VIRTUAL TABLE notes USING fts5(body)")
    direct(database, "CREATE VIRTUAL TABLE boxes USING rtree(id, low, high)")
    direct(database, "INSERT INTO notes VALUES ('green tea')")
    assert await value(serve(), "SELECT body FROM notes WHERE notes MATCH 'tea'") == "green tea"
    assert await value(serve(), "SELECT count(*) FROM boxes") == 0


@only_sqlite
async def test_a_missing_file_is_not_created(serve, tmp_path):
    with pytest.raises(SetupError, match="existing SQLite file"):
        serve(at=str(tmp_path / "missing.db"), writes=True)
    assert not (tmp_path / "missing.db").exists()
