"""Which pins are a config's, when a link leads to it and may lead elsewhere tomorrow.

A scope is the real path at which a config was first seen. The state remembers which scope each
name led to. A later version behind that name shares the scope. Any other file behind it starts
with a copy, so that it gets no new first use and yet two configs never share their pins.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mantlet.config import Config
from mantlet.controls.pins import rows
from mantlet.controls.pins.entry import text_of
from mantlet.controls.pins.launch import scope_of
from mantlet.controls.pins.rows import PinGroup
from mantlet.model import Json
from mantlet.store import Transaction

_NAME = "name 1"
"""The kind of those rows of `pin_baselines` whose `server` is a name that led to their scope."""


# A number or a commit's hash that stands by itself in a name: `7`, `app-v1.2`, `..2026_01_31`.
_VERSION = re.compile(r"(?<![^\W_])(?:v?\d+(?:\.\d+)*(?:T\d+Z?)?|[\da-f]{7,})(?![^\W_])")


class ConfigPlace(NamedTuple):
    """Where a config or a wrapped command is, and the links through which it was reached."""

    real: str
    """The config's real path, or the wrapped command or URL."""
    names: tuple[str, ...] = ()
    """Its other spellings, through links. They outlast a move to another folder."""


def place_of(config: Config) -> ConfigPlace:
    real = scope_of(config)
    given = config.file or real
    names = [given]
    for link in _links_to_working_folder():
        folder = re.escape(os.path.realpath(link))
        names.append(link.join(re.split(rf"(?<![^\s']){folder}(?![^\s'/\\])", given)))
    return ConfigPlace(real, tuple(name for name in dict.fromkeys(names) if name != real))


def is_version_of(other: str, real: str, names: Sequence[str]) -> bool:
    """Whether the two differ only in the versions of folders that a link among `names` hides."""
    ours, theirs = real.split(os.sep), other.split(os.sep)
    if len(ours) != len(theirs) or ours[-1] != theirs[-1]:
        return False
    return all(
        one == another
        or (
            any(one not in name.split(os.sep) for name in names)
            and (parent == "releases" or _VERSION.sub("0", one) == _VERSION.sub("0", another))
        )
        for parent, one, another in zip(("", *ours), ours, theirs, strict=False)
    )


def version_order(scope: str) -> str:
    """A key by which `releases/10` sorts after `releases/9`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), scope)


def _links_to_working_folder() -> Iterator[str]:
    """To it or a folder above it. The system remembers none, so a shell's `PWD` is asked first."""
    here, entered = Path.cwd(), Path(os.environ.get("PWD", ""))
    if entered.is_absolute() and os.path.realpath(entered) == str(here):
        yield from (str(path) for path in (entered, *entered.parents) if os.path.islink(path))
    # A service manager sets no `PWD`, but `current` stands beside a release or beside `releases`.
    for folder in (here, *here.parents):
        if _VERSION.search(folder.name) or folder.parent.name == "releases":
            for near in folder.parents[:2]:
                with contextlib.suppress(OSError), os.scandir(near) as entries:
                    links = sorted(entry.path for entry in entries if entry.is_symlink())
                    yield from (link for link in links if os.path.realpath(link) == str(folder))


def find(tx: Transaction, place: ConfigPlace) -> str:
    """The scope that holds the pins of this place now. It writes nothing."""
    scope, earlier = _lineage(tx, place)
    return earlier[0] if earlier and scope not in _scopes(tx) else scope


def claim(tx: Transaction, place: ConfigPlace, launches: Mapping[str, Json]) -> str:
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


def _lineage(tx: Transaction, place: ConfigPlace) -> tuple[str, list[str]]:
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
        own = known.get(name, rows.PinRow())
        if is_unseen or (own.source == rows.FIRST_USE and own.pinned == row.offered):
            rows.write(tx, target, name, row)
    rows.end_first_use(tx, target)


def _groups(tx: Transaction, scope: str) -> list[PinGroup]:
    query = "SELECT scope, server, kind FROM pin_baselines WHERE scope = ? AND kind <> ?"
    return [PinGroup(*row) for row in tx.execute(query, (scope, _NAME))]


def _scopes(tx: Transaction) -> set[str]:
    query = "SELECT DISTINCT scope FROM pin_baselines WHERE kind <> ?"
    return {scope for (scope,) in tx.execute(query, (_NAME,))}
