"""What replicas keep in the state that they share."""

import contextlib
import tempfile
from types import SimpleNamespace

from mantlet.gateway.http.mailbox import Mailbox
from mantlet.gateway.http.stored_sessions import _LARGE_BYTES, SessionState, StoredSessions
from mantlet.gateway.http.topic import Topic
from mantlet.protocol.jsonrpc import Notification
from mantlet.store import open_store
from tests.bounds.rows import row


async def ignore(letter):
    pass


@contextlib.asynccontextmanager
async def replica():
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(open_store(folder)) as store:
        mailbox = Mailbox(store)
        try:
            yield store, mailbox
        finally:
            await mailbox.close()


@row(
    "HTTP",
    "Stored sessions of one subject, over all replicas",
    "gateway.http.stored_sessions:_PER_SUBJECT",
    "The one that was used least recently ends",
)
async def stored(count):
    async with replica() as (store, mailbox):
        sessions, topics = StoredSessions(store, mailbox), [Topic(str(n)) for n in range(count)]
        for topic in topics:
            await sessions.add(topic, "user", SessionState("id", {}), ignore)
        return all([await sessions.find(topic) for topic in topics])


async def has_room(*sizes):
    """Whether one subject can store sessions that take these many bytes."""
    async with replica() as (store, mailbox):
        sessions, stored = StoredSessions(store, mailbox), []
        for number, size in enumerate(sizes):
            topic = SimpleNamespace(id=str(number), seal=lambda _, size=size: "x" * size)
            stored.append(await sessions.add(topic, "user", SessionState("id", {}), ignore))
        return all(stored)


@row(
    "HTTP",
    "Stored bytes of a session that always has room",
    "gateway.http.stored_sessions:_SMALL_BYTES",
    "It counts as a large session",
)
async def small_bytes(size):
    return await has_room(_LARGE_BYTES, size)


@row(
    "HTTP",
    "Stored bytes of one subject's large sessions together",
    "gateway.http.stored_sessions:_LARGE_BYTES",
    "The session that does not fit is served by one replica only",
)
async def large_bytes(size):
    return await has_room(size // 2, size - size // 2)


@row(
    "HTTP",
    "Bytes of one session's messages that another replica has yet to read",
    "gateway.http.mailbox:_BACKLOG_BYTES",
    "No more are sent to it",
)
async def unread(size):
    async with replica() as (store, mailbox):
        topic = Topic("key")

        def fall_behind(tx):
            tx.execute("INSERT INTO replicas VALUES ('slow', 1 << 40)")
            tx.execute("INSERT INTO listeners VALUES (?, 'slow')", (topic.id,))
            tx.execute("INSERT INTO letters VALUES ('slow', '', ?, ?, '')", (topic.id, size))

        await store.write(fall_behind)
        return bool(await mailbox.post(topic, "to_client", [Notification("note", {})]))
