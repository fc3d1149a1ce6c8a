import asyncio
import hashlib
import os
import shutil
import sqlite3
import sys
import threading
from contextlib import closing, suppress

import pytest

from mantlet.model import SetupError
from mantlet.store import StoreError, open_store
from mantlet.store.sqlite import file
from mantlet.store.sqlite import store as sqlite


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "odd ?#%20 name" / "state"


@pytest.fixture
def store(folder):
    with closing(open_store(str(folder))) as store:
        yield store


@pytest.fixture
def outsider(store, folder):
    with closing(sqlite3.connect(folder / "mantlet.db", isolation_level=None)) as db:
        yield db


def put(name, value=""):
    return lambda tx: tx.execute("INSERT INTO secrets VALUES (?, ?)", (name, value))


def names(tx):
    return [name for (name,) in tx.execute("SELECT name FROM secrets ORDER BY rowid")]


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize(("fsync", "level"), [(False, 1), (True, 2)])
async def test_a_write_that_waits_for_the_disk_does_so_off_the_loop(folder, fsync, level):
    def probe(tx):
        return tx.execute("PRAGMA synchronous"), threading.get_ident()

    with closing(open_store(str(folder), fsync=fsync)) as store:
        rows, thread = await store.write(probe)
    assert (rows, thread != threading.get_ident()) == ([(level,)], fsync)


def test_the_state_is_private(store, folder):
    assert mode(folder) == 0o700
    assert [mode(path) for path in folder.iterdir()] == [0o600] * 4


@pytest.mark.parametrize(("other", "expected"), [([], 0o700), (["notes.md"], 0o755)])
def test_an_existing_folder_is_closed_unless_it_holds_other_things(tmp_path, other, expected):
    folder = tmp_path / "state"
    folder.mkdir()
    folder.chmod(0o755)
    for name in ["mantlet.db", *other]:
        (folder / name).touch(0o644)
    open_store(str(folder)).close()
    assert (mode(folder), mode(folder / "mantlet.db")) == (expected, 0o600)


def test_missing_state_is_not_created_for_a_reader(folder):
    with pytest.raises(SetupError, match="no state"):
        open_store(str(folder), create=False)
    assert not folder.parent.exists()


@pytest.mark.parametrize("name", ["file", "file/state", "nul\0"])
def test_an_unusable_folder_is_named(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="as the state folder"):
        open_store(f"{tmp_path}/{name}")


def test_another_kind_of_url_is_refused_without_being_repeated():
    with pytest.raises(SetupError, match="folder") as refusal:
        open_store("mysql://user:canary@db.invalid/state")
    assert "canary" not in str(refusal.value)


@pytest.mark.parametrize("kind", ["text", "database"])
def test_a_foreign_file_is_refused_and_left_alone(tmp_path, kind):
    path = tmp_path / "mantlet.db"
    if kind == "text":
        path.write_text("notes\n" * 100)
    else:
        with closing(sqlite3.connect(path)) as db:
            db.execute("CREATE TABLE theirs (a)")
    before = path.read_bytes()
    with pytest.raises(SetupError, match="not a Mantlet database"):
        open_store(str(tmp_path))
    assert path.read_bytes() == before


def test_the_released_migrations_are_unchanged():
    digest = hashlib.sha256(repr(file.MIGRATIONS[:9]).encode()).hexdigest()
    assert digest == "d025a7dc70e831f787941ba4ec77a02ec82ad53c285d5a7f31009461a595dd17"


async def test_an_older_format_is_upgraded_and_a_newer_refused(store, folder, monkeypatch):
    await store.write(put("kept"))
    with monkeypatch.context() as future:
        added = ("INSERT INTO secrets VALUES ('migrated', '')",)
        future.setattr(file, "MIGRATIONS", (*file.MIGRATIONS, added))
        for _ in range(2):
            open_store(str(folder)).close()
    assert await store.read(names) == ["kept", "migrated"]
    with pytest.raises(SetupError, match="newer Mantlet"):
        open_store(str(folder))


