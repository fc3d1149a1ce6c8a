"""State that outlives a process, and that gateways share. Start reading at `contract.py`."""

import logging
from pathlib import Path

from mantlet.model import SetupError
from mantlet.store.contract import CancelledLate, Change, Store, StoreError, Transaction
from mantlet.store.sqlite.copy import SqliteCopy, is_read_only
from mantlet.store.sqlite.file import NAME, noted_damage
from mantlet.store.sqlite.store import SqliteStore
from mantlet.store.stopping import unstoppable

__all__ = [
    "CancelledLate",
    "Change",
    "Store",
    "StoreError",
    "Transaction",
    "is_unmade",
    "open_store",
]


def is_unmade(location: str) -> bool:
    """Whether this is a folder that no gateway has used yet. A URL has to be opened to tell."""
    path = Path(location, NAME)
    return "://" not in location and not path.exists() and noted_damage(path) is None


def open_store(location: str, *, create: bool = True, fsync: bool = False) -> Store:
    """Open the state in a folder or at a URL, or raise `SetupError`. Blocks: call it at start.

    With `fsync`, a commit to a folder waits for the disk. One to PostgreSQL always does.
    Without `create`, a folder that is read-only or has lost records is opened for reading.
    """
    unstoppable.install()
    if "://" not in location:
        path = Path(location, NAME).absolute()
        damage = noted_damage(path)
        if create and damage:
            raise SetupError(damage)
        if create or not (damage or is_read_only(path)):
            return SqliteStore(path.parent, create=create, fsync=fsync)
        copy = SqliteCopy(path, damage)
        if damage:
            logging.getLogger("mantlet").warning("%s", damage)
        return copy
    if not location.startswith(("postgresql://", "postgres://")):
        # The URL is not repeated, since it may hold a password.
        raise SetupError("the state is neither a folder nor a postgresql:// URL. Correct `state`.")
    try:
        from mantlet.store.postgres.store import PostgresStore
    except ImportError:
        raise SetupError(
            "keeping the state in PostgreSQL needs psycopg. Install mantlet[postgres]."
        ) from None
    return PostgresStore(location, create=create)
