"""`record` is quicker than `write`, and must be no less true."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from mantlet.audit import AuditLog
from mantlet.store import CancelledLate, open_store


@pytest.fixture
def store(tmp_path):
    with closing(open_store(str(tmp_path))) as store:
        yield store


def remember(tx):
    tx.memory["row"] = "kept"


def put(name):
    return lambda tx: tx.execute("INSERT INTO secrets VALUES (?, '')", (name,))


def names(tx):
    return [name for (name,) in tx.execute("SELECT name FROM secrets ORDER BY rowid")]


def fail(tx):
    put("failed")(tx)
    raise LookupError


async def test_memory_lasts_from_one_record_to_the_next(store):
    seen = []
    await store.record(remember, in_a_crowd=False)
    await store.record(lambda tx: seen.append(dict(tx.memory)), in_a_crowd=True)
    assert (seen, store.recall("row")) == ([{"row": "kept"}], "kept")


@pytest.mark.parametrize("event", ["another process", "a plain write", "a failure"])
@pytest.mark.parametrize("asked_by", ["recall", "record"])
async def test_memory_is_dropped_when_it_could_be_wrong(store, tmp_path, event, asked_by):
    await store.record(remember, in_a_crowd=False)
    if event == "another process":
        with closing(sqlite3.connect(tmp_path / "mantlet.db", isolation_level=None)) as other:
            put("a")(other)
    elif event == "a plain write":
        await store.write(remember)
    else:
        with pytest.raises(LookupError):
            await store.record(fail, in_a_crowd=False)
    seen = [store.recall("row")] if asked_by == "recall" else []
    await store.record(lambda tx: seen.append(tx.memory.get("row")), in_a_crowd=False)
    assert set(seen) == {None}


@pytest.mark.parametrize("others", [0, 1, 2])
@pytest.mark.parametrize("checkpoint", [None, "PASSIVE", "TRUNCATE"])
async def test_recall_after_an_audit_record_sees_every_other_commit(
    store, tmp_path, others, checkpoint
):
    def append(tx):
        remember(tx)
        AuditLog(store, b"key").append_in(tx, "note", {})

    for _ in range(2):
        await store.record(append, in_a_crowd=False)
    with closing(sqlite3.connect(tmp_path / "mantlet.db", isolation_level=None)) as other:
        if checkpoint:
            other.execute(f"PRAGMA wal_checkpoint({checkpoint})").fetchall()
        for number in range(others):
            put(str(number))(other)
    is_kept = not others and checkpoint != "TRUNCATE"  # SQLite counts a new log as a change
    assert store.recall("row") == ("kept" if is_kept else None)


async def test_two_writers_that_remember_the_head_make_one_chain(store, tmp_path):
    with closing(open_store(str(tmp_path))) as other:
        for writer in (store, store, other, other, store):
            log = AuditLog(writer, b"key")
            await writer.record(lambda tx, log=log: log.append_in(tx, "note", {}), in_a_crowd=False)
    rows = await store.read(lambda tx: tx.execute("SELECT seq, hash, record FROM audit"))
    assert [seq for seq, _, _ in rows] == [1, 2, 3, 4, 5]
    assert all(f'"prev":"{rows[n][1]}"' in rows[n + 1][2] for n in range(4))


async def test_a_crowd_shares_one_commit_in_order(store):
    commits = []

    def change(name):
        def write(tx):
            put(name)(tx)
            tx.at_commit["count"] = lambda: commits.append(name)

        return write

    await asyncio.gather(*(store.record(change(it), in_a_crowd=True) for it in "abc"))
    assert (await store.read(names), commits) == (["a", "b", "c"], ["c"])


async def test_one_that_fails_in_a_crowd_fails_alone(store):
    changes = (store.record(it, in_a_crowd=True) for it in (put("a"), fail, put("b")))
    outcomes = await asyncio.gather(*changes, return_exceptions=True)
    assert [type(it) for it in outcomes] == [type(None), LookupError, type(None)]
    assert await store.read(names) == ["a", "b"]


async def test_one_that_is_cancelled_in_a_crowd_takes_nobody_along(store):
    first, second = (asyncio.create_task(store.record(put(it), in_a_crowd=True)) for it in "ab")
    await asyncio.sleep(0)
    first.cancel()
    await second
    assert await store.read(names) == ["a", "b"]


async def test_one_that_is_cancelled_is_not_lost_with_a_shared_commit_that_fails(store):
    tasks = [asyncio.create_task(store.record(it, in_a_crowd=True)) for it in (put("a"), fail)]
    await asyncio.sleep(0)
    for _ in range(2):  # anyio cancels again on every turn
        for task in tasks:
            task.cancel()
        await asyncio.sleep(0)
    await asyncio.wait(tasks)
    assert await store.read(names) == ["a"]
    for task, kind in zip(tasks, (CancelledLate, asyncio.CancelledError), strict=True):
        with pytest.raises(asyncio.CancelledError) as raised:
            task.result()
        assert raised.type is kind
