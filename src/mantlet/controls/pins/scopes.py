"""Which pins are a config's, when a link leads to it and may lead elsewhere tomorrow.

A scope is the real path at which a config was first seen. The state remembers which scope each
name led to. A later version behind that name shares the scope. Any other file behind it starts
with a copy, so that it gets no new first use and yet two configs never share their pins.
Every function here runs inside a transaction.
"""

import os
from collections.abc import Mapping

from mantlet.controls.pins import rows
from mantlet.controls.pins.entry import text_of
from mantlet.controls.pins.place import Place, is_version_of, version_order
from mantlet.controls.pins.rows import PinGroup
from mantlet.model import Json
from mantlet.store import Transaction

_NAME = "name 1"
"""The kind of those rows of `pin_baselines` whose `server` is a name that led to their scope."""


def find(tx: Transaction, place: Place) -> str:
    """The scope that holds the pins of this place now. It writes nothing."""
    scope, earlier = _lineage(tx, place)
    return earlier[0] if earlier and scope not in _scopes(tx) else scope


def claim(tx: Transaction, place: Place, launches: Mapping[str, Json]) -> str:
    """The scope for a gateway to use, once it holds the pins that the place inherits."""
    scope, earlier = _lineage(tx, place)
    groups = [group for source in earlier for group in _groups(tx, source)]
    if place.names and not groups and scope not in _scopes(tx):
        groups = _unclaimed(tx, launches)
    for group in groups:
        _inherit(tx, group, group._replace(scope=scope))
    for name in (*place.names, place.real):
        tx.execute("DELETE FROM pin_baselines WHERE server = ? AND kind = ?", (name, _NAME))
        tx.execute("INSERT INTO pin_baselines VALUES (?, ?, ?)", (scope, name, _NAME))
    return scope


def _lineage(tx: Transaction, place: Place) -> tuple[str, list[str]]:
    """The scope of a place, and those that it has yet to inherit from, the latest first."""
    real, used = place.real, _scopes(tx)
    query = "SELECT server, scope FROM pin_baselines WHERE kind = ? ORDER BY server"
    led_to: dict[str, str] = dict(tx.execute(query, (_NAME,)))
    names = [*place.names, *(name for name in led_to if name != real == os.path.realpath(name))]
    before = [led_to.get(name, name) for name in names if name in led_to or name in used]
    for scope in before:
        if is_version_of(scope, real, names):
            return scope, []
    if real in led_to:
        return led_to[real], []
    if before:
        return real, [] if real in used else before[:1]
    # Earlier versions of Mantlet remembered no names, and left a scope for each folder.
    found = [
        other for other in used - {real, *led_to.values()} if is_version_of(other, real, names)
    ]
    found.sort(key=version_order, reverse=True)
    if real in used:
        return real, [other for other in found if not os.path.exists(other)]
    if found and not os.path.exists(found[0]):
        return found[0], found[1:]
    return real, found


def _unclaimed(tx: Transaction, launches: Mapping[str, Json]) -> list[PinGroup]:
    """What an earlier version pinned for these very servers, in scopes that no name has led to.

    If a link moves together with the upgrade, nothing else says where it led before.
    """
    claimed = tx.execute("SELECT scope FROM pin_baselines WHERE kind = ?", (_NAME,))
    scopes = _scopes(tx) - {scope for (scope,) in claimed}
    return [
        group
        for scope in sorted(scopes, key=version_order, reverse=True)
        for group in _groups(tx, scope)
        if (command := rows.read(tx, group._replace(kind="command")).get(""))
        and command.pinned == text_of(launches.get(group.server, {}))
    ]


def _inherit(tx: Transaction, source: PinGroup, target: PinGroup) -> None:
    """Take what `target` has not seen, and withhold again what only a new first use let through."""
    is_unseen, known = not rows.has_baseline(tx, target), rows.read(tx, target)
    for name, row in rows.read(tx, source).items():
        own = known.get(name, rows.Row())
        if is_unseen or (own.source == rows.FIRST_USE and own.pinned == row.offered):
            rows.write(tx, target, name, row)
    rows.end_first_use(tx, target)


def _groups(tx: Transaction, scope: str) -> list[PinGroup]:
    query = "SELECT scope, server, kind FROM pin_baselines WHERE scope = ? AND kind <> ?"
    return [PinGroup(*row) for row in tx.execute(query, (scope, _NAME))]


def _scopes(tx: Transaction) -> set[str]:
    query = "SELECT DISTINCT scope FROM pin_baselines WHERE kind <> ?"
    return {scope for (scope,) in tx.execute(query, (_NAME,))}
