"""State that outlives a process and is shared by every gateway that names it."""

from pathlib import Path

from mantlet.model import SetupError
from mantlet.store.contract import CancelledLate, Change, Store, StoreError, Transaction
from mantlet.store.sqlite import SqliteStore
from mantlet.store.sqlite_file import NAME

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
    return "://" not in location and not Path(location, NAME).exists()


def open_store(location: str, *, create: bool = True, fsync: bool = False) -> Store:
    """Open the state in a folder or at a URL, or raise `SetupError`. Blocks: call it at start.

    With `fsync`, a commit to a folder waits for the disk. One to PostgreSQL always does.
    """
    if "://" not in location:
        return SqliteStore(Path(location).absolute(), create=create, fsync=fsync)
    if not location.startswith(("postgresql://", "postgres://")):
        # The URL is not repeated, since it may hold a password.
        raise SetupError("the state is neither a folder nor a postgresql:// URL. Correct `state`.")
    try:
        from mantlet.store.postgres import PostgresStore
    except ImportError:
        raise SetupError(
            "keeping the state in PostgreSQL needs psycopg. Install mantlet[postgres]."
        ) from None
    return PostgresStore(location, create=create)
