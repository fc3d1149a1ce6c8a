"""The default vault: encrypted values in the state store, which gateway processes share."""

# ruff: noqa: S608 - only table names and `?` marks are put into statements

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote

from mantlet.dlp.tokens import PLACEHOLDER, Value, mint
from mantlet.dlp.vault import contract
from mantlet.dlp.vault.contract import Vault, VaultEntry, off_loop
from mantlet.dlp.vault.keys import VaultKeys
from mantlet.store import Store, Transaction, notes
from mantlet.store.contract import Row
from mantlet.system.clock import SKEW_SECONDS, Clock

_PARAMETERS = 999
"""The most that every build of SQLite takes in one statement."""
_TABLES = "vault_values", "vault_supplied"
_CLOCK = "vault.clock.1"

# Whoever inserts first decides the token and the source. The others only renew the row.
_KEEP = """INSERT INTO vault_values (id, token, sealed, caller, source, servers, expires) VALUES {}
    ON CONFLICT (id) DO UPDATE SET expires = excluded.expires,
    servers = replace(vault_values.servers, excluded.servers, '') || excluded.servers"""
_NOTE = """INSERT INTO vault_supplied (id, caller, expires) VALUES {}
    ON CONFLICT (id) DO UPDATE SET expires = excluded.expires"""


class _Offer(NamedTuple):
    """A value made ready to store, in case it proves to be new."""

    id: str
    note: str | None
    token: str
    sealed: str
    value: Value


class StateVault(Vault):
    """Keeps sealed values in the state's tables."""

    def __init__(
        self, ttl_seconds: float, keys: Callable[[], Awaitable[VaultKeys]], store: Store
    ) -> None:
        super().__init__(ttl_seconds)
        self._find_keys = keys
        self._found: VaultKeys | None = None
        self._finding = asyncio.Lock()
        self._store = store

    async def _keys(self) -> VaultKeys:
        """They are found at first use, since a keyring must not hold up the start."""
        if self._found is None:
            async with self._finding:
                self._found = self._found or await self._find_keys()
        return self._found

    async def tokenize(
        self, caller_id: str, server: str, source: bytes, values: Collection[Value]
    ) -> dict[Value, str]:
        if len(values) > contract.LIMIT:
            raise contract.full()
        keys = await self._keys()
        caller = keys.of_caller(caller_id)
        origin = keys.of_source(caller, source)
        servers = f"<{quote(server)}>"
        offers = await off_loop(len(values), lambda: self._offers(keys, caller, values))

        def keep(tx: Transaction) -> dict[Value, str]:
            now = contract.now()
            _delete_expired(tx, now)
            noted = _among(tx, "id FROM vault_supplied WHERE id", [offer.note for offer in offers])
            own = {note for (note,) in noted}
            doubtful = [offer.id for offer in offers if offer.note in own]
            sources: dict[str, str] = dict(
                _among(tx, "id, source FROM vault_values WHERE id", doubtful)
            )
            kept = [
                offer
                for offer in offers
                if offer.note not in own or sources.get(offer.id) == origin
            ]

            shared = caller, origin, servers, now + self._ttl
            _for_rows(tx, _KEEP, [(offer.id, offer.token, offer.sealed, *shared) for offer in kept])
            tokens: dict[str, str] = dict(
                _among(tx, "id, token FROM vault_values WHERE id", [offer.id for offer in kept])
            )
            if any(tokens[offer.id] == offer.token for offer in kept):
                _check_room(tx, "vault_values", caller)
            return {offer.value: tokens[offer.id] for offer in kept}

        return await self._store.write(keep)

    async def note_supplied(self, caller_id: str, fingerprints: Collection[str]) -> None:
        keys = await self._keys()
        caller = keys.of_caller(caller_id)
        ids = await off_loop(
            len(fingerprints),
            lambda: sorted(
                {keys.of_fingerprint(caller, fingerprint) for fingerprint in fingerprints}
            ),
        )

        def keep(tx: Transaction) -> None:
            now = contract.now()
            _delete_expired(tx, now)
            _for_rows(tx, _NOTE, [(note, caller, now + self._ttl) for note in ids])
            _check_room(tx, "vault_supplied", caller)

        await self._store.write(keep)

    async def resolve(self, caller_id: str, tokens: Collection[str]) -> dict[str, VaultEntry]:
        keys = await self._keys()
        caller = keys.of_caller(caller_id)
        # The `|| ''` keeps the planner on the tokens' index, and off all of the caller's rows.
        mine = "caller || '' = ? AND expires > ?"
        query = f"token, sealed, servers FROM vault_values WHERE {mine} AND token"
        wanted = [token for token in tokens if PLACEHOLDER.fullmatch(token)]
        rows = await self._store.read(lambda tx: _among(tx, query, wanted, caller, _stored_now(tx)))

        def entry(token: str, sealed: str, servers: str) -> VaultEntry:
            names = frozenset(map(unquote, servers[1:-1].split("><")))
            return VaultEntry(keys.unseal(caller, token, sealed), names)

        return await off_loop(len(rows), lambda: {row[0]: entry(*row) for row in rows})

    async def erase_expired(self) -> None:
        if await self._store.read(lambda tx: _any_expired(tx, _stored_now(tx))):
            await self._store.write(lambda tx: _delete_expired(tx, contract.now()))
        due = await self._store.read(lambda tx: tx.execute("SELECT id FROM vault_unscrubbed"))
        if not due:
            return
        if await self._store.scrub(*_TABLES):
            done = "DELETE FROM vault_unscrubbed WHERE id IN (VALUES {})"
            await self._store.write(lambda tx: _for_rows(tx, done, due))
        else:
            contract.log.warning("expired private values stay on disk while the state is busy.")

    def _offers(self, keys: VaultKeys, caller: str, values: Collection[Value]) -> list[_Offer]:
        """In the order of their ids, so that two writers cannot each wait for the other's rows."""
        offers = {}
        for value in values:
            id_, token = keys.of_value(caller, value), mint(value.kind)
            note = keys.note_for(caller, value)
            offers[id_] = _Offer(id_, note, token, keys.seal(caller, token, value), value)
        return [offers[id_] for id_ in sorted(offers)]


