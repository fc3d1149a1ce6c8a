"""API keys, for jobs and for teams with no provider. The state holds only their digests."""

import hashlib
import logging
import secrets
import time
from functools import lru_cache, partial

import msgspec

from mantlet.config.auth import KEY_HOLDERS
from mantlet.model import Caller, Refused, Token
from mantlet.store import Store, StoreError, Transaction

log = logging.getLogger("mantlet")

PREFIX = "mantlet_"
"""No JWT starts so."""

_CACHED_KEYS = 4096
_READ = "SELECT about FROM api_keys"


class ApiKey(msgspec.Struct, frozen=True):
    """All that is known of a key, none of it secret. Times are in Unix seconds."""

    id: str
    name: str
    """Of its holder. Keys with one name are one caller, so that a key can be replaced."""
    teams: tuple[str, ...]
    scopes: tuple[str, ...]
    created: int
    expires: int
    revoked: int | None = None

    @property
    def status(self) -> str:
        """`active`, `expired` or `revoked`."""
        if self.revoked is not None:
            return "revoked"
        return "active" if time.time() < self.expires else "expired"


def holder(name: str) -> str:
    """The id and the subject of the caller whose keys have this name."""
    return f"{KEY_HOLDERS}:{name}"


def add(tx: Transaction, key: ApiKey) -> str:
    """Store a new key. Returns its text, which cannot be had again."""
    text = f"{PREFIX}{key.id}_{secrets.token_hex(32)}"
    tx.execute("INSERT INTO api_keys VALUES (?, ?, ?)", (key.id, _digest(text), _encode(key)))
    return text


def revoke(tx: Transaction, key: ApiKey) -> ApiKey:
    """The row stays, so that the audit log's ids can still be looked up."""
    key = msgspec.structs.replace(key, revoked=int(time.time()))
    tx.execute("UPDATE api_keys SET about = ? WHERE id = ?", (_encode(key), key.id))
    return key


def every(tx: Transaction) -> list[ApiKey]:
    """The oldest first."""
    keys = (_decode(about) for (about,) in tx.execute(_READ))
    return sorted(keys, key=lambda key: (key.created, key.id))


class ApiKeys:
    """Asks the state about each request's key, so every gateway knows of a revocation at once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # One key gives one object, which the policy's caches find at a glance.
        self._caller = lru_cache(_CACHED_KEYS)(self._new_caller)

    async def caller(self, text: str) -> Caller:
        """The key's holder, or raises `Refused`."""
        digest = _digest(text)
        return self._caller(await self._active(digest), digest)

    async def _active(self, digest: str) -> ApiKey:
        try:
            rows = await self._store.look_up(f"{_READ} WHERE digest = ?", (digest,))
            key = _decode(rows[0][0]) if rows else None
        except StoreError as error:
            log.warning("cannot look an API key up: %s", error)
            raise Refused(
                "auth.unavailable", "API keys cannot be checked at present. Try again.", str(error)
            ) from None
        if key is None:
            raise Refused("auth.invalid_key", "the API key is not known here. Ask for a new one.")
        if (status := key.status) != "active":
            detail = f"the key {key.id} of {key.name} is {status}"
            raise Refused(
                "auth.invalid_key", f"the API key is {status}. Ask for a new one.", detail
            )
        return key

    def _new_caller(self, key: ApiKey, digest: str) -> Caller:
        # Its text is left out, so that no exchange of tokens can send it anywhere.
        token = Token("", key.expires, client_id=key.id, recheck=partial(self._active, digest))
        name = holder(key.name)
        return Caller(name, name, "", frozenset(key.teams), frozenset(key.scopes), token)


def _digest(text: str) -> str:
    # A key has 256 random bits, so a salt or a slow hash would add nothing.
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _encode(key: ApiKey) -> str:
    return msgspec.json.encode(key).decode()


def _decode(about: str) -> ApiKey:
    try:
        return msgspec.json.decode(about, type=ApiKey)
    except msgspec.DecodeError:
        raise StoreError("a row of the table api_keys is damaged. Delete it.") from None
