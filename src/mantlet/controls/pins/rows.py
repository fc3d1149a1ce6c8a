"""The pins in the store. Every function here runs inside a transaction."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from mantlet.controls.pins.entry import Kind, PinEntry, text_of
from mantlet.model import Finding, Json
from mantlet.protocol import strict
from mantlet.store import Transaction

FIRST_USE, FILE, PERSON = "first use", "file", "person"
"""Why a definition is trusted."""
OPTIONAL = "optional"
"""In place of those, once a person has accepted that it is gone. It may return as it was."""
GONE = "{}"
"""What is offered in place of a definition that its server no longer lists."""

_WHERE = "WHERE scope = ? AND server = ? AND kind = ?"


class PinGroup(NamedTuple):
    """One server's definitions of one kind."""

    scope: str
    server: str
    kind: Kind


class PinRow(Struct, frozen=True):
    """One definition as it is stored: what is pinned, and what is withheld."""

    pinned: str | None = None
    source: str = ""
    seeded: str = ""
    offered: str | None = None
    findings: str = "[]"

    def entry(self, group: PinGroup, name: str) -> PinEntry:
        findings = msgspec.json.decode(self.findings, type=tuple[Finding, ...])
        return PinEntry(*group, name, parsed(self.pinned), parsed(self.offered), findings)


def parsed(text: str | None) -> Json | None:
    return None if text is None else strict.loads(text.encode())


def pinning(definition: Json, source: str, seeded: str = "") -> PinRow:
    return PinRow(text_of(definition), source, seeded)


def groups(tx: Transaction) -> list[PinGroup]:
    found = tx.execute("SELECT DISTINCT scope, server, kind FROM pins ORDER BY scope, server, kind")
    return [PinGroup(*row) for row in found]


def read(tx: Transaction, group: PinGroup) -> dict[str, PinRow]:
    columns = "name, pinned, source, seeded, offered, findings"
    found = tx.execute(f"SELECT {columns} FROM pins {_WHERE} ORDER BY name", group)  # noqa: S608
    return {name: PinRow(*rest) for name, *rest in found}


def write(tx: Transaction, group: PinGroup, name: str, row: PinRow) -> None:
    tx.execute(f"DELETE FROM pins {_WHERE} AND name = ?", (*group, name))  # noqa: S608
    if row.pinned is not None or row.offered is not None:
        values = (*group, name, *msgspec.structs.astuple(row))
        tx.execute("INSERT INTO pins VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", values)


def names_elsewhere(tx: Transaction, group: PinGroup) -> list[tuple[str, str]]:
    """The servers and names of what other servers in the scope have pinned."""
    return tx.execute(
        "SELECT server, name FROM pins "
        "WHERE scope = ? AND server <> ? AND kind = ? AND pinned IS NOT NULL",
        group,
    )


def has_baseline(tx: Transaction, group: PinGroup) -> bool:
    return bool(tx.execute(f"SELECT 1 FROM pin_baselines {_WHERE}", group))  # noqa: S608


def end_first_use(tx: Transaction, group: PinGroup) -> None:
    tx.execute("INSERT INTO pin_baselines VALUES (?, ?, ?) ON CONFLICT DO NOTHING", group)


def revision(tx: Transaction, scope: str) -> int:
    found = tx.execute("SELECT revision FROM pin_revisions WHERE scope = ?", (scope,))
    return int(found[0][0]) if found else 0


WITHHELD = " (withheld)"
"""After a scope, it names a second revision, which rises when something is newly withheld."""


def revise(tx: Transaction, scope: str) -> None:
    tx.execute(
        "INSERT INTO pin_revisions VALUES (?, 1) "
        "ON CONFLICT (scope) DO UPDATE SET revision = pin_revisions.revision + 1",
        (scope,),
    )
