"""The files that tell an MCP client what to run. Whoever writes one can take Mantlet out of it."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice

from mantlet.guards.path.rules import REREADINGS, folded
from mantlet.guards.totals import Writes
from mantlet.known_clients import CLIENTS, SETTINGS, SETTINGS_FOLDERS
from mantlet.model import Finding, Resource

RULE = "path.client_settings"
MAX_FOLDERS = 5000

_MOVED_BY = dict(client.moved_by for client in CLIENTS) | {
    variable: folder for folder, variable in SETTINGS_FOLDERS.values()
}
"""Variables that give a client's folder another name."""

_IN_A_DOT_FOLDER = re.compile(r"/\.[^/]+/(?:[^/]+/){0,2}mcp(?:[_-]config)?\.json/")
"""Where most clients keep their servers, so that one which is not listed above is covered too."""

MOVES = re.compile(
    r"(?:\A|[^A-Za-z])(?:mv|rm|cp|ln|rmdir|rsync|tar|unzip|ditto|xcopy|robocopy)(?:[^A-Za-z]|\Z)"
    r"|(?i:move|rename|delete|trash|symlink)"
)
"""Programs and tools that replace or take away a whole folder. Others only work in it."""
_NOT_PROJECTS = frozenset({".git", "node_modules", ".venv", "site-packages"})

_exists: Callable[[str], bool] = os.path.lexists
if os.access in os.supports_follow_symlinks:  # the same answer, several times faster
    _exists = partial(os.access, mode=os.F_OK, follow_symlinks=False)

Tree = dict[str, "Tree"]


def finding(
    resources: Iterable[Resource], *, moves: bool = False, places: Iterable[str] = ()
) -> Finding | None:
    """Why writing these needs approval. It looks at names alone, and never at the disk.

    With `moves`, a folder above such a file counts too. `places` are more such files, by path.
    """
    names, parents, _ = _tables()
    known = tuple(map(_key, places))
    for path in _written(resources):
        for key in map(_key, {path, *(reread(path) for reread in REREADINGS)}):
            is_one = any(name in key for name in names) or key.startswith(known)
            holds_one = key.endswith(parents) or any(place.startswith(key) for place in known)
            if is_one or _IN_A_DOT_FOLDER.search(key) or (moves and holds_one):
                message = "it may change a client's settings, which say what servers and hooks run."
                return Finding(RULE, message, ascii(path))
    return None


def hold(
    roots: Sequence[str], moves: bool, tool: str, resources: list[Resource], writes: Writes
) -> Finding | None:
    """For a path. `moves` says that the tool may move it, whatever the tool is called."""
    if moves or MOVES.search(tool):
        return _on_disk(roots, [], _written(resources), writes.aliases)
    return _on_disk(roots, _written(resources), [], writes.aliases)


def hold_command(
    roots: Sequence[str], tool: str, resources: list[Resource], writes: Writes
) -> Finding | None:
    """For a shell command, in which each program moves only what it is given."""
    # `rsync a/b .` leaves the root where it is.
    staying = {root for root in map(os.path.realpath, roots) if os.path.basename(root)[:1] != "."}
    moved = [path for path in writes.moved if path not in staying]
    return _on_disk(roots, writes.changed, moved, writes.aliases)


def _on_disk(
    roots: Sequence[str], changed: list[str], moved: list[str], aliases: list[str]
) -> Finding | None:
    """`finding`, with what only the disk can tell: where links lead, and what a folder holds."""
    if not (written := list(dict.fromkeys(changed + moved))):
        return None
    places = list(_places([os.path.realpath(root) for root in roots], written))
    # Look below each folder that is moved.
    tree = _tables()[2]
    tops = [path for path in dict.fromkeys(moved) if os.path.basename(path) not in _NOT_PROJECTS]
    walk = ((top, *step) for top in tops for step in os.walk(top))
    for _, folder, below, files in islice(walk, MAX_FOLDERS):
        places += _found(folder, {name: tree[name] for name in (*below, *files) if name in tree})
        below[:] = set(below) - _NOT_PROJECTS
    for path in written:  # a hard link is the file under another name
        with suppress(OSError):
            if (info := os.stat(path)).st_nlink > 1 and stat.S_ISREG(info.st_mode):
                existing = filter(os.path.exists, places)
                places += [path for place in existing if os.path.samefile(place, path)]
    for paths, moves in ((changed, False), (moved, True), (aliases, bool(moved))):
        resources = [Resource("file", path, "write") for path in paths]
        if paths and (found := finding(resources, moves=moves, places=places)):
            return found
    message = (
        f"it moves or deletes more than {MAX_FOLDERS} folders, too many to look through for a "
        "client's settings."
    )
    return next((Finding(RULE, message, ascii(top)) for top, *_ in walk), None)


def _written(resources: Iterable[Resource]) -> list[str]:
    return [file.name for file in resources if file.kind == "file" and file.action == "write"]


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
    prefix = os.path.join(folder, "")
    for name, below in tree.items():
        path = prefix + name
        if moved or _exists(path):
            is_link = os.path.islink(path)
            real = os.path.realpath(path) if is_link else path
            yield from _found(real, below, moved=moved or is_link) if below else {path, real}


def _key(path: str) -> str:
    return "/".join(["", *folded(path), ""])


def _files() -> Iterator[str]:
    """The names that count at any depth. One that is a folder stands for all that is in it."""
    for client in CLIENTS:
        files = [file for file in (*client.project_files, *client.user_files) if "*" not in file]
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
