"""The key that seals tokens and the vault, which the database alone does not give away.

A state has one random key. The database holds it sealed under an *outer* key, which is kept in one
of `PLACES`. So an outer key that the operator gives later can take over without a loss.
"""

import asyncio
import hmac
import logging
import secrets
from typing import Literal, Self

import msgspec

from mantlet.config import Config
from mantlet.config.settings import STATE_KEY_VARIABLE
from mantlet.store import notes
from mantlet.store.contract import Store, StoreError, Transaction
from mantlet.store.key import files, system_keyring
from mantlet.store.sealing import BrokenSeal, seal, unseal

_NOTE = "state.key.1"
Place = Literal["given", "keyring", "file", "database"]
PLACES: dict[Place, str] = {
    "given": f"state_key_file or {STATE_KEY_VARIABLE}",
    "keyring": "the system's keyring",
    "file": f"the file {files.FILE} in the state's folder",
    "database": "the database",
}
IN_DATABASE = (
    "The key that encrypts sign-ins and the vault is in the database, so a dump of the database "
    "reveals them."
)
GIVE_ONE = f"Give every replica the same state_key_file or {STATE_KEY_VARIABLE}."
_AFRESH = "`mantlet encryption --reset` starts afresh, and everybody must sign in again."
_UNLOCK: dict[Place, str] = {
    "keyring": "Unlock the keyring, or log in to the desktop that has it, and try again",
    "file": "Let this account read the file, and try again",
}


class NoKey(StoreError):
    """The outer key is lost, locked away or wrong. Nothing has been changed."""

    def __init__(self, place: Place, problem: str) -> None:
        super().__init__(problem)
        self.place = place


class LockedAway(NoKey):
    """The outer key's place does not answer, so the key may well be there."""


class _Note(msgspec.Struct, frozen=True):
    """This is a stored format."""

    place: Place
    sealed: str
    entry: str = ""
    """The name of the keyring's entry."""


class StateKey:
    """Finds the key, or makes it, when it is first needed. A failure is tried again next time."""

    def __init__(self, store: Store, state: str, key_file: str | None = None) -> None:
        self._store = store
        self._folder = None if "://" in state else state
        self._key_file = key_file
        self._key: bytes | None = None
        self._finding = asyncio.Lock()

    @classmethod
    def of(cls, store: Store, config: Config) -> Self:
        return cls(store, config.state, config.settings.state_key_file)

    async def derive(self, purpose: str) -> bytes:
        """A key for `seal` and `unseal` that serves one purpose. Raises `StoreError`."""
        async with self._finding:
            self._key = self._key or await self._find()
        return hmac.digest(self._key, purpose.encode(), "sha256")

    async def place(self) -> Place | None:
        """Where the outer key is kept, if there is one yet."""
        note = await self._store.read(_read)
        return note.place if note else None

    async def check_given(self) -> None:
        """Raise `StoreError` if the operator's key is wrong or missing. It never asks a keyring."""
        place = await self.place()
        if place == "given" or (place != "keyring" and files.given(self._key_file)):
            await self.derive("")

    async def reset(self) -> None:
        """Forget the key, and so all that is sealed under it."""
        await self._store.write(lambda tx: notes.delete(tx, _NOTE))
        self._key = None

    async def _find(self) -> bytes:
        given = files.given(self._key_file)
        note = await self._store.read(_read) or await self._replace(None, await self._new(given))
        if note.place == "database" and given and (key := _unwrap(b"", note)):
            note = await self._replace(note, _Note("given", _wrap(given, key)))
        # The operator may have moved a file's key to the setting.
        key = _unwrap(given, note) if given else None
        key = key or _unwrap(await self._outer(note, given), note)
        if key is None:
            raise NoKey(
                note.place,
                f"the key in {PLACES[note.place]} is not the one that this state was "
                f"sealed with. Put the right one back. If that is lost, {_AFRESH}",
            )
        if note.place == "database":
            logging.getLogger("mantlet").warning("%s %s", IN_DATABASE, GIVE_ONE)
        return key

    async def _new(self, given: bytes | None) -> _Note:
        key = secrets.token_bytes(32)
        if given:
            return _Note("given", _wrap(given, key))
        if self._folder is None:  # replicas share nothing but the database
            return _Note("database", _wrap(b"", key))
        if system_keyring.serves(self._folder):
            entry, outer = secrets.token_hex(8), secrets.token_hex(32)
            if await system_keyring.write(entry, outer):
                return _Note("keyring", _wrap(outer.encode(), key), entry)
        folder = self._folder
        return _Note("file", _wrap(await self._store.write(lambda _: files.make_file(folder)), key))

    async def _replace(self, old: _Note | None, new: _Note) -> _Note:
        """Of processes that try at once, the first decides."""

        def change(tx: Transaction) -> _Note:
            text = msgspec.json.encode(new).decode()
            before = msgspec.json.encode(old).decode()
            tx.execute(f"{notes.WRITE} WHERE secrets.value = ?", (_NOTE, text, before))
            return _read(tx) or new

        return await self._store.write(change)

    async def _outer(self, note: _Note, given: bytes | None) -> bytes:
        if note.place == "database":
            return b""
        if note.place == "keyring":
            outer, remedy = await system_keyring.read(note.entry), "Put its entry back"
        elif note.place == "file":
            outer, remedy = files.read_file(self._folder), "Put the file back"
        else:
            outer, remedy = given, "Give every process the same one"
        if outer is None and note.place in _UNLOCK:
            raise LockedAway(
                note.place,
                f"this state is sealed with a key from {PLACES[note.place]}, which "
                f"cannot be read. {_UNLOCK[note.place]}.",
            )
        if not outer:
            raise NoKey(
                note.place,
                f"this state is sealed with a key from {PLACES[note.place]}, which "
                f"cannot be read. {remedy}. If the key is lost, {_AFRESH}",
            )
        return outer


def _read(tx: Transaction) -> _Note | None:
    return notes.read(tx, _NOTE, _Note)


def _wrap(outer: bytes, key: bytes) -> str:
    return seal(_fitted(outer), key, _NOTE.encode())


def _unwrap(outer: bytes, note: _Note) -> bytes | None:
    try:
        return unseal(_fitted(outer), note.sealed, _NOTE.encode())
    except BrokenSeal:
        return None


def _fitted(outer: bytes) -> bytes:
    """An outer key has any length, and AES needs 32 bytes."""
    return hmac.digest(outer, b"mantlet state key", "sha256")
