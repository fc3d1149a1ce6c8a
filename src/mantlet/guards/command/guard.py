"""The command guard: the hooks' rules, for a command that is sent to a server."""

import glob
import os
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from mantlet.guards.command import commands, losses
from mantlet.guards.command.files import Files
from mantlet.guards.command.hosts import Hosts
from mantlet.guards.command.places import Places
from mantlet.guards.command.typed import MAX_PIECES, absolute, pieces_of, read_typed
from mantlet.guards.contract import ServerScope, exact_paths, lifted, listed, settle
from mantlet.guards.shell.reader import Reading, read
from mantlet.guards.shell.rules import MAX_TEXT, refusal
from mantlet.guards.shell.settings import more_words
from mantlet.model import Held, Json, Refused, Resource

if TYPE_CHECKING:
    from mantlet.guards.command.settings import CommandArgument

LIFTABLE = frozenset(
    {"path.credential", "agent.destructive", "agent.runs_later", "agent.too_many_files"}
)
_NEVER_RELAXED = ("path.protected", "path.client_settings")


class CommandGuard:
    """Judges the commands of one argument. Roots say where the project is, and confine nothing."""

    def __init__(self, scope: ServerScope, settings: "CommandArgument") -> None:
        self._scope, self._settings = scope, settings
        self._lifted = lifted(settings.lift, LIFTABLE)
        self._places = Places(scope.protected, map(glob.escape, exact_paths(settings.allow_paths)))

    def check(self, command: object, beside: Json) -> list[Resource]:
        """Return what the command touches and note why it is held, or raise `Refused`."""
        resources, objections = self._survey(command, beside)
        if command in self._settings.approved and not more_words(beside):
            objections = commands.once_approved(objections)
        settle(found for found in objections if found.rule not in self._lifted)
        return resources

    def look_again(self, command: object, beside: Json) -> None:
        """Apply only the rules by which Mantlet stays in place."""
        try:
            objections = self._survey(command, beside)[1]
        except Refused as unread:
            raise Refused("path.protected", unread.message) from None
        for found in objections:
            if found.rule == "agent.own_command":
                raise Refused("path.protected", found.message)
        settle(found for found in objections if found.rule in _NEVER_RELAXED)

    def _survey(self, command: object, beside: Json) -> tuple[list[Resource], list[Refused]]:
        texts, places = _texts(command, beside), self._places
        cwd = _folder(self._scope, self._settings, beside)
        reading, objections = _read(texts, cwd, or_text=self._settings.or_text)
        projects = places.projects(self._scope.roots, self._scope.cwd or os.getcwd())
        if not (projects or self._scope.roots):  # a desktop client starts it in `/` or the home
            projects = places.repositories(_folders_in(reading))
        files, hosts = Files(places, projects, reading, is_command=True), Hosts(reading)
        objections += commands.objections(reading, texts)
        objections += (*files.objections, *hosts.objections, *losses.objections(reading))
        programs = [
            Resource("program", run.program, "run") for run in reading.commands if run.program
        ]
        return list(dict.fromkeys([*programs, *files.resources, *hosts.resources])), objections


def labels(
    scope: ServerScope, settings: "CommandArgument", command: object, beside: Json
) -> frozenset[str]:
    """Those that a command earns by connecting out."""
    reading, _ = _read(_texts(command, beside), _folder(scope, settings, beside), or_text=True)
    return frozenset(Hosts(reading).labels)


def _texts(command: Any, beside: Json) -> list[str]:
    """Each way in which a server may run the value."""
    first, more = listed(command), more_words(beside)
    words = [*first, *more]
    if not all(type(word) is str for word in words):
        raise Refused("shell.invalid", "a command must be text, or a list of texts.")
    if sum(map(len, words)) + len(words) > MAX_TEXT:
        raise refusal("shell.too_large", f"{MAX_TEXT} characters")
    if len(words) == 1:
        return words
    if type(command) is not list:
        return [f"{command} {shlex.join(more)}", " ".join(words)]
    return [shlex.join(words), " ".join(words), "\n".join(words)]


def _folders_in(reading: Reading) -> set[str]:
    """Where its commands run, and where the files that they change are."""
    effects = (effect for run in reading.commands for effect in run.effects)
    changed = (effect.target for effect in effects if effect.action in ("write", "delete"))
    return {path for path in (*(run.cwd for run in reading.commands), *changed) if path}


def _folder(scope: ServerScope, settings: "CommandArgument", beside: Json) -> str:
    start, given = os.path.abspath(scope.cwd or "."), beside.get(settings.cwd_argument)
    return absolute(given, start, os.path.expanduser("~")) if type(given) is str else start


def _read(texts: list[str], cwd: str, *, or_text: bool) -> tuple[Reading, list[Refused]]:
    """What is not shell is read as far as it can be. Only the first text is sure to be meant."""
    home = os.path.realpath(os.path.expanduser("~"))
    doubts: list[Refused] = []

    def readings() -> Iterator[Reading]:
        for text in texts:
            try:
                yield read(text, cwd, home)
            except Refused as unread:
                if unread.rule == "shell.too_large" or (text is texts[0] and not or_text):
                    doubts.append(Held("agent.unreadable", f"it cannot be read: {unread}"))
                yield from _in_pieces(text, cwd, home)

    return Reading(tuple(run for part in readings() for run in part.commands)), doubts


def _in_pieces(text: str, cwd: str, home: str) -> Iterator[Reading]:
    """The reader's own limits hold for each line, so they do not bound the whole."""
    too_large = refusal("shell.too_large", f"{MAX_PIECES} lines, commands or paths")
    if max(map(len, pieces_of(text))) > MAX_PIECES:
        raise too_large
    count = 0
    for part in read_typed(text, cwd, home):
        count += sum(len(run.effects) or bool(run.program) for run in part.commands)
        if count > MAX_PIECES:
            raise too_large
        yield part
