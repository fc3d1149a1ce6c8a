"""The owners of tasks that any replica can reach, kept in the store."""

import base64
import hashlib
import os
import time
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from mantlet.gateway.upstream.supervisor import Server
from mantlet.model import Call, Caller, Json, Refused
from mantlet.protocol import strict
from mantlet.store import Store, Transaction

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_IDLE_SECONDS = 24 * 3600
_RENEW_SECONDS = 3600
"""A poll puts off the expiry at most this often, so that most polls write nothing here."""
_FORMAT = "1"
_NONCE_BYTES = 12


class Origin(Struct, frozen=True):
    """What the checks on a task's result need to know of the call that started it."""

    id: str
    tool: str
    definition: Json | None
    carries: list[str]
    supplied: list[str]
    restored: dict[str, tuple[str, str]]

    def as_call(self, caller: Caller, server: str) -> Call:
        call = Call(caller, server, "tools/call", self.tool, {}, self.definition, id=self.id)
        call.carries, call.supplied = frozenset(self.carries), set(self.supplied)
        call.restored = self.restored
        return call


class Claim(Struct, frozen=True):
    origin: Origin | None
    """`None` if only the replica that started the task knows it."""


class TaskOwners:
    def __init__(self, store: Store, *, may_keep_values: bool) -> None:
        self._store = store
        self._may_keep_values = may_keep_values
        self._aead: AESGCM | None = None

    async def put(self, server: Server, task_id: str, call: Call) -> None:
        """A server that has restarted may use an id again, and its old owner must lose it."""
        key, now, sealed = _key(server, task_id), int(time.time()), None
        if self._may_keep_values or not call.restored:
            sealed = await self._seal(key, call)

        def write(tx: Transaction) -> None:
            tx.execute("DELETE FROM tasks WHERE expires <= ?", (now,))
            tx.execute(
                "INSERT INTO tasks (id, caller, expires, sealed) VALUES (?, ?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE SET caller = excluded.caller, "
                "expires = excluded.expires, sealed = excluded.sealed",
                (key, call.caller.id, now + _IDLE_SECONDS, sealed),
            )

        await self._store.write(write)

    async def claim(self, server: Server, task_id: str, caller: Caller) -> Claim | None:
        """`None` unless the task is this caller's."""
        key, now = _key(server, task_id), int(time.time())
        rows = await self._store.look_up(
            "SELECT expires, sealed FROM tasks WHERE id = ? AND caller = ? AND expires > ?",
            (key, caller.id, now),
        )
        if not rows:
            return None
        expires, sealed = rows[0]
        if expires < now + _IDLE_SECONDS - _RENEW_SECONDS:
            renew = "UPDATE tasks SET expires = ? WHERE id = ?"
            await self._store.write(lambda tx: tx.execute(renew, (now + _IDLE_SECONDS, key)))
        return Claim(None if sealed is None else await self._unseal(key, caller, sealed))

    async def _seal(self, key: str, call: Call) -> str:
        carries = sorted(call.carries)
        # Without these, the caller's own values may come back as tokens, which is safe.
        supplied = sorted(call.supplied) if self._may_keep_values else []
        origin = Origin(call.id, call.name, call.definition, carries, supplied, call.restored)
        nonce, plain = os.urandom(_NONCE_BYTES), strict.dumps(msgspec.structs.asdict(origin))
        data = (await self._cipher()).encrypt(nonce, plain, strict.dumps([key, call.caller.id]))
        return f"{_FORMAT}.{base64.b64encode(nonce + data).decode()}"

    async def _unseal(self, key: str, caller: Caller, sealed: str) -> Origin:
        version, _, text = sealed.partition(".")
        if version != _FORMAT:
            raise Refused(
                "policy.state_unavailable",
                "a newer Mantlet started this task. The operator must upgrade every replica.",
            )
        data = base64.b64decode(text)
        nonce, rest = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
        plain = (await self._cipher()).decrypt(nonce, rest, strict.dumps([key, caller.id]))
        return msgspec.json.decode(plain, type=Origin)

    async def _cipher(self) -> "AESGCM":
        if self._aead is None:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM

            self._aead = AESGCM(await self._store.secret("relay.tasks"))
        return self._aead


def _key(server: Server, task_id: str) -> str:
    """Configs that share a state may give one name to different servers."""
    return hashlib.sha256(strict.dumps([server.name, server.settings.url, task_id])).hexdigest()
