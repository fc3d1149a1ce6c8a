"""Compares what a server offers with its pins, and records the difference."""

import asyncio
from collections.abc import Callable, Collection
from functools import cached_property, partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mantlet.audit import AuditLog
from mantlet.controls.pins import rows
from mantlet.controls.pins.entry import NAMED, PinEntry, matches, text_of
from mantlet.controls.pins.ledger import about
from mantlet.controls.pins.rows import PinGroup, PinRow
from mantlet.model import Finding, Json
from mantlet.scan import scan_definition, skeleton
from mantlet.store import Store, Transaction

SHADOWING = "pin.shadowing"

OnWithheld = Callable[[list[PinEntry]], None]
"""Is told what a review withholds, each time that it withholds anything."""


class ServerOffer(Struct, frozen=True):
    """The definitions of one kind that a server lists now."""

    group: PinGroup
    definitions: dict[str, Json]
    whole: bool
    """Whether the server has nothing else of this kind. Only such an offer ends first use."""
    notes_removals: bool = False
    """Whether a pinned definition that a whole offer lacks is put up for review."""


class _Known(Struct, frozen=True):
    rows: dict[str, PinRow]
    has_baseline: bool
    elsewhere: list[tuple[str, str]]


class Neighbours:
    """Finds a name that passes for one of the other servers'. An equal name is legal."""

    def __init__(self, servers: Collection[str], pinned: Collection[tuple[str, str]]) -> None:
        self._prefixes = {skeleton(f"{server}__"): server for server in servers}
        self._pinned = [(server, name) for server, name in pinned if server in servers]
        self.names = {*servers, *(name for _, name in self._pinned)}

    def shadowed_by(self, name: str, *, is_pinned: bool) -> Finding | None:
        if not self._prefixes:
            return None
        looks = skeleton(name)
        for prefix, server in self._prefixes.items():
            if looks.startswith(prefix):
                return Finding(SHADOWING, f"its name passes for one of the server {server}.")
        for server, other in self._by_looks.get(looks, ()):
            if _imitates(name, other, is_pinned=is_pinned):
                return Finding(SHADOWING, f"its name looks like one of the server {server}.", other)
        return None

    @cached_property
    def _by_looks(self) -> dict[str, list[tuple[str, str]]]:
        found: dict[str, list[tuple[str, str]]] = {}
        for server, name in self._pinned:
            found.setdefault(skeleton(name), []).append((server, name))
        return found


def _imitates(name: str, other: str, *, is_pinned: bool) -> bool:
    """Of two look-alikes, the one outside ASCII is the imitation, or else the later one."""
    if name.isascii() != other.isascii():
        return other.isascii()
    return not is_pinned and _plain(name) != _plain(other)


def _plain(name: str) -> str:
    """Honest servers differ in these ways: `get-user` and `Get_User` are one name."""
    return name.lower().replace("-", "_")


class PinReviewer:
    """Trusts a first use, and withholds whatever differs afterwards."""

    def __init__(
        self,
        store: Store,
        audit: AuditLog,
        servers: Collection[str],
        tell: OnWithheld | None = None,
    ) -> None:
        self._tell = tell
        self._store = store
        self._audit = audit
        self._servers = frozenset(servers)

    async def withheld(self, offer: ServerOffer) -> dict[str, PinEntry]:
        """Those of the offered definitions that may not be used, by name."""
        group = offer.group
        # Scanning is too slow for a transaction. So the outcome is stored only if the group is
        # still as it was read, and of several processes on first use exactly one is trusted.
        while True:
            known = await self._store.read(partial(_read, group=group))
            changes = await asyncio.to_thread(self._changes, offer, known)
            settled = not changes and (known.has_baseline or not offer.whole)
            if settled or await self._store.write(partial(self._record, offer, known, changes)):
                break
        now = known.rows | changes
        found = {n: now[n].entry(group, n) for n in offer.definitions if now[n].offered is not None}
        if found and self._tell:
            self._tell(list(found.values()))
        return found

    def _changes(self, offer: ServerOffer, known: _Known) -> dict[str, PinRow]:
        neighbours = Neighbours(self._servers - {offer.group.server}, known.elsewhere)
        wanted = {n: _absent(row, offer) for n, row in known.rows.items()} if offer.whole else {}
        others = frozenset(neighbours.names - {offer.group.server, *offer.definitions, *known.rows})
        for name in offer.definitions:
            wanted[name] = _reviewed(offer, name, known, neighbours, others)
        return {name: row for name, row in wanted.items() if row != known.rows.get(name)}

    def _record(
        self, offer: ServerOffer, known: _Known, changes: dict[str, PinRow], tx: Transaction
    ) -> bool:
        group = offer.group
        if _read(tx, group) != known:
            return False
        for name, row in changes.items():
            rows.write(tx, group, name, row)
            if row.offered is not None:
                self._audit.append_in(tx, "pin", about(row.entry(group, name)))
                rows.revise(tx, group.scope + rows.WITHHELD)
        if offer.whole:
            rows.end_first_use(tx, group)
        return True


def _read(tx: Transaction, group: PinGroup) -> _Known:
    elsewhere = sorted(rows.names_elsewhere(tx, group)) if group.kind in NAMED else []
    return _Known(rows.read(tx, group), rows.has_baseline(tx, group), elsewhere)


def _reviewed(
    offer: ServerOffer, name: str, known: _Known, neighbours: Neighbours, others: frozenset[str]
) -> PinRow:
    definition, row = offer.definitions[name], known.rows.get(name, PinRow())
    text = text_of(definition)
    is_pinned = row.pinned == text or (
        (pinned := rows.parsed(row.pinned)) is not None and matches(pinned, definition)
    )
    if is_pinned and row.source != rows.FIRST_USE:
        return _settled(row)
    if not is_pinned and row.offered == text:
        return row
    findings: list[Finding] = []
    # First use vouches for no name, since the server that it imitates may be seen only later.
    if shadowing := neighbours.shadowed_by(name, is_pinned=row.pinned is not None):
        findings.append(shadowing)
    if not is_pinned and offer.group.kind != "command":
        findings += scan_definition(definition, others=others)
    if not findings and is_pinned:
        return _settled(row)
    if not findings and row.pinned is None and not known.has_baseline:
        return rows.pinning(definition, rows.FIRST_USE)
    return replace(row, offered=text, findings=msgspec.json.encode(findings).decode())


def _absent(row: PinRow, offer: ServerOffer) -> PinRow:
    is_missed = offer.notes_removals and row.pinned is not None and row.source != rows.OPTIONAL
    return replace(_settled(row), offered=rows.GONE if is_missed else None)


def _settled(row: PinRow) -> PinRow:
    return replace(row, offered=None, findings="[]")
