"""The sealed records of sign-ins, in the state that processes share."""

import hashlib
import secrets
import time
from typing import Generic, NamedTuple, TypeVar

import msgspec

from mantlet.config import Config
from mantlet.identity.sealing import CannotUnseal, Sealer, open_sealer
from mantlet.store import Store, Transaction

T = TypeVar("T")

_ROW = "kind = ? AND owner = ? AND server = ?"
_READ = f"SELECT sealed, revision, lease FROM sign_ins WHERE {_ROW} AND expires > ?"  # noqa: S608
_DELETE = f"DELETE FROM sign_ins WHERE {_ROW} RETURNING sealed, expires"  # noqa: S608
_PUT = """INSERT INTO sign_ins (kind, owner, server, sealed, revision, lease, expires)
    VALUES (?, ?, ?, ?, ?, 0, ?) ON CONFLICT (kind, owner, server) DO UPDATE SET
    sealed = excluded.sealed, revision = excluded.revision, lease = 0, expires = excluded.expires"""
_REPLACE = f"""UPDATE sign_ins SET sealed = ?, revision = ?, lease = 0
    WHERE {_ROW} AND revision = ? RETURNING 1"""  # noqa: S608
_LEASE = f"""UPDATE sign_ins SET lease = ?
    WHERE {_ROW} AND revision = ? AND lease = ? RETURNING 1"""  # noqa: S608
_NEVER = 2**62


class Found(NamedTuple, Generic[T]):
    """A record as it was read."""

    value: T
    revision: str
    """Another one with each change of the value."""
    lease: int
    """Until when a process is at work on it, in Unix seconds, or 0."""


class Records(Generic[T]):
    """The records of one kind for one server, by owner. A method may raise `StoreError`.

    One that the key does not open counts as missing, so a new sign-in mends a lost key.
    The key is fetched only once there is a record, and that may raise `SetupError`.
    """

    def __init__(
        self, config: Config, store: Store, server: str, kind: str, shape: type[T]
    ) -> None:
        """`server` is its URL, always in the same spelling."""
        self._config, self._store, self._kind, self._shape = config, store, kind, shape
        self._server = hashlib.sha256(server.encode()).hexdigest()
        self._sealer: Sealer | None = None

    async def get(self, owner: str) -> Found[T] | None:
        for sealed, *rest in await self._store.look_up(_READ, (*self._key(owner), _now())):
            if (value := await self._open(owner, sealed)) is not None:
                return Found(value, *rest)
        return None

    async def put(self, owner: str, value: T, *, seconds: int | None = None) -> None:
        """Store it in the place of any other, for ever or for `seconds`."""
        expires = _NEVER if seconds is None else _now() + seconds
        row = (*self._key(owner), await self._seal(owner, value), secrets.token_hex(8), expires)

        def put(tx: Transaction) -> None:
            tx.execute("DELETE FROM sign_ins WHERE expires <= ?", (_now(),))
            tx.execute(_PUT, row)

        await self._store.write(put)

    async def take(self, owner: str) -> T | None:
        """Delete it. Of several processes that do so at once, one gets the value."""
        await self.get(owner)  # so that nothing is deleted while the key is away
        rows = await self._store.write(lambda tx: tx.execute(_DELETE, self._key(owner)))
        return await self._open(owner, rows[0][0]) if rows and rows[0][1] > _now() else None

    async def replace(self, owner: str, old: Found[T], value: T) -> bool:
        """Store it and end the lease, unless the record has changed or gone since `old`."""
        new = await self._seal(owner, value), secrets.token_hex(8)
        values = (*new, *self._key(owner), old.revision)
        return bool(await self._store.write(lambda tx: tx.execute(_REPLACE, values)))

    async def lease(self, owner: str, old: Found[T], until: int) -> bool:
        """Set the lease, unless the record or its lease has changed since `old`."""
        values = (until, *self._key(owner), old.revision, old.lease)
        return bool(await self._store.write(lambda tx: tx.execute(_LEASE, values)))

    async def check_key(self) -> None:
        """Raise `SetupError` now, if nothing could be stored later."""
        await self._unlocked()

    def _key(self, owner: str) -> tuple[str, str, str]:
        return self._kind, owner, self._server

    async def _seal(self, owner: str, value: T) -> str:
        return (await self._unlocked()).seal(msgspec.json.encode(value), *self._key(owner))

    async def _open(self, owner: str, sealed: str) -> T | None:
        try:
            plain = (await self._unlocked()).open(sealed, *self._key(owner))
            return msgspec.json.decode(plain, type=self._shape)
        except (CannotUnseal, msgspec.DecodeError):
            self._sealer = None  # the key may have been replaced
            return None

    async def _unlocked(self) -> Sealer:
        if self._sealer is None:
            self._sealer = await open_sealer(self._config, self._store)
        return self._sealer


def _now() -> int:
    return int(time.time())
