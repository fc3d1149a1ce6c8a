"""One caller's values, or a share of them, as plain data. No I/O."""

from collections.abc import Collection, Mapping

from msgspec import Struct

from mantlet.dlp.tokens import Value, mint
from mantlet.dlp.vault.contract import VaultEntry, full
from mantlet.system.clock import Clock


class LedgerRow(Struct, array_like=True):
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

    def __bool__(self) -> bool:
        return bool(self.records or self.notes)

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
        notes: Mapping[Value, str | None],
        server: str,
        source: str,
        *,
        now: int,
        ttl: int,
        limit: int,
    ) -> dict[Value, str]:
        """`notes` has each value, with the note that would mark it as the caller's own."""
        live, new = {}, []
        for value, note in notes.items():
            own = note is not None and self.notes.get(note, 0) > now
            token = self._tokens.get(value)
            if token is None or self.records[token].expires <= now:
                if not own:
                    new.append(value)
            elif not own or self.records[token].source == source:
                live[value] = token
        if len(self.records) + len(new) > limit:
            self.drop_expired(now)
            if len(self.records) + len(new) > limit:
                raise full()

        servers = frozenset({server})
        for token in live.values():
            self.records[token].servers |= servers
            self.records[token].expires = now + ttl
        for value in new:
            self.records.pop(self._tokens.get(value, ""), None)
            live[value] = self._tokens[value] = token = mint(value.kind)
            self.records[token] = LedgerRow(value, source, servers, now + ttl)
        return live

    def note(self, notes: set[str], *, now: int, ttl: int, limit: int) -> None:
        def fits() -> bool:
            return len(self.notes) + sum(note not in self.notes for note in notes) <= limit

        if not fits():
            self.drop_expired(now)
            if not fits():
                raise full()
        self.notes |= dict.fromkeys(notes, now + ttl)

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
