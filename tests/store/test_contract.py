"""What holds for every kind of store."""

import asyncio
import tempfile
from contextlib import closing

import pytest

from mantlet.model import SetupError
from mantlet.store import StoreError, open_store

pytestmark = pytest.mark.slow

PUT = "INSERT INTO secrets (name, value) VALUES (?, ?)"


@pytest.fixture(params=["sqlite", "sqlite-fsync", "postgres"])
def kind(request):
    return request.param


@pytest.fixture
def new_location(kind, request, tmp_path):
    if kind == "postgres":
        return request.getfixturevalue("postgres").create_database
    return lambda: tempfile.mkdtemp(dir=tmp_path)


@pytest.fixture
def location(new_location):
    return new_location()


@pytest.fixture
def store(location, kind):
    with closing(open_store(location, fsync=kind == "sqlite-fsync")) as store:
        yield store


def names(tx):
    return [name for (name,) in tx.execute("SELECT name FROM secrets ORDER BY name")]


async def test_a_write_returns_its_value_and_others_see_it(store, location):
    assert await store.write(lambda tx: tx.execute(PUT, ("a", "1")) or names(tx)) == ["a"]
    with closing(open_store(location, create=False)) as other:
        assert await other.read(names) == ["a"]


async def test_an_exception_undoes_the_write_and_passes_on(store):
    def fail(tx):
        tx.execute(PUT, ("a", "1"))
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        await store.write(fail)
    await store.write(lambda tx: tx.execute(PUT, ("b", "1")))
    assert await store.read(names) == ["b"]


@pytest.mark.parametrize("name", ["taken", None, "\udcff"])
async def test_a_failed_statement_is_a_store_error(store, name):
    await store.write(lambda tx: tx.execute(PUT, ("taken", "1")))
    with pytest.raises(StoreError):
        await store.write(lambda tx: tx.execute(PUT, (name, "2")))


async def test_a_read_cannot_write(store):
    with pytest.raises(StoreError):
        await store.read(lambda tx: tx.execute(PUT, ("a", "1")))


async def test_a_transaction_ends_with_its_function(store):
    tx = await store.write(lambda tx: tx)
    with pytest.raises(StoreError, match="ended"):
        tx.execute(PUT, ("a", "1"))


async def test_a_secret_belongs_to_one_state_and_name(store, location, new_location):
    secret = await store.secret("a")
    assert len(secret) == 32
    assert await store.secret("b") != secret
    with closing(open_store(location)) as same, closing(open_store(new_location())) as other:
        assert await same.secret("a") == secret
        assert await other.secret("a") != secret


async def test_a_closed_store_refuses(store):
    store.close()
    with pytest.raises(StoreError, match="closed"):
        await store.write(names)


async def test_a_number_too_large_is_a_store_error(store):
    with pytest.raises(StoreError):
        await store.write(lambda tx: tx.execute("INSERT INTO dpop_proofs VALUES ('', ?)", [2**70]))


async def test_marks_in_text_stay_text(store):
    assert await store.look_up("SELECT '?%s''?', ?", ("$1 ?",)) == [("?%s'?", "$1 ?")]


def test_a_reader_creates_no_state(location):
    with pytest.raises(SetupError, match="no state"):
        open_store(location, create=False)


async def test_scrubbing_keeps_the_living_rows(store):
    await store.write(lambda tx: tx.execute(PUT, ("a", "1")))
    assert await store.scrub("secrets")
    assert await store.read(names) == ["a"]


async def test_a_cancelled_write_is_not_half_done(store):
    task = asyncio.create_task(store.write(lambda tx: [tx.execute(PUT, (n, "")) for n in "ab"]))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert await store.write(names) == ["a", "b"]


async def test_two_writers_of_one_row_lose_no_update(store, location):
    def count(tx):
        [(value,)] = tx.execute("SELECT value FROM secrets WHERE name = 'n'")
        tx.execute("UPDATE secrets SET value = ? WHERE name = 'n'", (str(int(value) + 1),))
        return int(value)

    await store.write(lambda tx: tx.execute(PUT, ("n", "0")))
    with closing(open_store(location)) as other:
        seen = await asyncio.gather(*(it.write(count) for it in [store, other] * 50))
    assert sorted(seen) == list(range(100))
