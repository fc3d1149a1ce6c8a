"""Small records of which a state has one each. They share the table of its named secrets."""

import msgspec

from mantlet.store.contract import READ_SECRET, StoreError, T, Transaction

WRITE = """INSERT INTO secrets (name, value) VALUES (?, ?)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value"""


def read(tx: Transaction, name: str, shape: type[T]) -> T | None:
    """The note of that name, which ends in the version of its format."""
    rows = tx.execute(READ_SECRET, (name,))
    try:
        return msgspec.json.decode(rows[0][0], type=shape) if rows else None
    except msgspec.DecodeError:
        raise StoreError(f"the row {name} of the table secrets is damaged. Delete it.") from None


def delete(tx: Transaction, name: str) -> None:
    """Remove the note, if there is one."""
    tx.execute("DELETE FROM secrets WHERE name = ?", (name,))


def write(tx: Transaction, name: str, note: object) -> None:
    """Add the note, or replace it."""
    tx.execute(WRITE, (name, msgspec.json.encode(note).decode()))