def _stored_now(tx: Transaction) -> int:
    """The time to compare the rows with, until a write has moved them after a jump of the clock."""
    jump = (notes.read(tx, _CLOCK, Clock) or Clock()).read()
    return contract.now() - (round(jump.permissions * 1000) if jump else 0)


def _follow_clock(tx: Transaction) -> None:
    clock = notes.read(tx, _CLOCK, Clock) or Clock()
    at, starts = clock.at, clock.starts
    if (jump := clock.read()) and (by := round(jump.permissions * 1000)):
        for table in _TABLES:
            tx.execute(f"UPDATE {table} SET expires = expires + ?", (by,))
    if clock.starts != starts or clock.at > at + SKEW_SECONDS:  # seldom, as all replicas share it
        notes.write(tx, _CLOCK, clock)


def _any_expired(tx: Transaction, now: int) -> bool:
    return any(tx.execute(f"SELECT 1 FROM {t} WHERE expires <= ? LIMIT 1", (now,)) for t in _TABLES)


def _delete_expired(tx: Transaction, now: int) -> None:
    _follow_clock(tx)
    if _any_expired(tx, now):
        for table in _TABLES:
            tx.execute(f"DELETE FROM {table} WHERE expires <= ?", (now,))
        tx.execute("INSERT INTO vault_unscrubbed (id) VALUES (?)", (secrets.token_hex(16),))


def _check_room(tx: Transaction, table: str, caller: str) -> None:
    [(count,)] = tx.execute(f"SELECT count(*) FROM {table} WHERE caller = ?", (caller,))
    if count > contract.LIMIT:
        raise contract.full()


def _among(tx: Transaction, query: str, keys: Sequence[object], *params: object) -> list[Row]:
    """The rows of `SELECT query IN (keys)`."""
    rows, size = [], _PARAMETERS - len(params)
    for start in range(0, len(keys), size):
        batch = keys[start : start + size]
        rows += tx.execute(f"SELECT {query} IN {_marks(len(batch))}", (*params, *batch))
    return rows


def _for_rows(tx: Transaction, statement: str, rows: Sequence[Row]) -> None:
    """Run `statement` with the rows in place of its {}."""
    size = _PARAMETERS // len(rows[0]) if rows else 1
    for start in range(0, len(rows), size):
        batch = rows[start : start + size]
        marks = ", ".join([_marks(len(batch[0]))] * len(batch))
        tx.execute(statement.format(marks), [cell for row in batch for cell in row])


def _marks(count: int) -> str:
    return f"({', '.join('?' * count)})"
