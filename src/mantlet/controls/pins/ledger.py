"""Reads the pins, and changes them on the word of a person or of a team's file."""

from collections.abc import Sequence

from msgspec.structs import replace

from mantlet.audit import AuditLog
from mantlet.controls.pins import rows, scopes
from mantlet.controls.pins.entry import Kind, PinEntry, digest_of
from mantlet.controls.pins.rows import PinGroup, PinRow
from mantlet.controls.pins.scopes import ConfigPlace
from mantlet.model import Json, SetupError
from mantlet.store import Store, Transaction

_SHARED: tuple[Kind, ...] = ("instructions", "tool", "prompt")
"""What a team's file decides. A launch command differs from one machine to the next."""
_NAME_LENGTH = 128


class PinLedger:
    """Lists what is pinned or withheld, and accepts changes."""

    def __init__(self, store: Store, audit: AuditLog) -> None:
        self._store = store
        self._audit = audit

    async def entries(self, of: ConfigPlace | str | None) -> list[PinEntry]:
        """Of one config's place, of one scope, or of all."""

        def read(tx: Transaction) -> list[tuple[PinGroup, dict[str, PinRow]]]:
            scope = scopes.find(tx, of) if isinstance(of, ConfigPlace) else of
            return [
                (group, rows.read(tx, group))
                for group in rows.groups(tx)
                if scope in (None, group.scope)
            ]

        found = await self._store.read(read)
        return [row.entry(group, name) for group, named in found for name, row in named.items()]

    async def accept(self, *entries: PinEntry, by: str) -> None:
        """Pin what they offer, all or none. Raises `SetupError` if a server has moved on since."""

        def accept(tx: Transaction) -> None:
            for entry in entries:
                self._accept_in(tx, entry, by)

        await self._store.write(accept)

    def _accept_in(self, tx: Transaction, entry: PinEntry, by: str) -> None:
        group = PinGroup(entry.scope, entry.server, entry.kind)
        row = rows.read(tx, group).get(entry.name, PinRow())
        current = row.entry(group, entry.name)
        if current.digest != entry.digest:
            raise SetupError(
                f"{entry.server} has changed this {entry.kind} since it was shown, so it was "
                "not accepted. Look at the difference again."
            )
        if current.offered is not None:
            pinned = rows.pinning(current.offered, rows.PERSON, row.seeded)
            if current.status == "removed":
                pinned = PinRow(row.pinned, rows.OPTIONAL, row.seeded)
            rows.write(tx, group, entry.name, pinned)
            rows.revise(tx, entry.scope)
            self._audit.append_in(tx, "pin", {**about(current), "status": "accepted", "by": by})

    async def seed(self, scope: str, server: str, items: Sequence[tuple[Kind, str, Json]]) -> None:
        """Take `items` as accepted, in place of whatever first use would trust or has trusted.

        What a person has accepted here stands until the file changes that very definition.
        """

        def seed(tx: Transaction) -> None:
            changes = 0
            for kind in _SHARED:
                group = PinGroup(scope, server, kind)
                given = {name: definition for of, name, definition in items if of == kind}
                for name, row in _seeded(rows.read(tx, group), given).items():
                    rows.write(tx, group, name, row)
                    changes += 1
                rows.end_first_use(tx, group)
            if changes:
                rows.revise(tx, scope)
                fields = {"status": "seeded", "scope": scope, "server": server, "changes": changes}
                self._audit.append_in(tx, "pin", fields)

        await self._store.write(seed)


def about(entry: PinEntry) -> Json:
    """What the audit log says of an entry: never a definition's text."""
    return {
        "status": entry.status,
        "scope": entry.scope,
        "server": entry.server,
        "kind": entry.kind,
        "name": entry.name[:_NAME_LENGTH],
        "digest": entry.digest,
        "rules": sorted({finding.rule for finding in entry.findings}),
    }


def _seeded(known: dict[str, PinRow], given: dict[str, Json]) -> dict[str, PinRow]:
    changes = {
        name: replace(row, pinned=None, source="", seeded="")
        for name, row in known.items()
        if name not in given and (row.seeded or row.source == rows.FIRST_USE)
    }
    for name, definition in given.items():
        if known.get(name, PinRow()).seeded != (digest := digest_of(definition)):
            changes[name] = rows.pinning(definition, rows.FILE, digest)
    return changes
