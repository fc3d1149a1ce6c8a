"""Sessions as the shared state keeps them, so that any replica can take one up."""

import time
from collections.abc import Callable, Sequence
from decimal import Decimal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mantlet.gateway.http.mailbox import Mailbox, Reader, Receipt, marks
from mantlet.gateway.http.topic import Topic
from mantlet.model import Json, Refused
from mantlet.protocol import strict
from mantlet.store import Store, Transaction
from mantlet.store.contract import Row

IDLE_SECONDS = 3600
_PER_SUBJECT = 1024
_SMALL_BYTES = 4 << 10
"""A session that takes no more than this, as stored, always has room."""
_LARGE_BYTES = 2 << 20
"""What the larger sessions of one subject may take together."""
_AT_ONCE = 500
_FIND = "SELECT revision, stream, sealed FROM sessions WHERE id = ? AND expires > ?"


class SessionState(Struct, frozen=True):
    """What a client has told us, and who it is. This is a stored format."""

    caller: str
    """The id of the only caller who may use it."""
    hello: Json
    log_level: str = "debug"
    resources: tuple[str, ...] = ()
    """What it has subscribed to."""


class StoredSession(Struct, frozen=True):
    """One reading of a session's row."""

    state: SessionState
    revision: int = 0
    """Counts its changes, so that a late reading cannot replace a newer one."""
    stream: str = ""
    """The replica at which the client last opened its stream."""
    is_local: bool = False
    """It had no room in the state, so it has no row, and only this replica knows it."""


_decode = msgspec.json.Decoder(SessionState, float_hook=Decimal).decode


class StoredSessions:
    """Every change nudges the other replicas that have the session."""

    def __init__(self, store: Store, mailbox: Mailbox) -> None:
        self._store = store
        self._mailbox = mailbox

    async def add(self, topic: Topic, subject: str, state: SessionState, reader: Reader) -> bool:
        """Whether it had room. Past a subject's count, those that it used least recently end."""
        sealed = topic.seal(strict.dumps(state))
        row = topic.id, subject, int(time.time()) + IDLE_SECONDS, sealed

        def write(tx: Transaction) -> bool:
            if not _has_room(tx, topic, subject, sealed):
                return False
            surplus = tx.execute(
                "SELECT id FROM sessions WHERE subject = ? ORDER BY expires DESC LIMIT ? OFFSET ?",
                (subject, _AT_ONCE, _PER_SUBJECT - 1),
            )
            for (topic_id,) in surplus:
                self._delete(tx, topic_id)
            tx.execute(
                "INSERT INTO sessions (id, subject, expires, sealed, revision, stream) "
                "VALUES (?, ?, ?, ?, 0, '')",
                row,
            )
            return True

        return await self._mailbox.listen(topic, reader, write)

    async def find(self, topic: Topic) -> StoredSession | None:
        return _opened(topic, await self._store.look_up(_FIND, (topic.id, int(time.time()))))

    async def follow(self, topic: Topic, reader: Reader) -> StoredSession | None:
        """Find a session, put off its expiry, and hear of its changes from now on."""

        def write(tx: Transaction) -> StoredSession | None:
            _renew(tx, [topic.id])
            return _find(tx, topic)

        return await self._mailbox.listen(topic, reader, write)

    async def change(
        self, topic: Topic, subject: str, edit: Callable[[StoredSession], StoredSession]
    ) -> tuple[StoredSession | None, Receipt]:
        """A session that outgrows its room leaves the state, and the other replicas."""

        def write(tx: Transaction) -> tuple[StoredSession | None, Receipt]:
            if (old := _find(tx, topic)) is None:
                return None, []
            new = replace(edit(old), revision=old.revision + 1)
            sealed = topic.seal(strict.dumps(new.state))
            if not _has_room(tx, topic, subject, sealed):
                return replace(new, stream="", is_local=True), self._delete(tx, topic.id)
            tx.execute(
                "UPDATE sessions SET revision = ?, stream = ?, sealed = ? WHERE id = ?",
                (new.revision, new.stream, sealed, topic.id),
            )
            return new, self._mailbox.nudge(tx, topic.id)

        return await self._store.write(write)

    async def end(self, topic: Topic) -> Receipt:
        return await self._store.write(lambda tx: self._delete(tx, topic.id))

    async def end_unless_held(self, topic: Topic) -> None:
        """It may be in use at another replica."""

        def write(tx: Transaction) -> None:
            if not self._mailbox.others(tx, topic.id):
                self._delete(tx, topic.id)

        await self._store.write(write)

    async def renew(self, topic_ids: Sequence[str]) -> set[str]:
        """Put off their expiry, and delete all that have expired. Return those that are alive."""

        def write(tx: Transaction) -> set[str]:
            tx.execute("DELETE FROM sessions WHERE expires <= ?", (int(time.time()),))
            starts = range(0, len(topic_ids), _AT_ONCE)
            return {row[0] for n in starts for row in _renew(tx, topic_ids[n : n + _AT_ONCE])}

        expired = "SELECT 1 FROM sessions WHERE expires <= ? LIMIT 1"
        if topic_ids or await self._store.look_up(expired, (int(time.time()),)):
            return await self._store.write(write)
        return set()

    def _delete(self, tx: Transaction, topic_id: str) -> Receipt:
        tx.execute("DELETE FROM sessions WHERE id = ?", (topic_id,))
        return self._mailbox.nudge(tx, topic_id)


def _find(tx: Transaction, topic: Topic) -> StoredSession | None:
    return _opened(topic, tx.execute(_FIND, (topic.id, int(time.time()))))


def _renew(tx: Transaction, ids: Sequence[str]) -> list[Row]:
    now = int(time.time())
    return tx.execute(
        f"UPDATE sessions SET expires = ? WHERE expires > ? AND id IN ({marks(ids)}) RETURNING id",  # noqa: S608
        (now + IDLE_SECONDS, now, *ids),
    )


def _has_room(tx: Transaction, topic: Topic, subject: str, sealed: str) -> bool:
    if len(sealed) <= _SMALL_BYTES:
        return True
    others = tx.execute(
        "SELECT LENGTH(sealed) FROM sessions WHERE subject = ? AND id <> ? AND LENGTH(sealed) > ?",
        (subject, topic.id, _SMALL_BYTES),
    )
    taken: int = sum(size for (size,) in others)
    return taken + len(sealed) <= _LARGE_BYTES


def _opened(topic: Topic, rows: list[Row]) -> StoredSession | None:
    if not rows:
        return None
    [(revision, stream, sealed)] = rows
    try:
        return StoredSession(_decode(topic.unseal(sealed)), revision, stream)
    except Refused as refused:
        if refused.rule == "wire.no_session":
            return None
        raise
