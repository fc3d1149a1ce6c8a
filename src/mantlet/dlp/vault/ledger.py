"""One caller's values, or a share of them, as plain data. No I/O."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Mapping

from msgspec import Struct

from mantlet.dlp.tokens import Value, spelled
from mantlet.dlp.vault.contract import EVERYTHING, VaultEntry, supplied, with_masks
from mantlet.system.clock import Clock

_MINTED_AT_ONCE = 2048


class LedgerRow(Struct, array_like=True, gc=False):
    """A value, where it came from, and when it expires."""

    value: Value
    source: str
    servers: frozenset[str]
    expires: int


class Ledger:
    """Each change is made whole or not at all."""

    def __init__(
        self,
        records: dict[str, LedgerRow] | None = None,
        notes: dict[str, int] | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.records = records or {}
        """By token."""
        self.notes = notes or {}
        """When each note of a supplied value expires."""
        self.clock = clock or Clock()
        self._tokens = {record.value: token for token, record in self.records.items()}

    def __len__(self) -> int:
        return len(self.records) + len(self.notes)

    def follow_clock(self) -> bool:
        """Call this before each use. Returns whether the clock has jumped."""
        if jump := self.clock.read():
            by = round(jump.permissions * 1000)
            for record in self.records.values():
                record.expires += by
            self.notes = {note: expires + by for note, expires in self.notes.items()}
        return jump is not None

    def tokenize(
        self,
        values: Collection[Value],
        notes: Mapping[Value, str],
        server: str,
        source: str,
        *,
        now: int,
        ttl: int,
        limit: int,
    ) -> dict[Value, str]:
        """`notes` has the note that would mark each value as the caller's own."""
        noted = (EVERYTHING, *notes.values()) if self.notes else ()
        own, suspect = supplied(notes, {n for n in noted if self.notes.get(n, 0) > now}, EVERYTHING)
        live, new = {}, []
        for value in values:
            token = self._tokens.get(value)
            if token is None or self.records[token].expires <= now:
                if value not in suspect:
                    new.append(value)
            elif value not in suspect or self.records[token].source == source:
                live[value] = token
        if len(self.records) + len(new) > limit:
            self.drop_expired(now)

        servers, by_kind = frozenset({server}), defaultdict(list)
        for token in live.values():
            if server not in (record := self.records[token]).servers:
                record.servers |= servers
            record.expires = now + ttl
        for value in new[: max(limit - len(self.records), 0)]:
            by_kind[value.kind].append(value)
        for kind, alike in by_kind.items():
            for start in range(0, len(alike), _MINTED_AT_ONCE):
                some = alike[start : start + _MINTED_AT_ONCE]
                minted = spelled(kind, secrets.token_bytes(16 * len(some)))
                for value, token in zip(some, minted, strict=True):
                    self.records.pop(self._tokens.get(value, ""), None)
                    live[value] = self._tokens[value] = token
                    self.records[token] = LedgerRow(value, source, servers, now + ttl)
        return with_masks(live, values, own)

    def note(self, notes: Collection[str], *, now: int, ttl: int, limit: int) -> None:
        def fits() -> bool:
            return len(self.notes) + sum(note not in self.notes for note in notes) <= limit

        if not fits():
            self.drop_expired(now)
        self.notes |= dict.fromkeys(notes if fits() else [EVERYTHING], now + ttl)

    def resolve(self, tokens: Collection[str], now: int) -> dict[str, VaultEntry]:
        return {
            token: VaultEntry(record.value, record.servers)
            for token in tokens
            if (record := self.records.get(token)) and record.expires > now
        }

    def drop_expired(self, now: int) -> bool:
        """Whether anything had expired."""
        tokens = [token for token, record in self.records.items() if record.expires <= now]
        notes = [note for note, expires in self.notes.items() if expires <= now]
        for token in tokens:
            del self._tokens[self.records.pop(token).value]
        for note in notes:
            del self.notes[note]
        return bool(tokens or notes)