async def test_writes_await_a_lock_in_order_while_reads_go_on(store, outsider, folder):
    outsider.execute("BEGIN IMMEDIATE")
    writes = asyncio.gather(*(store.write(put(name)) for name in "abcde"))
    await asyncio.sleep(0.02)
    with closing(open_store(str(folder), create=False)) as reader:
        assert await reader.read(names) == []
    assert not writes.done()
    outsider.execute("COMMIT")
    await writes
    assert await store.read(names) == list("abcde")


async def test_a_lasting_lock_fails_and_the_next_write_works(store, outsider, monkeypatch):
    monkeypatch.setattr(sqlite, "PATIENCE_SECONDS", 0.02)
    outsider.execute("BEGIN IMMEDIATE")
    with pytest.raises(StoreError, match="locked"):
        await store.write(put("a"))
    outsider.execute("COMMIT")
    await store.write(put("b"))
    assert await store.read(names) == ["b"]


async def test_a_full_database_fails_and_the_next_write_works(store):
    def carry_on(tx):
        put("before")(tx)
        with suppress(StoreError):
            put("large", "x" * 100_000)(tx)
        put("after")(tx)

    # SQLite's page limit stands in for a full disk: it raises the same error.
    await store.write(lambda tx: tx.execute("PRAGMA max_page_count = 1"))
    with pytest.raises(StoreError, match="full"):
        await store.write(put("large", "x" * 100_000))
    with pytest.raises(StoreError, match="ended"):
        await store.write(carry_on)
    await store.write(lambda tx: tx.execute("PRAGMA max_page_count = 1000"))
    await store.write(put("fits", "x" * 100_000))
    assert await store.read(names) == ["fits"]


@pytest.mark.parametrize("name", ["mantlet.db", "mantlet.db-wal"])
@pytest.mark.parametrize("replace", [False, True])
async def test_no_write_vanishes_into_a_deleted_file(store, folder, name, replace):
    await store.write(put("a"))
    shutil.copy(folder / name, folder / "copy")
    (folder / name).unlink()
    if replace:
        (folder / "copy").rename(folder / name)
    with pytest.raises(StoreError, match="deleted or replaced"):
        await store.write(put("b"))


async def test_closing_a_deleted_state_spares_its_successor(store, folder):
    await store.write(put("old"))
    shutil.rmtree(folder)
    with closing(open_store(str(folder))) as successor:
        await successor.write(put("new"))
        store.close()
        assert await successor.read(names) == ["new"]


async def test_the_write_ahead_log_shrinks_once_a_reader_lets_go(store, outsider, folder):
    wal = folder / "mantlet.db-wal"
    outsider.execute("BEGIN")
    outsider.execute("SELECT * FROM secrets").fetchall()
    for number in range(6):
        await store.write(put(str(number), "x" * (file.WAL_BYTES // 5)))
    assert os.path.getsize(wal) > file.WAL_BYTES
    outsider.execute("COMMIT")
    while os.path.getsize(wal) > file.WAL_BYTES:
        await store.write(names)
        await asyncio.sleep(0.01)
    assert await store.read(names) == list("012345")


WORKER = """
import asyncio, sys
from mantlet.store import open_store

def count(tx):
    [(number,)] = tx.execute("SELECT max(rowid) FROM secrets")
    tx.execute("INSERT INTO secrets VALUES (?, ?)", (str(number), "x" * 2000))

async def main():
    print(flush=True)
    sys.stdin.read()
    store = open_store(sys.argv[1])
    print((await store.secret("key")).hex())
    for _ in range(300):
        await store.write(count)
    store.close()

asyncio.run(main())
"""


@pytest.mark.slow
async def test_eight_processes_create_and_write_one_state_at_once(folder):
    pipe = asyncio.subprocess.PIPE
    command = (sys.executable, "-c", WORKER, folder)
    workers = [
        await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe) for _ in range(8)
    ]
    for worker in workers:
        await worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    secrets = {await worker.stdout.read() for worker in workers}
    assert [await worker.wait() for worker in workers] == [0] * 8
    assert len(secrets) == 1
    with closing(open_store(str(folder))) as store:
        assert await store.read(names) == ["key", *map(str, range(1, 2401))]
