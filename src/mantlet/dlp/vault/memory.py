"""A vault that writes nothing down. Its tokens work in this process alone, and end with it."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial
from weakref import WeakValueDictionary

from mantlet.dlp.tokens import Value
from mantlet.dlp.vault import contract
from mantlet.dlp.vault.contract import T, Vault, VaultEntry, off_loop
from mantlet.dlp.vault.keys import VaultKeys
from mantlet.dlp.vault.ledger import Ledger


class MemoryVault(Vault):
    """Keeps a ledger for each caller in memory."""

    def __init__(self, ttl_seconds: float, keys: VaultKeys) -> None:
        super().__init__(ttl_seconds)
        self._keys = keys
        self._ledgers: defaultdict[str, Ledger] = defaultdict(Ledger)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def tokenize(
        self, caller_id: str, server: str, source: bytes, values: Collection[Value]
    ) -> dict[Value, str]:
        def keep(ledger: Ledger) -> dict[Value, str]:
            notes = self._keys.notes_for(caller, values) if ledger.notes else {}
            origin = self._keys.of_source(caller, source)
            return ledger.tokenize(values, notes, server, origin, **self._terms())

        caller = self._keys.of_caller(caller_id)
        return await self._use(caller, len(values), keep)

    async def note_supplied(self, caller_id: str, fingerprints: Collection[str]) -> None:
        def keep(ledger: Ledger) -> None:
            ledger.note(self._keys.of_fingerprints(caller, fingerprints), **self._terms())

        caller = self._keys.of_caller(caller_id)
        await self._use(caller, len(fingerprints), keep)

    async def resolve(self, caller_id: str, tokens: Collection[str]) -> dict[str, VaultEntry]:
        caller = self._keys.of_caller(caller_id)
        return await self._use(
            caller, len(tokens), lambda ledger: ledger.resolve(tokens, contract.now())
        )

    async def erase_expired(self) -> None:
        for caller, ledger in list(self._ledgers.items()):
            await self._use(caller, len(ledger), lambda own: own.drop_expired(contract.now()))

    async def close(self) -> None:
        await super().close()
        self._ledgers.clear()

    def _terms(self) -> dict[str, int]:
        return {"now": contract.now(), "ttl": self._ttl, "limit": contract.LIMIT}

    async def _use(self, caller: str, count: int, work: Callable[[Ledger], T]) -> T:
        """Work on `count` items of a ledger, which one thread may use at a time."""

        def follow_clock_and_work(ledger: Ledger) -> T:
            ledger.follow_clock()
            return work(ledger)

        async def in_turn() -> T:
            async with self._turns.setdefault(caller, asyncio.Lock()):
                ledger = self._ledgers[caller]
                outcome = await off_loop(count, partial(follow_clock_and_work, ledger))
                if not ledger:
                    self._ledgers.pop(caller, None)
                return outcome

        return await asyncio.shield(in_turn())  # a thread goes on when its task is cancelled
