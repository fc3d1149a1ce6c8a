"""What only PostgreSQL can do: be shared by replicas, go away, hang, and lose an answer."""

import asyncio
import os
import sys
import time
from contextlib import closing, suppress

import pytest

from mantlet.model import SetupError
from mantlet.store import StoreError, open_store
from mantlet.store.postgres import connection, schema
from tests.support.postgres import Postgres

pytestmark = pytest.mark.slow


@pytest.fixture
def url(postgres):
    return postgres.create_database()


@pytest.fixture
def store(url):
    with closing(open_store(url)) as store:
        yield store


def put(name):
    return lambda tx: tx.execute("INSERT INTO secrets VALUES (?, '')", (name,))


def names(tx):
    return [name for (name,) in tx.execute("SELECT name FROM secrets ORDER BY name")]


class Wire:
    """A relay to the test's server, which can go silent or lose the answer to a COMMIT."""

    silent = lose_commit = False

    def __init__(self, port):
        self._port = port

    async def relay(self, reader, writer):
        answers, server = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(self._copy(reader, server), self._copy(answers, writer))

    async def _copy(self, reader, writer):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(65536):
                if self.lose_commit and data.startswith(b"C\0\0\0\x0bCOMMIT"):
                    return
                if not self.silent:
                    writer.write(data)


@pytest.fixture
async def wired(postgres, url, monkeypatch):
    monkeypatch.setattr(connection, "ANSWER_SECONDS", 0.7)
    wire = Wire(postgres.port)
    async with await asyncio.start_server(wire.relay, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        store = await asyncio.to_thread(open_store, url.replace(f":{postgres.port}/", f":{port}/"))
        yield wire, store
        await asyncio.to_thread(store.close)


async def test_replicas_that_start_at_once_share_one_state_under_different_names(url):
    stores = await asyncio.gather(*(asyncio.to_thread(open_store, url) for _ in range(4)))
    secrets = await asyncio.gather(*(store.secret("key") for store in stores))
    for store in stores:
        store.close()
    assert (len(set(secrets)), len({store.replica for store in stores})) == (1, 4)


async def test_an_older_format_is_upgraded_and_a_newer_refused(store, url, monkeypatch):
    with monkeypatch.context() as future:
        added = ("INSERT INTO secrets VALUES ('migrated', '')",)
        future.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, added))
        for _ in range(2):
            open_store(url).close()
    assert await store.read(names) == ["migrated"]
    with pytest.raises(SetupError, match="newer Mantlet"):
        open_store(url)


@pytest.mark.parametrize("tail", ["-missing", "?{}", "?sslmode={}", "%zz{}"])
def test_a_bad_url_is_refused_without_being_repeated(url, tail):
    secret = os.urandom(8).hex()
    with pytest.raises(SetupError, match="MANTLET_STATE") as refusal:
        open_store(url.replace("@", f":{secret}@") + tail.format(secret))
    assert secret not in str(refusal.value)


def test_the_missing_extra_is_named(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "mantlet.store.postgres.store", None)
    with pytest.raises(SetupError, match=r"mantlet\[postgres\]"):
        open_store(url)


async def test_a_failure_that_was_caught_is_not_taken_for_a_commit(store):
    def carry_on(tx):
        put("a")(tx)
        with suppress(StoreError):
            put("a")(tx)

    with pytest.raises(StoreError, match="duplicate"):
        await store.write(carry_on)


async def test_a_slow_replica_gets_its_turn_at_a_busy_row(store, url):
    def count(tx, pause=0):
        [(value,)] = tx.execute("SELECT value FROM secrets WHERE name = 'n'")
        time.sleep(pause)
        tx.execute("UPDATE secrets SET value = ? WHERE name = 'n'", (value + "x",))

    async def slowly(other):
        for _ in range(3):
            await other.write(lambda tx: count(tx, 0.02))

    await store.write(put("n"))
    with closing(open_store(url)) as other:
        slow, quick = asyncio.create_task(slowly(other)), 0
        while not slow.done():
            await asyncio.gather(*(store.write(count) for _ in range(20)))
            quick += 20
        await slow
    assert await store.look_up("SELECT length(value) FROM secrets") == [(quick + 3,)]


async def test_a_commit_of_unknown_outcome_is_not_repeated(wired):
    wire, store = wired
    runs = []
    wire.lose_commit = True
    with pytest.raises(StoreError, match="may have succeeded"):
        await store.write(lambda tx: runs.append(put(str(len(runs)))(tx)))
    wire.lose_commit = False
    assert await store.write(names) == ["0"]


async def test_a_silent_server_fails_all_who_wait_and_is_used_again(wired):
    wire, store = wired
    await store.write(put("a"))
    wire.silent = True
    work = [*(store.write(put(str(n))) for n in range(50)), store.read(names)]
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    assert all(isinstance(it, StoreError) for it in outcomes)
    wire.silent = False
    assert await store.write(names) == ["a"]


async def test_a_restart_needs_none_of_ours():
    with Postgres() as server, closing(open_store(server.create_database())) as store:
        await store.write(put("a"))
        server.stop()
        server.start()
        await store.write(put("b"))
        server.stop()
        for operation in (store.write, store.read):
            with pytest.raises(StoreError, match="cannot reach"):
                await operation(names)
        server.start()
        assert await store.write(names) == await store.read(names) == ["a", "b"]
