"""Mantlet's own files, recognised by name and by identity."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from itertools import product

from mantlet.guards import totals
from mantlet.guards.contract import ServerScope
from mantlet.guards.path.resolve import ResolvedPath, Unresolvable, resolve
from mantlet.guards.path.rules import REREADINGS, folded, refusal
from mantlet.model import Refused, Resource

_VARIABLE = re.compile(r"\$\w+|\$\{[^${}]*\}|%[\w()]+%")


class Protected:
    """The files and folders that no guard exposes, whatever is lifted."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths: list[str] = []
        self._names: set[tuple[str, ...]] = set()
        for path in paths:
            try:
                target = resolve(os.path.join(os.getcwd(), path))
            except Unresolvable:
                raise ValueError(f"cannot protect {path!r}: the path does not resolve.") from None
            self._paths.append(target.path)
            # Whoever replaces a link on the way to the config replaces the config.
            self._names.update(map(folded, [target.path, *target.aliases]))

    def covers(self, target: ResolvedPath) -> bool:
        """Whether `target` is a protected file, or lies in a protected folder."""
        if not self._paths:
            return False
        for names in map(folded, [target.path, *target.aliases]):
            for own in self._names:
                if names[: len(own)] == own:
                    return True
        # Hard links and bind mounts give a file names that no resolving reveals.
        info = target.info
        linked = info is not None and stat.S_ISREG(info.st_mode) and info.st_nlink > 1
        passed = {(step.st_dev, step.st_ino) for step in target.passed}
        return not passed.isdisjoint(self._identities(deep=linked))

    def lies_below(self, folder: str) -> bool:
        """Whether moving or replacing `folder` would take a protected file with it."""
        names = folded(folder)
        return any(own[: len(names)] == names for own in self._names)

    def _identities(self, *, deep: bool) -> Iterator[tuple[int, int]]:
        """Read afresh each time: editors replace files, and databases add them."""
        paths = list(self._paths)
        if deep:
            for top in self._paths:
                for folder, below, files in os.walk(top):
                    if folder != top:  # our secrets lie near the top, and the cache is large
                        below.clear()
                    paths += [os.path.join(folder, name) for name in files]
        for path in paths:
            try:
                info = os.stat(path)
            except OSError:  # not there yet, or closed: its name still protects it
                continue
            yield info.st_dev, info.st_ino


class UnconfinedPaths:
    """Keeps paths that report mode forwards as they were sent away from Mantlet's own files.

    No other rule applies, so a path may lead anywhere, and the server may start it at any root or
    in its own folder.
    """

    def __init__(self, scope: ServerScope) -> None:
        self._protected = Protected(scope.protected)
        self._starts = {*scope.roots, *filter(None, [scope.cwd])} or {os.getcwd()}
        self._aliases: dict[str, list[str]] = {}
        self._steps = 0

    def look_at(self, text: object, folders: Iterable[object], *, moves: bool) -> None:
        """`folders` are the call's own working folders. `moves` says that it may take one away."""
        if type(text) is not str or not text:
            return
        within = [os.path.expanduser(folder) for folder in folders if type(folder) is str]
        for reading in {text, as_expanded(text), *(reread(text) for reread in REREADINGS)} - {""}:
            for start, folder in product(self._starts, within or [""]):
                self._count(os.path.join(folder, reading).count(os.sep) + 1)
                path = os.path.join(start, folder, reading)
                # Some servers remove `..` before they follow links.
                for spelt in {path, os.path.normpath(path)}:
                    self._look_at(spelt, moves)

    def written(self) -> list[Resource]:
        """All that has been looked at, taken as written."""
        for aliases in self._aliases.values():
            totals.note_writes(aliases=aliases)
        return [Resource("file", path, "write") for path in self._aliases]

    def _look_at(self, path: str, moves: bool) -> None:
        try:
            target = resolve(path, self._is_local)
        except (Unresolvable, ValueError):  # such as a loop of links, or a NUL: it names no file
            return
        self._count(target.walked - path.count(os.sep))  # the steps within links
        if self._protected.covers(target) or (moves and self._protected.lies_below(target.path)):
            raise refusal("path.protected", target.path)
        self._aliases.setdefault(target.path, []).extend(target.aliases)

    def _count(self, steps: int) -> None:
        self._steps += steps
        if self._steps > totals.MAX_STEPS:
            raise Refused(
                "path.protected",
                "there are too many paths to tell whether one is Mantlet's own. Send fewer.",
            )

    def _is_local(self, place: str) -> bool:
        """On Windows, a share is not so much as looked at, unless the server starts in it."""
        return os.name != "nt" or any(start.startswith(place) for start in self._starts)


def as_expanded(text: str) -> str:
    """As a server reads it that knows `file:`, variables and `~`."""
    path = re.sub(r"(?i)^file:(//[^/]*)?", "", text)
    # One at a time, since `expandvars` takes quadratic time over a long text.
    return os.path.expanduser(_VARIABLE.sub(lambda found: os.path.expandvars(found[0]), path))
