"""State that outlives a process and is shared by every gateway that names it."""

from pathlib import Path

from mantlet.model import SetupError
from mantlet.store.contract import Store, StoreError, Transaction
from mantlet.store.sqlite import SqliteStore

__all__ = ["Store", "StoreError", "Transaction", "open_store"]


def open_store(location: str, *, create: bool = True, fsync: bool = False) -> Store:
    """Open the state in the folder `location`, or raise `SetupError`. Blocks: call it at start."""
    if "://" in location:
        # The URL is not repeated, since it may hold a password.
        raise SetupError(
            "this version keeps its state in a folder. Set `state` to a folder's path."
        )
    return SqliteStore(Path(location).absolute(), create=create)
