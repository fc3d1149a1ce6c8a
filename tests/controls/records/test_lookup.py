"""Lookups against real SQLite files, PostgreSQL, a loopback endpoint and function files."""

import asyncio
import contextlib
import sqlite3
import sys

import psycopg
import pytest
from aiohttp import web

from mantlet.config.errors import ConfigError
from mantlet.config.records import RecordSettings, around_id, resolve
from mantlet.controls.records.lookup import Records
from mantlet.model import Refused, SetupError

QUERY = "SELECT team AS owner FROM documents WHERE id = :id"
SALES = {"owner": "sales"}


@pytest.fixture
async def records(tmp_path):
    opened = []

    def make(attributes=None, **settings):
        record = RecordSettings(attributes=attributes or {"owner": "team"}, **settings)
        opened.append(Records({"Doc": resolve("Doc", record, str(tmp_path))}))
        return opened[-1]

    yield make
    for each in opened:
        await each.close()


async def one(source, record_id):
    return (await source.look_up([f"Doc/{record_id}"]))[f"Doc/{record_id}"]


async def failure(source, record_id):
    with pytest.raises(Refused) as refusal:
        await one(source, record_id)
    assert refusal.value.rule == "policy.lookup_failed"
    assert "Doc" not in refusal.value.message
    assert "canary" not in refusal.value.detail
    return refusal.value.detail


def write_database(path, team="sales"):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE documents (id, team)")
        rows = [("a", team), ("two", "x"), ("two", "y"), ("number", 5), ("null", None)]
        connection.executemany("INSERT INTO documents VALUES (?, ?)", rows)
    return str(path)


async def test_sqlite(records, tmp_path):
    source = records(database=write_database(tmp_path / "a?#.db"), query=QUERY)
    assert await one(source, "a") == SALES
    assert await one(source, "null") == {}
    assert await one(source, "' OR '1'='1") is None
    assert "several rows" in await failure(source, "two")
    assert "declared as team" in await failure(source, "number")


async def test_sqlite_booleans_and_lists(records, tmp_path):
    source = records(
        {"open": "boolean", "readers": "teams"},
        database=write_database(tmp_path / "a.db"),
        query="SELECT 1 AS open, json_group_array(team) AS readers FROM documents WHERE id = :id",
    )
    found = await one(source, "two")
    assert found["open"] is True
    assert found["readers"] == ["x", "y"]


async def test_sqlite_is_read_only(records, tmp_path):
    query = "DELETE FROM documents WHERE id = :id RETURNING team AS owner"
    source = records(database=write_database(tmp_path / "a.db"), query=query)
    assert "READONLY" in await failure(source, "a")


async def test_sqlite_follows_a_replaced_file(records, tmp_path):
    source = records(database=write_database(tmp_path / "a.db"), query=QUERY, concurrency=1)
    assert await one(source, "a") == SALES
    write_database(tmp_path / "b.db", "hr")
    (tmp_path / "b.db").replace(tmp_path / "a.db")
    assert await one(source, "a") == {"owner": "hr"}


@pytest.mark.slow
async def test_postgres(records, postgres):
    url = postgres.create_database()
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute("CREATE TABLE documents (id int, team text); CREATE SEQUENCE counter")
        admin.execute("INSERT INTO documents VALUES (1, 'sales'), (2, 'canary'), (2, 'y')")
        source = records(database=url, query=f"{QUERY} AND team NOT LIKE '%:id'; -- by :id")
        assert await one(source, 1) == SALES
        for absent in (3, "abc", "1 OR true", 10**30):
            assert await one(source, absent) is None
        ours = "FROM pg_stat_activity WHERE application_name = 'mantlet-records'"
        ended = admin.execute(f"SELECT pg_terminate_backend(pid, 5000) {ours}").fetchall()
        assert len(ended) == 1
        assert await one(source, 1) == SALES
    assert "several rows" in await failure(source, 2)
    for column, code in [("team::int", "22P02"), ("nextval('counter')", "25006")]:
        query = QUERY.replace("team", column)
        assert code in await failure(records(database=url, query=query), 2)
    slow = records(database=url, query="SELECT pg_sleep(:id)", timeout_seconds=0.2)
    assert "no answer" in await failure(slow, 30)
    by_uuid = records(database=url, query="SELECT :id::uuid AS owner")
    assert await one(by_uuid, "0" * 32) == {"owner": "00000000-0000-0000-0000-000000000000"}
    assert await one(by_uuid, "abc") is None


