"""The path guard for a server that may go anywhere, or whose argument may be no path at all.

The value goes on as it was written. So each file that the server could take it for is judged, by
the rules that hooks have for an agent's own file tools.
"""

import os
import re
from collections.abc import Collection, Iterator
from itertools import product
from urllib.parse import unquote

from mantlet.guards import totals
from mantlet.guards.command.files import Files
from mantlet.guards.command.hosts import Hosts
from mantlet.guards.command.places import Places, resolved, shelters_credential
from mantlet.guards.contract import ServerScope, lifted, listed, settle
from mantlet.guards.path import rules
from mantlet.guards.path.guard import lies_in_missing_root
from mantlet.guards.path.protected import as_expanded
from mantlet.guards.path.resolve import ResolvedPath, contains
from mantlet.guards.path.rules import refusal
from mantlet.guards.shell.reader import Command, Effect, Reading
from mantlet.model import Held, Refused, Resource

LIFTABLE = rules.LIFTABLE | {"agent.runs_later", "agent.destructive"}
_ALLOWABLE = LIFTABLE | {"path.outside_root"}
_URL = re.compile(r"(?!file:)[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_WITHOUT_HOST = re.compile(r"(?!(?:file|ftp|https?|wss?):)[a-z][a-z0-9+.-]+:///(.+)", re.IGNORECASE)
"""As in `sqlite:///notes.db`. A browser finds a host after any number of slashes."""
_SEARCHES = "it may read the credentials below {name}. A narrower folder needs no approval."


class AnyPath:
    """Keeps a value away from credentials and Mantlet's own files, and inside any roots."""

    def __init__(
        self,
        scope: ServerScope,
        access: str,
        lift: tuple[str, ...] = (),
        allowed: Collection[str] = (),
    ) -> None:
        self._allowed = allowed
        self._access, self._writes = access, "write" in access
        self._lifted = lifted(lift, LIFTABLE)
        self._places = Places(scope.protected)
        self._roots = [os.path.realpath(root) for root in scope.roots]
        self._cwd = os.path.realpath(scope.cwd or ".")
        self._projects = self._places.projects(scope.roots, self._cwd)

    def check(self, text: object, folder: object = None) -> list[Resource]:
        """Return the files or the host that `text` may mean and note any hold, or raise `Refused`.

        `folder` is the call's own working folder, if it has one.
        """
        if type(text) in (int, bool) or text == "":
            return []
        if type(text) is not str or "\0" in text:
            raise refusal("path.invalid")
        objections: list[Refused] = []
        files: list[Resource] = []
        if local := _WITHOUT_HOST.match(text):
            text = local[1]
        elif _URL.match(text):
            hosts = Hosts(_reading(Effect("connect", text)))
            settle(hosts.objections)
            files += hosts.resources
            if ".." not in text:  # as a path, it could lead nowhere
                return files
        # Relative text is tried in every root, so only a full path can be said to mean this one.
        full = as_expanded(text)
        if os.path.isabs(full) and lies_in_missing_root(resolved(full).path, self._roots):
            objections.append(refusal("path.root_missing", full))
        for target in self._targets(text, folder):
            spared = _ALLOWABLE if target.path in self._allowed else ()
            objections += (found for found in self._objections(target) if found.rule not in spared)
            if self._is_local(target):
                files.append(Resource("file", target.path, "write" if self._writes else "read"))
        settle(found for found in objections if found.rule not in self._lifted)
        return list(dict.fromkeys(files))

    def _targets(self, text: str, folder: object) -> Iterator[ResolvedPath]:
        spellings = [text, as_expanded(text.strip().strip("\"'"))]
        spellings += [unquote(spellings[1]), *(reread(text) for reread in rules.REREADINGS)]
        within = as_expanded(folder) if type(folder) is str else ""
        if text.startswith(("~/", "file:/")):  # no server takes these for a relative path
            spellings = list(map(as_expanded, spellings))
        paths: dict[str, None] = {}
        for start, spelling in product([self._cwd, *self._roots], dict.fromkeys(spellings)):
            path = os.path.join(start, within, spelling)
            paths |= dict.fromkeys([path, os.path.normpath(path)])  # some remove `..` first
        with totals.counted_together():
            for path in paths:
                totals.count(path.count(os.sep))
                yield resolved(path)

    def _objections(self, target: ResolvedPath) -> Iterator[Refused]:
        path, places, moves = target.path, self._places, self._access == "write"
        is_outside = self._roots and not any(contains(root, path) for root in self._roots)
        if is_outside and self._is_local(target):
            roots = " or ".join(self._roots)
            message = f"the path may lead outside the allowed folders. Use a full path in {roots}."
            yield Refused("path.outside_root", message, ascii(path))
        if path == os.sep:  # far more often an API's top than the disk's
            return
        if places.state.covers(target) or (moves and places.state.lies_below(path)):
            yield refusal("path.protected", path)
        is_new = self._writes and rules.may_be_created(target)
        if (places.is_credential(target) and not is_new) or (moves and shelters_credential(path)):
            yield refusal("path.credential", path)
        if self._writes:
            written = (Effect("write", name, recursive=moves) for name in (path, *target.aliases))
            yield from Files(
                places, self._projects, _reading(*written), is_command=False
            ).objections
        elif self._access == "read" and (contains(path, places.home) or shelters_credential(path)):
            yield Held("path.credential", _SEARCHES.format(name=path))

    def _is_local(self, target: ResolvedPath) -> bool:
        """Unlike `/v1/users`, it is there, or would be made in a top folder that is there."""
        top = os.sep.join(target.path.split(os.sep)[:2])
        return target.info is not None or (self._writes and os.path.isdir(top))


def labels_of(value: object) -> frozenset[str]:
    """Those of a call that has a URL in a path's place, which the server may fetch."""
    urls = [text for text in listed(value) if type(text) is str and _URL.match(text)]
    return frozenset(Hosts(_reading(*(Effect("connect", url) for url in urls))).labels)


def _reading(*effects: Effect) -> Reading:
    return Reading((Command("", (), None, effects),))
