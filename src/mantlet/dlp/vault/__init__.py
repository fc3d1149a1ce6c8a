"""Holds the values that tokens stand for, until they expire. Start reading at `contract.py`."""

from mantlet.config.dlp import DlpSettings
from mantlet.dlp.vault.contract import Vault, VaultEntry
from mantlet.dlp.vault.keys import VaultKeys
from mantlet.dlp.vault.state import StateVault
from mantlet.store import Store
from mantlet.store.key import StateKey

__all__ = ["Vault", "VaultEntry", "open_vault"]


async def open_vault(settings: DlpSettings, store: Store, key: StateKey) -> Vault:
    """Open the vault that `settings` names, or raise `SetupError`. Close it before `store`."""
    keys = VaultKeys.from_file(settings.key_file) if settings.key_file else None
    vault: Vault
    if settings.vault == "hashicorp":
        from mantlet.dlp.vault.hashicorp import HashicorpVault

        vault = HashicorpVault(settings, keys)
    elif settings.vault == "memory":
        from mantlet.dlp.vault.memory import MemoryVault

        vault = MemoryVault(settings.ttl_seconds, keys or VaultKeys.random())
    else:

        async def find_keys() -> VaultKeys:
            return keys or await VaultKeys.of_state(store, key)

        vault = StateVault(settings.ttl_seconds, find_keys, store)
        await vault.erase_expired()
    vault.start_erasing()
    return vault
