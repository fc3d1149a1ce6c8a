"""Format 2: one sealed record for many values, in about as much space as their text takes.

A record is sealed with a key of its own, made from the salt in its small row of `vault_records`.
Once that salt is scrubbed, nothing opens what the files may still hold of its large body. So the
bodies, whose rewriting would hold the state's lock for long, need no scrubbing.
"""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from mantlet.dlp.vault import contract
from mantlet.dlp.vault.index import MARK_BYTES, Index, Listed
from mantlet.dlp.vault.keys import RECORD_ID_BYTES, VaultKeys
from mantlet.dlp.vault.record import Record
from mantlet.dlp.vault.tables import StoredTimes, among, ask_for_scrub
from mantlet.store import Transaction

TABLE = "vault_records"
TIMES = StoredTimes(
    "vault.clock.2", ("UPDATE vault_records SET due = due + ?, expires = expires + ?",)
)
NOTE = "supplied note"
"""The kind of a record of notes. No value's kind has a space."""

_LISTED_AT_ONCE = 32
_BOTH = "vault_records JOIN vault_record_bodies USING (id)"
_NEWEST = "SELECT id FROM vault_records WHERE caller = ? ORDER BY number DESC LIMIT 1"
_LIST = f"""SELECT id, number, of_notes, salt, marks FROM {_BOTH}
    WHERE caller = ? AND number >= ? ORDER BY number LIMIT {_LISTED_AT_ONCE}"""  # noqa: S608
_OPEN = f"SELECT salt, expires, sealed FROM {_BOTH} WHERE id = ? AND caller = ?"  # noqa: S608
_ADD = """INSERT INTO vault_records (id, caller, number, of_notes, salt, size, due, expires)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?)"""


class Opened(NamedTuple):
    """A record, and what it takes to store it again."""

    id: str
    salt: str
    record: Record


class Records:
    """One caller's records. Each method is a part of a transaction."""

    def __init__(self, keys: VaultKeys, caller: str) -> None:
        self._keys, self._caller = keys, caller

    def is_complete(self, tx: Transaction, index: Index) -> bool:
        """Whether no record has been added that `index` lacks."""
        return tx.execute(_NEWEST, (self._caller,)) == [(last.id,) for last in index[-1:]]

    def extended(self, tx: Transaction, index: Index) -> tuple[Index, bool]:
        """`index` with the next few records, and whether it is then complete."""
        if self.is_complete(tx, index):
            return index, True
        rows = tx.execute(_LIST, (self._caller, index[-1].number if index else 0))
        if index and not (rows and rows.pop(0)[0] == index[-1].id):
            return (), False  # its last is gone, so numbers may have been used again
        if not rows:
            raise contract.damaged()
        more = (
            Listed(id_, number, bool(of_notes), self._unseal(id_, salt, "marks", marks))
            for id_, number, of_notes, salt, marks in rows
        )
        index = (*index, *more)
        return index, self.is_complete(tx, index)

    def room(self, tx: Transaction, now: int) -> int:
        """How many more values the caller's records may hold."""
        query = "SELECT sum(size) FROM vault_records WHERE caller = ? AND expires + 0 > ?"
        [(held,)] = tx.execute(query, (self._caller, now))
        return max(contract.BULK_LIMIT - int(held or 0), 0)

    def add(self, tx: Transaction, index: Index, record: Record, marks: bytes) -> Listed:
        """`index` must be complete."""
        id_, salt = secrets.token_hex(RECORD_ID_BYTES), secrets.token_hex(16)
        listed = Listed(id_, index[-1].number + 1 if index else 0, record.kind == NOTE, marks)
        [expires] = record.expiries()
        head = id_, self._caller, listed.number, int(listed.of_notes), salt, len(record.texts)
        tx.execute(_ADD, (*head, expires, expires))
        sealed = self._seal(id_, salt, "values", record.packed(expires))
        tx.execute(
            "INSERT INTO vault_record_bodies (id, marks, sealed) VALUES (?, ?, ?)",
            (id_, self._seal(id_, salt, "marks", marks), sealed),
        )
        return listed

    def existing(self, tx: Transaction, ids: Sequence[str]) -> list[str]:
        """Those of these ids that name a record."""
        return [id_ for (id_,) in among(tx, "SELECT id FROM vault_records WHERE id", ids)]

    def open(self, tx: Transaction, id_: str) -> Opened | None:
        """`None` if the caller has no such record."""
        for salt, expires, sealed in tx.execute(_OPEN, (id_, self._caller)):
            record = Record.unpacked(self._unseal(id_, salt, "values", sealed), expires)
            return Opened(id_, salt, record)
        return None

    def save(self, tx: Transaction, opened: Opened) -> None:
        """Store a record again, of which some value lives."""
        id_, salt, record = opened
        expiries, size = record.expiries(), len(record.terms) - record.terms.count(None)
        tx.execute(
            "UPDATE vault_records SET salt = ?, size = ?, due = ?, expires = ? WHERE id = ?",
            (salt, size, min(expiries), max(expiries), id_),
        )
        sealed = self._seal(id_, salt, "values", record.packed(max(expiries)))
        tx.execute("UPDATE vault_record_bodies SET sealed = ? WHERE id = ?", (sealed, id_))

    def erase_expired(self, tx: Transaction, id_: str, now: int) -> None:
        """Seal the values that live on with a new salt, and leave the others behind."""
        if (opened := self.open(tx, id_)) is None:
            return
        [(sealed,)] = tx.execute("SELECT marks FROM vault_record_bodies WHERE id = ?", (id_,))
        marks = bytearray(self._unseal(id_, opened.salt, "marks", sealed))
        for place in opened.record.erase_expired(now):
            marks[place * MARK_BYTES : (place + 1) * MARK_BYTES] = bytes(MARK_BYTES)
        salt = secrets.token_hex(16)
        self.save(tx, opened._replace(salt=salt))
        sealed = self._seal(id_, salt, "marks", bytes(marks))
        tx.execute("UPDATE vault_record_bodies SET marks = ? WHERE id = ?", (sealed, id_))

    def _seal(self, id_: str, salt: str, part: str, data: bytes) -> str:
        return self._keys.seal_record(salt, f"{self._caller} {id_} {part}", data)

    def _unseal(self, id_: str, salt: str, part: str, sealed: str) -> bytes:
        return self._keys.unseal_record(salt, f"{self._caller} {id_} {part}", sealed)


def due(tx: Transaction) -> list[tuple[str, bool]]:
    """Each record that holds an expired value, and whether it holds nothing else."""
    now = TIMES.now_for_reading(tx)
    rows = tx.execute("SELECT id, expires FROM vault_records WHERE due <= ?", (now,))
    return [(id_, expires <= now) for id_, expires in rows]


def erase_expired(tx: Transaction, id_: str, keys: VaultKeys | None) -> None:
    """Erase what has expired in one record. If that is all of it, no keys are needed."""
    now = TIMES.now_for_writing(tx)
    query = "SELECT caller, expires FROM vault_records WHERE id = ? AND due <= ?"
    for caller, expires in tx.execute(query, (id_, now)):
        if expires <= now:
            tx.execute("DELETE FROM vault_records WHERE id = ?", (id_,))
            tx.execute("DELETE FROM vault_record_bodies WHERE id = ?", (id_,))
        elif keys is not None:
            Records(keys, caller).erase_expired(tx, id_, now)
        ask_for_scrub(tx)
