"""A vault that writes nothing down. Its tokens work in this process alone, and end with it."""

from collections import defaultdict
from collections.abc import Collection

from mantlet.dlp.tokens import Value
from mantlet.dlp.vault import contract
from mantlet.dlp.vault.contract import Vault, VaultEntry, off_loop
from mantlet.dlp.vault.keys import VaultKeys
from mantlet.dlp.vault.ledger import Ledger


class MemoryVault(Vault):
    """Keeps a ledger for each caller in memory."""

    def __init__(self, ttl_seconds: float, keys: VaultKeys) -> None:
        super().__init__(ttl_seconds)
        self._keys = keys
        self._ledgers: defaultdict[str, Ledger] = defaultdict(Ledger)  # used on the loop alone

    async def tokenize(
        self, caller_id: str, server: str, source: bytes, values: Collection[Value]
    ) -> dict[Value, str]:
        caller = self._keys.of_caller(caller_id)
        notes = await off_loop(
            len(values), lambda: {value: self._keys.note_for(caller, value) for value in values}
        )
        origin = self._keys.of_source(caller, source)
        return self._ledger(caller).tokenize(
            notes, server, origin, now=contract.now(), ttl=self._ttl, limit=contract.LIMIT
        )

    async def note_supplied(self, caller_id: str, fingerprints: Collection[str]) -> None:
        caller = self._keys.of_caller(caller_id)
        notes = await off_loop(
            len(fingerprints),
            lambda: {
                self._keys.of_fingerprint(caller, fingerprint) for fingerprint in fingerprints
            },
        )
        self._ledger(caller).note(notes, now=contract.now(), ttl=self._ttl, limit=contract.LIMIT)

    async def resolve(self, caller_id: str, tokens: Collection[str]) -> dict[str, VaultEntry]:
        return self._ledger(self._keys.of_caller(caller_id)).resolve(tokens, contract.now())

    async def erase_expired(self) -> None:
        for caller, ledger in list(self._ledgers.items()):
            ledger.follow_clock()
            ledger.drop_expired(contract.now())
            if not ledger:
                del self._ledgers[caller]

    async def close(self) -> None:
        await super().close()
        self._ledgers.clear()

    def _ledger(self, caller: str) -> Ledger:
        self._ledgers[caller].follow_clock()
        return self._ledgers[caller]
