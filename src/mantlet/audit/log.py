"""Appends records to the chain."""

import hmac
import json
import math
import time
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any, Self

import msgspec

from mantlet.audit.record import ENVELOPE, START, VERSION, Head, seal
from mantlet.model import Json
from mantlet.protocol.strict import canonical
from mantlet.store import Store, StoreError, Transaction
from mantlet.store.contract import check_reached

_HEAD = "SELECT seq, hash FROM audit WHERE chain = ? ORDER BY seq DESC LIMIT 1"
_APPEND = "INSERT INTO audit (chain, seq, hash, record) VALUES (?, ?, ?, ?)"
_EXACT = 2**53  # from here on, a parser that reads numbers as doubles may round
_DEPTH = 32  # well within what JSON parsers accept, ours included


class AuditLog:
    """The writer of this process's chain."""

    def __init__(self, store: Store, key: bytes) -> None:
        self._store = store
        self._keyed = hmac.new(key, digestmod="sha256")
        self.on_append: Callable[[int], None] | None = None
        """Is told each record's `seq`, inside a transaction that may yet fail."""

    @classmethod
    async def open(cls, store: Store) -> Self:
        return cls(store, await store.secret("audit.digest"))

    async def append(self, event: str, fields: Json) -> None:
        """Commit one record, or raise `StoreError`."""
        fields = _fields(fields)  # before the lock is taken
        await self._store.write(lambda tx: self.append_portable(tx, event, fields))

    def append_in(self, tx: Transaction, event: str, fields: Json) -> None:
        """Add one record to a write transaction, to stand or fall with the rest of it."""
        self.append_portable(tx, event, _fields(fields))

    def append_portable(self, tx: Transaction, event: str, fields: Json) -> None:
        """`append_in`, for fields whose numbers and nesting `portable` would leave as they are."""
        try:
            record, _ = append_record(tx, self._store.replica, event, fields)
        except UnicodeEncodeError:
            record, _ = append_record(tx, self._store.replica, event, _fields(fields))
        if notice := self.on_append:
            notice(record["seq"])

    def digest(self, value: Any) -> str:
        """Equal for equal JSON values. It is keyed, so an export does not let one test guesses."""
        try:
            data = canonical(value)
        except UnicodeEncodeError:
            # Lone surrogates have no UTF-8. No JSON text starts with NUL and no JSON value holds
            # NaN, so different values still give different bytes.
            text = json.dumps(value, sort_keys=True, default=lambda number: [math.nan, str(number)])
            data = b"\0" + text.encode()
        keyed = self._keyed.copy()  # several times quicker than setting the key up again
        keyed.update(data)
        return keyed.hexdigest()


def head_of(tx: Transaction, chain: str) -> Head:
    rows = tx.execute(_HEAD, (chain,))
    seq, digest = rows[0] if rows else (0, START)
    if type(seq) is not int or type(digest) is not str:
        raise StoreError("the audit log is damaged. Keep it as evidence, and use a new state.")
    return Head(seq, digest)


def append_record(
    tx: Transaction,
    chain: str,
    event: str,
    fields: Json,
    sign: Callable[[Json], Json] | None = None,
) -> tuple[Json, bytes]:
    """Store the next record of `chain`. Returns it without its hash, and its line."""
    key = "audit", chain
    last, prev = tx.memory.get(key) or head_of(tx, chain)
    if last < tx.reached.get(chain, 0):
        check_reached(tx)
    seq = last + 1
    record = {
        **fields,
        "v": VERSION,
        "chain": chain,
        "seq": seq,
        "time": _now(),
        "event": event,
        "prev": prev,
    }
    if sign is not None:
        record = sign(record)
    digest, line = seal(record)
    tx.execute(_APPEND, (chain, seq, digest, line.decode()))
    tx.memory[key] = seq, digest
    tx.reached[chain] = seq
    return record, line


def _now() -> str:
    microseconds = time.time_ns() // 1000
    return _template(microseconds // 1_000_000) % (microseconds % 1_000_000)


@lru_cache(1)
def _template(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.%%06dZ", time.gmtime(seconds))


def _fields(fields: Json) -> Json:
    if not ENVELOPE.isdisjoint(fields):
        raise ValueError(f"the log sets {sorted(ENVELOPE.intersection(fields))} itself")
    converted: Json = portable(fields, _DEPTH)
    return converted


def portable(value: Any, room: int = _DEPTH - 1) -> Any:
    """Turn into text whatever a JSON library might refuse, or write back differently."""
    kind = type(value)
    if kind is str:
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if kind is dict or kind is list or kind is tuple:
        if not room:
            return json.dumps(value, default=str)
        if kind is not dict:
            return [portable(item, room - 1) for item in value]
        return {portable(str(key), 0): portable(item, room - 1) for key, item in value.items()}
    if value is None or kind is bool or (kind is int and -_EXACT < value < _EXACT):
        return value
    if isinstance(value, int | float | Decimal):
        return str(value)
    return portable(msgspec.to_builtins(value), room)
