"""What holds for every kind of store."""

from contextlib import closing

import pytest

from mantlet.store import StoreError, open_store

PUT = "INSERT INTO secrets (name, value) VALUES (?, ?)"


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "state")


@pytest.fixture
def store(location):
    with closing(open_store(location)) as store:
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


@pytest.mark.parametrize("name", ["taken", None, "\udcff", 1 << 70])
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


async def test_a_secret_belongs_to_one_state_and_name(store, location):
    secret = await store.secret("a")
    assert len(secret) == 32
    assert await store.secret("b") != secret
    with closing(open_store(location)) as same, closing(open_store(location + "2")) as other:
        assert await same.secret("a") == secret
        assert await other.secret("a") != secret


async def test_a_closed_store_refuses(store):
    store.close()
    with pytest.raises(StoreError, match="closed"):
        await store.write(names)
