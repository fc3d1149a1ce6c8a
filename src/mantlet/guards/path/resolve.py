"""From a path as it was spelt to the file that it means.

The result holds no link, `.` or `..`, so every program reads it the same way. Names that do not
exist yet are kept as they are.
"""

import errno
import os
import re
import stat
import sys
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

MAX_LINKS = 40

# Of ASCII, only these stand in for another character: U+202F, U+212A, U+037E and U+1FEF.
_HAS_OTHER_SPELLING = re.compile(r"[^\x00-\x7f]|[ K;`]")


class ResolvedPath(NamedTuple):
    """The file that a path leads to, and what was passed on the way."""

    path: str
    info: os.stat_result | None
    """None if nothing is there yet."""
    aliases: list[str]
    """The path as it read before each link was followed."""
    passed: list[os.stat_result]
    """Every existing step of `path`, the last included."""
    walked: int
    """How many steps it took to get there, with those in links."""
    links: tuple[str, ...] = ()
    """Where each link that was followed lies."""
    respelt: bool = False
    """A missing name was taken for one that looks the same."""


class Unresolvable(Exception):
    """The walk stopped at the path `at`."""

    def __init__(self, at: str, code: int | None = None) -> None:
        super().__init__(at, code)
        self.at = at
        self.code = code


def contains(folder: str, path: str) -> bool:
    """Whether `path` is `folder` or lies below it. Both are resolved."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def resolve(path: str, known: Callable[[str], bool] = lambda _: True) -> ResolvedPath:
    """Resolve an absolute path as the kernel would, one name at a time.

    `..` leads only out of places that are `known`. Otherwise a detour through a foreign folder
    and back would reveal, by working or not, what is in that folder.
    """
    if sys.platform == "win32":
        return _resolve_by_system(path, known)
    pending = path.split("/")[::-1]
    here, walked = "", len(pending) - 1
    steps: list[os.stat_result | None] = []
    aliases: list[str] = []
    links: tuple[str, ...] = ()
    respelt = False
    listings: dict[str, list[str]] = {}
    while pending:
        name = pending.pop()
        if name in ("", "."):
            continue
        if name == "..":
            if not known(here or "/"):
                raise Unresolvable(here)
            here = here.rpartition("/")[0]
            del steps[-1:]
            continue
        try:
            step, info = _look_up(here, name, listings)
            link = os.readlink(step) if info and stat.S_ISLNK(info.st_mode) else None
        except OSError as error:
            raise Unresolvable(here or "/", error.errno) from None
        respelt = respelt or step != f"{here}/{name}"
        if link is None:
            here = step
            steps.append(info)
            continue
        if len(aliases) == MAX_LINKS:
            raise Unresolvable(step, errno.ELOOP)
        aliases.append(os.path.normpath("/".join([step, *reversed(pending)])))
        links += (step,)
        pending += reversed(link.split("/"))
        walked += link.count("/") + 1
        if link.startswith("/"):
            here, steps = "", []
    info = steps[-1] if steps else os.lstat("/")
    passed = [step for step in steps if step]
    return ResolvedPath(here or "/", info, aliases, passed, walked, links, respelt)


def _look_up(
    folder: str, name: str, listings: dict[str, list[str]]
) -> tuple[str, os.stat_result | None]:
    """Find `name`, or else the one entry that a reader could not tell from it."""
    path = f"{folder}/{name}"
    info = _lstat(path)
    if info or not _HAS_OTHER_SPELLING.search(name):
        return path, info
    if folder not in listings:
        try:
            listings[folder] = os.listdir(folder or "/")
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            listings[folder] = []
    for form in (_composed, _composed_with_plain_spaces):
        wanted = form(name)
        matches = [entry for entry in listings[folder] if form(entry) == wanted]
        if len(matches) > 1:
            raise Unresolvable(path)
        if matches:
            path = f"{folder}/{matches[0]}"
            return path, _lstat(path)
    return path, None


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _composed_with_plain_spaces(name: str) -> str:
    return _composed(name).replace("\u202f", " ")  # macOS puts one in every screenshot's name


def _lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _resolve_by_system(path: str, known: Callable[[str], bool]) -> ResolvedPath:
    """Windows removes `..` before it follows links, and only it knows junctions and short names."""
    spelt = os.path.abspath(path)
    drive = os.path.splitdrive(spelt)[0]
    # Merely looking at a share sends the user's credentials to its host. Devices look alike.
    if len(drive) > len("C:") and not known(drive + os.sep):
        raise Unresolvable(spelt)
    try:
        real = os.path.realpath(spelt)
        info = _lstat(real)
    except OSError as error:
        raise Unresolvable(spelt, error.errno) from None
    aliases = [spelt] if spelt != real else []
    return ResolvedPath(real, info, aliases, [info] if info else [], path.count(os.sep))
