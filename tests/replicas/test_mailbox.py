"""Replicas in one process, on a real store, so that their clocks can run fast."""

import asyncio
import contextlib
from unittest.mock import Mock

import pytest

from mantlet.gateway.client import RequestsInFlight
from mantlet.gateway.http import mailbox, sessions
from mantlet.gateway.http.capacity import SubjectQuota
from mantlet.gateway.http.topic import Topic
from mantlet.model import Caller
from mantlet.protocol.jsonrpc import Notification
from mantlet.store import open_store

ANA, TOPIC = Caller("ana-id", "ana"), Topic("secret")


@pytest.fixture
async def store(tmp_path, monkeypatch):
    monkeypatch.setattr(mailbox, "_LOOK_SECONDS", 0.005)
    monkeypatch.setattr(sessions, "_SWEEP_SECONDS", 0.01)
    with contextlib.closing(open_store(str(tmp_path))) as opened:
        yield opened


@pytest.fixture
async def boxes(store):
    made = mailbox.Mailbox(store), mailbox.Mailbox(store)
    yield made
    for box in made:
        await box.close()


@pytest.fixture
async def replicas(store, boxes):
    """Each has room for one session."""
    made = [
        sessions.Sessions(Mock(store=store), box, 1000, SubjectQuota("limit.sessions", "", 1, 1))
        for box in boxes
    ]
    yield made
    for replica in made:
        replica.close_all()


async def inbox(box):
    letters = asyncio.Queue()
    await box.listen(TOPIC, letters.put, lambda _: None)
    return letters


async def until(store, query, rows):
    async with asyncio.timeout(30):
        while await store.look_up(query) != rows:
            await asyncio.sleep(0.005)


async def test_letters_arrive_once_in_order_and_leave_nothing_behind(store, boxes):
    own, other = [await inbox(box) for box in boxes]
    sent = [Notification("note", {"n": n}) for n in range(600)]
    await boxes[0].post(TOPIC, "to_client", sent)
    await until(store, "SELECT 1 FROM letters", [])
    assert [other.get_nowait()[1] for _ in range(other.qsize())] == sent
    assert own.empty()
    boxes[0].leave(TOPIC)
    await boxes[1].close()
    await until(store, "SELECT 1 FROM listeners", [])


async def test_a_replica_that_was_taken_for_gone_listens_again_and_looks_again(store, boxes):
    letters = await inbox(boxes[1])
    await store.write(lambda tx: tx.execute("UPDATE replicas SET expires = 1"))
    assert not await boxes[0].post(TOPIC, "to_client", [Notification("lost", {})])
    await inbox(boxes[0])
    assert await store.look_up("SELECT replica FROM listeners") == [(boxes[0].replica,)]
    boxes[1]._leased_until = 1
    assert await letters.get() is None
    assert await boxes[0].post(TOPIC, "to_client", [Notification("found", {})])


async def test_a_session_in_use_is_renewed_and_an_idle_one_is_deleted(store, replicas, monkeypatch):
    opened = await replicas[0].open(ANA, {})
    key, opened.running = opened.session.key, Mock(__bool__=lambda _: True)
    await store.write(lambda tx: tx.execute("UPDATE sessions SET expires = 4000000000"))
    await until(store, "SELECT expires < 4000000000 FROM sessions", [(1,)])
    opened.running = RequestsInFlight()
    monkeypatch.setattr(sessions, "IDLE_SECONDS", 0)
    await until(store, "SELECT 1 FROM listeners", [])
    await store.write(lambda tx: tx.execute("UPDATE sessions SET expires = 1"))
    await until(store, "SELECT 1 FROM sessions", [])
    assert await replicas[0].load(key, lambda _: ANA) is None


async def test_making_room_does_not_end_a_session_that_another_replica_has(replicas):
    one, two = replicas
    shared = (await one.open(ANA, {})).session.key
    assert await two.load(shared, lambda _: ANA)
    alone = (await one.open(ANA, {})).session.key
    assert await one.load(shared, lambda _: ANA)
    assert await two.load(alone, lambda _: ANA) is None
