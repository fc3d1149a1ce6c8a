"""The default vault: encrypted values in the state store, which gateway processes share.

A few values get a row each, and many share sealed records. `deposit.py` chooses between the two.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from mantlet.dlp.tokens import PLACEHOLDER, Value
from mantlet.dlp.vault import contract, records, rows
from mantlet.dlp.vault.contract import EVERYTHING, Sighting, Vault, VaultEntry, off_loop
from mantlet.dlp.vault.deposit import FEWEST_IN_A_RECORD, Deposit, current_index, may_hold
from mantlet.dlp.vault.index import Index, Search
from mantlet.dlp.vault.keys import VaultKeys
from mantlet.dlp.vault.records import Records
from mantlet.dlp.vault.tables import PARAMETERS, for_rows
from mantlet.model import Refused
from mantlet.store import Store, Transaction
from mantlet.system.threads import empty_in_steps, in_turns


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
        self._indexes: dict[str, Index] = {}

    async def _keys(self) -> VaultKeys:
        """They are found at first use, since a keyring must not hold up the start."""
        if self._found is None:
            async with self._finding:
                self._found = self._found or await self._find_keys()
        return self._found

    async def tokenize(
        self, caller_id: str, server: str, source: bytes, values: Collection[Value]
    ) -> dict[Value, str]:
        keys = await self._keys()
        caller = keys.of_caller(caller_id)
        index = await self._index(keys, caller)
        own, suspect = await self._supplied(keys, caller, index, values)
        seen = Sighting(caller, server, keys.of_source(caller, source), self._ttl, suspect)
        ids = await off_loop(len(values), partial(keys.of_values, caller, values))
        deposit = Deposit(self._store, keys, seen, index)
        await deposit.keep(ids, values, of_notes=False)
        self._remember(caller, deposit.index)
        if len(deposit.tokens) == len(values):
            return deposit.tokens
        return await off_loop(
            len(values), partial(contract.with_masks, deposit.tokens, values, own)
        )

    async def note_supplied(self, caller_id: str, fingerprints: Collection[str]) -> None:
        keys = await self._keys()
        caller = keys.of_caller(caller_id)
        ids = await off_loop(len(fingerprints), partial(keys.of_fingerprints, caller, fingerprints))
        note = partial(rows.note, caller=caller, ttl=self._ttl)
        if len(ids) < FEWEST_IN_A_RECORD:
            is_kept = await self._store.write(partial(note, ids=ids, anyhow=False))
        else:
            notes = await off_loop(len(ids), lambda: [Value(records.NOTE, id_) for id_ in ids])
            seen = Sighting(caller, "", "", self._ttl, frozenset())
            deposit = Deposit(self._store, keys, seen, await self._index(keys, caller))
            await deposit.keep(ids, notes, of_notes=True)
            self._remember(caller, deposit.index)
            is_kept = len(deposit.tokens) == len(notes)
            await off_loop(len(notes), partial(empty_in_steps, deposit.tokens, notes))
        if not is_kept:
            ids = keys.of_fingerprints(caller, [EVERYTHING])
            await self._store.write(partial(note, ids=ids, anyhow=True))

    async def resolve(self, caller_id: str, tokens: Collection[str]) -> dict[str, VaultEntry]:
        keys = await self._keys()
        caller = keys.of_caller(caller_id)
        wanted = await off_loop(
            len(tokens), lambda: [token for token in tokens if PLACEHOLDER.fullmatch(token)]
        )
        found = []
        async for some in in_turns(wanted, PARAMETERS):
            found += await self._store.read(partial(rows.find, caller=caller, tokens=some))
        entries = await off_loop(
            len(found), lambda: {row[0]: rows.entry(keys, caller, *row) for row in found}
        )
        if len(entries) < len(wanted):
            entries |= await self._resolve_in_records(keys, caller, wanted)
        return entries

    async def erase_expired(self) -> None:
        store = self._store
        self._indexes.clear()  # or they would list erased records for ever
        if await store.read(lambda tx: rows.any_expired(tx, rows.TIMES.now_for_reading(tx))):
            await store.write(rows.delete_expired)
        async for [(id_, is_all_expired)] in in_turns(await store.read(records.due), 1):
            keys = None if is_all_expired else await self._keys()
            # A record that our key does not open is left to its own writer, or until all expires.
            with suppress(Refused):
                await store.write(partial(records.erase_expired, id_=id_, keys=keys))
        due = await store.read(lambda tx: tx.execute("SELECT id FROM vault_unscrubbed"))
        if not due:
            return
        if await store.scrub(*rows.TABLES, records.TABLE):
            done = "DELETE FROM vault_unscrubbed WHERE id IN (VALUES {})"
            await store.write(lambda tx: for_rows(tx, done, due))
        else:
            contract.log.warning("expired private values stay on disk while the state is busy.")

    async def _index(self, keys: VaultKeys, caller: str) -> Index:
        known = self._indexes.get(caller, ())
        index = await current_index(self._store, Records(keys, caller), known)
        self._remember(caller, index)
        return index

    def _remember(self, caller: str, index: Index) -> None:
        if index or caller in self._indexes:
            self._indexes[caller] = index

    async def _supplied(
        self, keys: VaultKeys, caller: str, index: Index, values: Collection[Value]
    ) -> tuple[set[Value], set[Value]]:
        """The values that the caller has supplied, and those that it may have."""
        in_records = any(listed.of_notes for listed in index)
        if not (
            in_records or await self._store.read(lambda tx: rows.has_any(tx, rows.NOTES, caller))
        ):
            return set(), set()
        notes = await off_loop(len(values), partial(keys.notes_for, caller, values))
        [everything] = keys.of_fingerprints(caller, [EVERYTHING])
        ids, live = [everything, *notes.values()], set()
        async for some in in_turns(ids, 4 * PARAMETERS):
            live.update(await self._store.read(partial(rows.noted, caller=caller, ids=some)))

        def notes_in(tx: Transaction, id_: str) -> list[str]:
            if (opened := Records(keys, caller).open(tx, id_)) is None:
                return []
            places = opened.record.live(records.TIMES.now_for_reading(tx))
            return [opened.record.texts[place].decode() for place in places]

        holding = await may_hold(Search(ids, of_notes=True), index, len(ids))
        async for [listed] in in_turns(holding, 1):
            live.update(await self._store.read(partial(notes_in, id_=listed.id)))

        def sort_out() -> tuple[set[Value], set[Value]]:
            found = contract.supplied(notes, live, everything)
            empty_in_steps(live, notes, ids)
            return found

        return await off_loop(len(values), sort_out)

    async def _resolve_in_records(
        self, keys: VaultKeys, caller: str, tokens: Sequence[str]
    ) -> dict[str, VaultEntry]:
        def by_record() -> dict[str, dict[str, int]]:
            named: dict[str, dict[str, int]] = defaultdict(dict)
            for token, (id_, place) in keys.places_of(caller, tokens).items():
                named[id_][token] = place
            return named

        def entries_in(opened: records.Opened, now: int) -> dict[str, VaultEntry]:
            places, record = named[opened.id], opened.record
            # Only the very token counts, and not its random part under the name of another kind.
            exact = keys.tokens_at(caller, record.kind, opened.id, places.values())
            return {
                token: entry
                for token, place in zip(exact, places.values(), strict=True)
                if token in places and (entry := record.entry(place, now))
            }

        def open_one(tx: Transaction, id_: str) -> tuple[records.Opened | None, int]:
            return stored.open(tx, id_), records.TIMES.now_for_reading(tx)

        stored, named = Records(keys, caller), await off_loop(len(tokens), by_record)
        ids: list[str] = []
        entries: dict[str, VaultEntry] = {}
        async for some in in_turns(list(named), PARAMETERS):
            ids += await self._store.read(partial(stored.existing, ids=some))
        async for [id_] in in_turns(ids, 1):
            opened, now = await self._store.read(partial(open_one, id_=id_))
            if opened:
                entries |= await off_loop(len(named[id_]), partial(entries_in, opened, now))
        return entries
