"""What replicas keep in the state that they share."""

import contextlib
import tempfile

from mantlet.gateway.http.mailbox import Mailbox
from mantlet.gateway.http.stored_sessions import SessionState, StoredSessions
from mantlet.gateway.http.topic import Topic
from mantlet.protocol import strict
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


@row(
    "HTTP",
    "Bytes of a session's handshake and subscriptions",
    "gateway.http.stored_sessions:_MAX_BYTES",
    "`limit.session_size`",
)
async def stored_bytes(size):
    padding = size - len(strict.dumps(SessionState("id", {"x": ""})))
    async with replica() as (store, mailbox):
        sessions, state = StoredSessions(store, mailbox), SessionState("id", {"x": "x" * padding})
        await sessions.add(Topic("key"), "user", state, ignore)
        return (await sessions.find(Topic("key"))).state == state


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
