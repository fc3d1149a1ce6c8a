"""Carries messages between replicas, through the state that they share.

A replica listens to some topics. A letter is a row for each other replica that listens to its
topic, and its addressee deletes the row once it has acted on it. A replica that listens to nothing
leaves the state alone.
"""

import asyncio
import contextlib
import itertools
import logging
import secrets
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Literal, TypeVar

from mantlet.gateway.http.topic import Topic
from mantlet.model import Refused
from mantlet.protocol import jsonrpc
from mantlet.protocol.jsonrpc import Message
from mantlet.store import Store, StoreError, Transaction
from mantlet.system.background import Background

log = logging.getLogger("mantlet")

T = TypeVar("T")
Direction = Literal["from_client", "to_client"]
Letter = tuple[str, Message]
"""A direction and a message."""
Reader = Callable[[Letter | None], Coroutine[Any, Any, None]]
"""`None` is a nudge: what the state holds about the topic may have changed."""

LEASE_SECONDS = 30
"""A replica that has not renewed its lease for this long counts as gone."""
_LOOK_SECONDS = 0.1
_RECEIPT_SECONDS = 2
_READING_SECONDS = 1
_BACKLOG_BYTES = 16 << 20
_AT_ONCE = 256

_OTHERS = """FROM listeners JOIN replicas ON name = replica
    WHERE topic = ? AND replica <> ? AND expires > ?"""
_BACKLOG = """SELECT coalesce(sum(size), 0) FROM letters
    WHERE letters.replica = listeners.replica AND letters.topic = listeners.topic"""
_LISTEN = "INSERT INTO listeners (topic, replica) VALUES (?, ?) ON CONFLICT DO NOTHING"
_POST = "INSERT INTO letters (replica, id, topic, size, sealed) VALUES (?, ?, ?, ?, ?)"

Receipt = list[tuple[str, str]]
"""For each replica that was written to, its name and the id of its last letter."""


def marks(values: Sequence[object]) -> str:
    """The placeholders of an SQL list."""
    return ", ".join("?" * len(values))


