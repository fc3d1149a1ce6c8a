"""Carries a wrapped server's pins from one version of its package to the next.

A wrapped command is its own scope, so a new version would get a new first use. Here it starts
with a copy of the earlier version's pins, whose command then differs and waits for a person.
Each version keeps its scope, so two clients can run two versions.
"""

from collections.abc import Iterator
from typing import NamedTuple, get_args

from mantlet.config.profiles.packages import Package, numbers_of, package_in
from mantlet.controls.pins import rows
from mantlet.controls.pins.entry import Kind
from mantlet.controls.pins.rows import PinGroup, PinRow
from mantlet.model import Json
from mantlet.store import Transaction


class _Launch(NamedTuple):
    package: Package | None
    unversioned: tuple[str, ...]


def versions(pinned: Json | None, offered: Json | None) -> tuple[Package, Package] | None:
    """The old and the new, if the two commands ask for different versions of one package."""
    old, new = _read(pinned).package, _read(offered).package
    if old and new and _is_same_package(old, new):
        return (old, new) if (old.version or old.wanted) != (new.version or new.wanted) else None
    return None


def carry_over(tx: Transaction, command: PinGroup, launch: Json) -> bool:
    """Give a new scope its earlier pins. Return whether its version is yet to be accepted."""
    if not rows.has_baseline(tx, command) and (earlier := _earlier(tx, command, launch)):
        source, launched = earlier
        for kind in get_args(Kind):
            _copy(tx, source._replace(kind=kind), command._replace(kind=kind))
        if not _needs_review(launched, launch):
            rows.write(tx, command, "", rows.pinning(launch, rows.FIRST_USE))
    return bool(versions(rows.parsed(rows.read(tx, command).get("", PinRow()).pinned), launch))


def _earlier(tx: Transaction, command: PinGroup, launch: Json) -> tuple[PinGroup, Json] | None:
    """This server's latest version, with the same arguments if it has had them."""
    ours = _read(launch)
    if ours.package is None:
        return None
    known = [
        (group, launched)
        for group, launched in _accepted(tx, command.server)
        if _is_same_package(_read(launched).package, ours.package)
    ]
    found = [pair for pair in known if _read(pair[1]).unversioned == ours.unversioned]
    # Other arguments may mean other tools, so with a version that is known they are a first use.
    if not found and all(versions(launched, launch) for _, launched in known):
        found = [pair for pair in known if _needs_review(pair[1], launch)]
    return max(found, key=lambda pair: numbers_of(_version(pair[1])), default=None)


def _needs_review(pinned: Json, offered: Json) -> bool:
    """To name one version of those that the command already allowed is no upgrade."""
    if (change := versions(pinned, offered)) is None:
        return False
    old, new = change
    return new.version is None or old.allows(new.version) is False


def _accepted(tx: Transaction, server: str) -> Iterator[tuple[PinGroup, Json]]:
    """Its wrapped commands that wait for nobody. A config's command has a digest too."""
    for group in rows.groups(tx):
        if (group.server, group.kind) == (server, "command"):
            row = rows.read(tx, group)[""]
            if row.offered is None and list(launch := rows.parsed(row.pinned) or {}) == ["command"]:
                yield group, launch


def _copy(tx: Transaction, source: PinGroup, target: PinGroup) -> None:
    if rows.has_baseline(tx, source):
        for name, row in rows.read(tx, source).items():
            rows.write(tx, target, name, PinRow(row.pinned, row.source, row.seeded))
        rows.end_first_use(tx, target)


def _read(launch: Json | None) -> _Launch:
    command = tuple((launch or {}).get("command", ()))
    package = package_in(command)
    return _Launch(package, package.command_with(command) if package else command)


def _version(launch: Json) -> str:
    package = _read(launch).package
    return (package and package.version) or ""


def _is_same_package(one: Package | None, other: Package) -> bool:
    return one is not None and (one.ecosystem, one.name) == (other.ecosystem, other.name)