@pytest.fixture
async def endpoint():
    seen = []
    answers = {
        "404": {"status": 404},
        "410": {"status": 410},
        "500": {"status": 500, "text": "canary"},
        "moved": {"status": 302, "headers": {"location": "/meta/a"}},
        "prose": {"text": "canary"},
        "null": {"text": "null"},
        "list": {"text": "[]"},
        "other": {"text": '{"team": "sales"}'},
        "twice": {"text": '{"owner": "a", "owner": "b"}'},
        "huge": {"text": '{"owner": "sales"}' + " " * 2**21},
    }

    async def handle(request):
        seen.append((request.raw_path, request.headers.get("x-key"), request.transport))
        answer = answers.get(request.path.rpartition("/")[2])
        return web.Response(**answer) if answer else web.json_response(SALES | {"extra": 1})

    runner = web.ServerRunner(web.Server(handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}", seen
    await runner.cleanup()


async def test_http_encodes_the_id_and_keeps_its_connection(records, endpoint):
    url, seen = endpoint
    source = records(url=url + "/meta/{id}?q={id}", headers={"X-Key": "canary"})
    sent = {".": "%2E", "..": "%2E%2E", "../a?b&c#%é": "..%2Fa%3Fb%26c%23%25%C3%A9"}
    for record_id, text in sent.items():
        assert await one(source, record_id) == SALES
        assert seen[-1][:2] == (f"/meta/{text}?q={text}", "canary")
    assert await one(source, 404) is None
    assert await one(source, 410) is None
    assert len({id(request[2]) for request in seen}) == 1


@pytest.mark.parametrize("bad", ["500", "moved", "prose", "null", "list", "other", "twice", "huge"])
async def test_http_failures(records, endpoint, bad):
    source = records(url=endpoint[0] + "/meta/{id}?key=canary")
    await failure(source, bad)
    assert await one(source, "a") == SALES


FUNCTIONS = """
import asyncio, itertools, sys
calls, running = itertools.count(), set()

def plain(id):
    if id == "exit": sys.exit("canary")
    if id == "stop": next(iter(()))
    if id == "raise": raise ValueError("canary")
    return {"owner": "sales"} if id == "a" else None

async def waiting(id):
    if id == "cancel": raise asyncio.CancelledError
    running.add(id)
    await asyncio.sleep(30 if id == "slow" else 0)
    count = len(running)
    running.remove(id)
    return {"n": count}

def counting(id):
    return {"n": next(calls)}
"""


@pytest.fixture
def function(records, tmp_path):
    (tmp_path / "lookups.py").write_text(FUNCTIONS)
    return lambda name, *types, **more: records(*types, function=f"lookups.py:{name}", **more)


async def test_function(function):
    source = function("plain")
    assert await source.look_up(["Doc/a", "Doc/a/b"]) == {"Doc/a": SALES, "Doc/a/b": None}
    for record_id in ("raise", "exit", "stop"):
        assert "the function raised" in await failure(source, record_id)


async def test_limits(function):
    source = function("waiting", {"n": "integer"}, concurrency=3)
    batches = [[f"Doc/{call}-{n}" for n in range(20)] for call in range(4)]
    found = await asyncio.gather(*map(source.look_up, batches))
    assert max(it["n"] for batch in found for it in batch.values()) == 3
    assert "cancelled" in await failure(source, "cancel")
    assert len(await source.look_up([f"Doc/{n}" for n in range(1000)])) == 1000
    with pytest.raises(Refused, match="fewer"):
        await source.look_up([f"Doc/{n}" for n in range(1001)])
    assert "no answer" in await failure(function("waiting", timeout_seconds=0.05), "slow")


@pytest.mark.parametrize(("seconds", "same"), [(0, False), (1e-9, False), (60, True)])
async def test_cache(function, seconds, same):
    source = function("counting", {"n": "integer"}, cache_seconds=seconds)
    assert (await one(source, "a") == await one(source, "a")) is same


async def test_setup_errors(records, function, monkeypatch):
    with pytest.raises(SetupError, match="has no function absent"):
        function("absent")
    with pytest.raises(SetupError, match="no module"):
        records(function="mantlet.absent:name")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "mantlet.controls.records.postgres", raising=False)
    with pytest.raises(SetupError, match=r"mantlet\[postgres\]"):
        records(database="postgresql:///unused", query=QUERY)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "no source"),
        ({"url": "https://a.example/{id}", "function": "a:b"}, "Keep one"),
        ({"function": "a:b", "query": QUERY}, "only beside database"),
        ({"database": "a.db"}, "no query"),
        ({"database": "a.db", "query": "SELECT ':id', a::id"}, "does not use the id"),
        ({"database": "postgresql:/user:canary@host", "query": QUERY}, "neither"),
        ({"url": "https://{id}.example/"}, "nowhere else"),
        ({"url": "https://a.example/"}, "needs {id}"),
        ({"url": "https://a.example/{id}", "headers": {"a": "canary\n"}}, "line break"),
        ({"function": "lookups.py"}, "names no function"),
    ],
)
def test_config_mistakes(settings, words, tmp_path):
    with pytest.raises(ConfigError) as mistake:
        resolve("Doc", RecordSettings(**settings), str(tmp_path))
    assert words in mistake.value.problem
    assert "canary" not in mistake.value.problem


def test_id_is_found_only_outside_quotes():
    quoted = r""" ':id' E'\':id' ":id" $a$:id$a$ :idle """
    assert around_id(f"{quoted}:id::int/* :id */;") == [quoted, "::int"]
