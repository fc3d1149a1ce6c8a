"""Writes a package's version into a wrapped entry, and takes it out again.

The record has the word apart from the entry's layout, so it comes back after other edits too. A
version that somebody has changed since is theirs, and stays.
"""

from mantlet.admin.clients import versions
from mantlet.admin.clients.editing import Fragment
from mantlet.admin.clients.entries import ClientEntry
from mantlet.admin.clients.record import UndoRecord
from mantlet.admin.clients.sandboxing import known_place
from mantlet.admin.clients.wrapping import last_places
from mantlet.config.profiles.packages import package_in
from mantlet.controls.pins.launch import rendered

_PACKAGE = "package"


def wanted(entry: ClientEntry) -> tuple[str, ...]:
    """The server's command with the version in use. Raises `versions.NotPinned`."""
    command = entry.server_command
    package = package_in(command)
    if package and rendered(command[: package.position + 1])[-1] != command[package.position]:
        # It must reach neither the screen nor a registry.
        raise versions.NotPinned("what stands in its package's place may be a secret")
    return versions.pinned(command, env=entry.env, cwd=known_place(entry, "."))


def pin(text: Fragment, entry: ClientEntry, command: tuple[str, ...], layouts: UndoRecord) -> None:
    """`text` is wrapped already, and `command` is what `wanted` gave."""
    places = last_places(text, entry, len(command))
    for place, old, new in zip(places, entry.server_command, command, strict=True):
        if old != new:
            layouts.remember((*entry.path, _PACKAGE), text.string(new), text.get(place))
            text.set(place, text.string(new))


def unpin(text: Fragment, entry: ClientEntry, layouts: UndoRecord) -> None:
    """`text` is still wrapped."""
    if package := package_in(entry.server_command):
        place = last_places(text, entry, len(entry.server_command))[package.position]
        text.set(place, layouts.restore((*entry.path, _PACKAGE), text.get(place)))
    layouts.forget(*entry.path, _PACKAGE)