class Mailbox:
    """One replica's end. One sender's letters arrive in the order in which they were stored."""

    def __init__(self, store: Store) -> None:
        self.replica = secrets.token_hex(12)
        self._store = store
        self._numbers = itertools.count()
        self._readers: dict[str, tuple[Topic, Reader]] = {}
        self._left: set[str] = set()
        self._read: list[str] = []
        """Letters that have been acted on, and are still to be deleted."""
        self._leased_until = 0
        self._collecting: asyncio.Task[None] | None = None
        self._background = Background(expected=(StoreError, Refused))

    async def listen(self, topic: Topic, reader: Reader, also: Callable[[Transaction], T]) -> T:
        """`also` runs in the same transaction, so no change after what it reads is missed."""

        def write(tx: Transaction) -> T:
            tx.execute(_LISTEN, (topic.id, self.replica))
            return also(tx)

        await self._keep_lease()
        self._readers[topic.id] = topic, reader
        self._left.discard(topic.id)
        if self._collecting is None or self._collecting.done():
            self._collecting = self._background.spawn(self._keep_collecting())
        try:
            return await self._store.write(write)
        except BaseException:
            self.leave(topic)
            raise

    def leave(self, topic: Topic) -> None:
        if self._readers.pop(topic.id, None):
            self._left.add(topic.id)

    def others(self, tx: Transaction, topic_id: str) -> list[str]:
        """The other replicas that listen to a topic."""
        rows = tx.execute(f"SELECT replica {_OTHERS}", (topic_id, self.replica, int(time.time())))
        return [replica for (replica,) in rows]

    async def has_others(self, topic: Topic) -> bool:
        return bool(await self._store.read(lambda tx: self.others(tx, topic.id)))

    def nudge(self, tx: Transaction, topic_id: str) -> Receipt:
        """Tell the others of a change that this transaction makes."""
        receipt = [(replica, self._new_id()) for replica in self.others(tx, topic_id)]
        for address in receipt:
            tx.execute(_POST, (*address, topic_id, 0, ""))
        return receipt

    async def post(
        self, topic: Topic, direction: Direction, messages: Sequence[Message], to: str = ""
    ) -> Receipt:
        """Write to the others who listen, or `to` one of them, unless they are far behind."""
        listening = await self._store.look_up(
            f"SELECT replica, ({_BACKLOG}) {_OTHERS}", (topic.id, self.replica, int(time.time()))
        )
        chosen = [name for name, size in listening if size <= _BACKLOG_BYTES and to in ("", name)]
        if not chosen:
            return []
        head = f"{direction} ".encode()
        letters = [(self._new_id(), topic.seal(head + jsonrpc.encode(one))) for one in messages]

        def write(tx: Transaction) -> Receipt:
            still_there = [name for name in self.others(tx, topic.id) if name in chosen]
            for replica, (letter_id, sealed) in itertools.product(still_there, letters):
                tx.execute(_POST, (replica, letter_id, topic.id, len(sealed), sealed))
            return [(replica, letters[-1][0]) for replica in still_there]

        return await self._store.write(write)

    async def until_read(self, receipt: Receipt) -> None:
        """Wait until the others have acted, but not for long: one may have crashed."""
        unread = "SELECT 1 FROM letters WHERE replica = ? AND id = ?"
        deadline = time.monotonic() + _RECEIPT_SECONDS
        with contextlib.suppress(StoreError):
            for address in receipt:
                while time.monotonic() < deadline:
                    if not await self._store.look_up(unread, address):
                        break
                    await asyncio.sleep(_LOOK_SECONDS / 4)

    async def close(self) -> None:
        self._background.cancel()
        await self._background.wait()
        if self._leased_until > time.time():
            with contextlib.suppress(StoreError):  # the lease will run out
                await self._store.write(lambda tx: _remove(tx, self.replica))

    def _new_id(self) -> str:
        return f"{self.replica}.{next(self._numbers):016x}"

    async def _keep_collecting(self) -> None:
        while self._readers or self._left or self._read:
            await asyncio.sleep(_LOOK_SECONDS)
            with contextlib.suppress(StoreError):  # every call reports that, and so does /readyz
                await self._keep_lease()
                await self._tidy()
                while await self._collect():
                    await self._tidy()
                    await self._keep_lease()

    async def _collect(self) -> bool:
        letters = await self._store.look_up(
            "SELECT id, topic, sealed FROM letters WHERE replica = ? ORDER BY id LIMIT ?",
            (self.replica, _AT_ONCE),
        )
        reading = [
            self._background.spawn(_deliver(*self._readers[topic_id], sealed))
            for _, topic_id, sealed in letters
            if topic_id in self._readers
        ]
        if reading:
            await asyncio.wait(reading, timeout=_READING_SECONDS)
        self._read = [letter_id for letter_id, _, _ in letters]
        return bool(letters)

    async def _tidy(self) -> None:
        read, left = self._read, list(self._left)[:_AT_ONCE]

        def write(tx: Transaction) -> None:
            # Whoever has come back meanwhile is listening again.
            gone = [topic_id for topic_id in left if topic_id not in self._readers]
            for table, column, ids in (("letters", "id", read), ("listeners", "topic", gone)):
                if ids:
                    tx.execute(
                        f"DELETE FROM {table} WHERE replica = ? AND {column} IN ({marks(ids)})",  # noqa: S608
                        (self.replica, *ids),
                    )

        if read or left:
            await self._store.write(write)
            self._read = []
            self._left.difference_update(left)

    async def _keep_lease(self) -> None:
        """After a lapse the others may have removed us, and have told us of no change."""
        now = int(time.time())
        if LEASE_SECONDS * 2 / 3 < self._leased_until - now <= LEASE_SECONDS:
            return
        topics, had_until = list(self._readers), self._leased_until

        def write(tx: Transaction) -> bool:
            for (gone,) in tx.execute("SELECT name FROM replicas WHERE expires <= ?", (now,)):
                _remove(tx, gone)
            lease = now + LEASE_SECONDS, self.replica
            if tx.execute("UPDATE replicas SET expires = ? WHERE name = ? RETURNING name", lease):
                return False
            tx.execute("INSERT INTO replicas (expires, name) VALUES (?, ?)", lease)
            for topic_id in topics:
                tx.execute(_LISTEN, (topic_id, self.replica))
            return True

        was_removed = await self._store.write(write)
        self._leased_until = now + LEASE_SECONDS
        if was_removed or had_until <= time.time():
            for topic_id in self._readers.keys() & topics:
                self._background.spawn(self._readers[topic_id][1](None))


async def _deliver(topic: Topic, reader: Reader, sealed: str) -> None:
    if not sealed:
        return await reader(None)
    try:
        direction, _, data = topic.unseal(sealed).partition(b" ")
        message = jsonrpc.parse(data)
    except Refused as refused:
        log.warning("dropped a message from another replica: %s", refused)
    else:
        await reader((direction.decode(), message))


def _remove(tx: Transaction, replica: str) -> None:
    tx.execute("DELETE FROM letters WHERE replica = ?", (replica,))
    tx.execute("DELETE FROM listeners WHERE replica = ?", (replica,))
    tx.execute("DELETE FROM replicas WHERE name = ?", (replica,))
