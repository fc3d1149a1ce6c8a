"""The files that tell an MCP client what to run. Whoever writes one can take Mantlet out of it."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice

from mantlet.guards.path.rules import REREADINGS, folded
from mantlet.known_clients import CLIENTS, SETTINGS, SETTINGS_FOLDERS
from mantlet.model import Finding, Resource

RULE = "path.client_settings"
MAX_FOLDERS = 5000

_MOVED_BY = dict(client.moved_by for client in CLIENTS) | {
    variable: folder for folder, variable in SETTINGS_FOLDERS.values()
}
"""Variables that give a client's folder another name."""

_MOVES = re.compile(
    r"(?:\A|[^A-Za-z])(?:mv|rm|cp|ln|rmdir|rsync|tar|unzip|ditto)(?:[^A-Za-z]|\Z)"
    r"|(?i:move|rename|delete|copy|trash|extract|symlink)"
)
"""Programs and tools that replace or take away a whole folder. Others only work in it."""
_NOT_PROJECTS = frozenset({".git", "node_modules", ".venv", "site-packages"})

Tree = dict[str, "Tree"]


def finding(
    resources: Iterable[Resource], *, moves: bool = False, places: Iterable[str] = ()
) -> Finding | None:
    """Why writing these needs approval. It looks at names alone, and never at the disk.

    With `moves`, a folder above such a file counts too. `places` are more such files, by path.
    """
    names, parents, _ = _tables()
    known = tuple(map(_key, places))
    for path in _named(resources, "file", "write"):
        for key in map(_key, {path, *(reread(path) for reread in REREADINGS)}):
            is_one = any(name in key for name in names) or key.startswith(known)
            holds_one = key.endswith(parents) or any(place.startswith(key) for place in known)
            if is_one or (moves and holds_one):
                message = "it may change a client's settings, which say what servers and hooks run."
                return Finding(RULE, message, ascii(path))
    return None


def hold(
    roots: Sequence[str], moves: bool, tool: str, resources: list[Resource], aliases: Sequence[str]
) -> Finding | None:
    """`finding`, with what only the disk can tell: where links lead, and what a folder holds."""
    written = _named(resources, "file", "write")
    if not written:
        return None
    roots = [os.path.realpath(root) for root in roots]
    programs = list(map(os.path.basename, _named(resources, "program", "run")))
    moves = moves or any(map(_MOVES.search, programs or [tool]))
    if programs:  # `mv a/b .` leaves the root where it is
        written = [
            file for file in written if file not in roots or os.path.basename(file)[:1] == "."
        ]
    places = list(_places(roots, written))
    if moves:
        places += _held_in(written)
    for path in written:
        with suppress(OSError):
            if (info := os.stat(path)).st_nlink > 1 and stat.S_ISREG(info.st_mode):
                existing = filter(os.path.exists, places)
                places += [path for place in existing if os.path.samefile(place, path)]
    files = [Resource("file", file, "write") for file in (*written, *aliases)]
    return finding(files, moves=moves, places=places)


def _named(resources: Iterable[Resource], kind: str, action: str) -> list[str]:
    return [found.name for found in resources if (found.kind, found.action) == (kind, action)]


def _places(roots: Sequence[str], written: list[str]) -> Iterator[str]:
    """Where the files really are: the user's, and those in and above the written folders."""
    tree = _tables()[2]
    folders = {os.path.realpath(os.path.expanduser("~")), *roots}
    for path in written:
        while (path := os.path.dirname(path)) not in folders and path.startswith(tuple(roots)):
            folders.add(path)
    for folder in filter(os.path.isdir, folders):
        yield from _found(folder, tree)
    for variable, name in _MOVED_BY.items():
        if folder := os.environ.get(variable, ""):
            below = tree
            for step in name.split("/"):
                below = below.get(step, {})
            yield from _found(os.path.realpath(os.path.expanduser(folder)), below, moved=True)


def _found(folder: str, tree: Tree, *, moved: bool = False) -> Iterator[str]:
    """Once a folder has `moved`, no name gives its files away, so absent ones count too."""
    for name, below in tree.items():
        path = os.path.join(folder, name)
        if moved or os.path.lexists(path):
            is_link = os.path.islink(path)
            real = os.path.realpath(path) if is_link else path
            yield from _found(real, below, moved=moved or is_link) if below else {path, real}


def _held_in(written: list[str]) -> Iterator[str]:
    """The files below these folders. One that is too large to look through counts itself."""
    tree = _tables()[2]
    tops = [file for file in written if os.path.basename(file) not in _NOT_PROJECTS]
    walk = ((top, *step) for top in tops for step in os.walk(top))
    for _, folder, below, files in islice(walk, MAX_FOLDERS):
        yield from _found(folder, {name: tree[name] for name in (*below, *files) if name in tree})
        below[:] = set(below) - _NOT_PROJECTS
    for top, *_ in islice(walk, 1):
        yield top


def _key(path: str) -> str:
    return "/".join(["", *folded(path), ""])


def _files() -> Iterator[str]:
    """The names that count at any depth. One that is a folder stands for all that is in it."""
    for client in CLIENTS:
        files = [file for file in (client.project_file, *client.user_files) if "*" not in file]
        for folder, names in client.settings_files.items():
            files += (f"{folder}/{name}".lstrip("/") for name in names.split())
        for file in filter(None, files):
            yield from (file.replace(SETTINGS, folder) for folder, _ in SETTINGS_FOLDERS.values())


@cache
def _tables() -> tuple[list[str], tuple[str, ...], Tree]:
    """The keys of the files and of the folders above them, and the names as they are on disk."""
    names, parents = [], set()
    tree: Tree = {}
    for file in dict.fromkeys(_files()):
        steps, node = file.split("/"), tree
        names.append(_key(os.sep.join(steps)).removeprefix("/*"))
        for depth, step in enumerate(steps, 1):
            node = node.setdefault(step, {})
            if depth > 1 or step.startswith("."):  # any project may have a `library` or `etc`
                parents.add(_key(os.sep.join(steps[:depth])))
    return names, tuple(parents), tree
