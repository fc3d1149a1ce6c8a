"""The files that tell an MCP client what to run. Whoever writes one can take Mantlet out of it."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice

from mantlet.guards.path.rules import REREADINGS, folded
from mantlet.model import Finding, Resource

RULE = "path.client_settings"
MAX_FOLDERS = 5000

_IN_EDITOR = "mcp.json settings.json profiles"
_IN_SETTINGS = {
    "Claude": "claude_desktop_config.json config.json",
    "opencode": "opencode.json opencode.jsonc config.json plugin plugins",
    "zed": "settings.json",
    **{
        f"{editor}/User": _IN_EDITOR
        for editor in ("Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf")
    },
}
NAMES = {
    "": ".mcp.json .claude.json claude_desktop_config.json managed-settings.json managed-mcp.json"
    " opencode.json opencode.jsonc cline_mcp_settings.json mcp_settings.json *.code-workspace",
    ".claude": "settings.json settings.local.json .claude.json hooks plugins",
    ".cursor": "mcp.json hooks.json cli.json cli-config.json hooks",
    ".vscode": "mcp.json settings.json",
    ".vscode-server/data/User": _IN_EDITOR,
    ".vscode-server/data/Machine": "settings.json",
    ".github": "hooks mcp.json",
    ".copilot": "mcp-config.json config.json hooks",
    ".codeium": "mcp_config.json hooks.json windsurf/mcp_config.json windsurf/hooks.json",
    ".windsurf": "mcp_config.json hooks.json",
    ".codex": "config.toml hooks.json hooks",
    ".gemini": "settings.json extensions hooks",
    ".opencode": "opencode.json opencode.jsonc plugin plugins",
    ".zed": "settings.json",
    ".cline": "data/settings hooks",
    ".clinerules": "hooks",
    "Documents/Cline": "Hooks Rules/Hooks",
    ".roo": "mcp.json",
    ".kiro": "settings/mcp.json hooks",
    ".continue": "config.json config.yaml mcpServers",
    "etc/codex": "config.toml managed_config.toml requirements.toml",
    "etc/gemini-cli": "settings.json system-defaults.json",
    **{
        f"{settings}/{folder}": names
        for settings in (".config", "Library/Application Support", "AppData/Roaming")
        for folder, names in _IN_SETTINGS.items()
    },
}
"""By folder, at any depth. A name that is a folder stands for all that is in it."""
_MOVED_BY = {
    "CLAUDE_CONFIG_DIR": ".claude",
    "CODEX_HOME": ".codex",
    "XDG_CONFIG_HOME": ".config",
    "APPDATA": ".config",
}
"""Variables that give one of those folders another name."""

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
    known = [_key(it) for it in places]
    for path in (it.name for it in resources if it.kind == "file" and it.action == "write"):
        for key in map(_key, {path, *(reread(path) for reread in REREADINGS)}):
            if (
                any(name in key for name in names)
                or key.startswith(tuple(known))
                or (moves and (key.endswith(parents) or any(it.startswith(key) for it in known)))
            ):
                message = "it may change a client's settings, which say what servers and hooks run."
                return Finding(RULE, message, ascii(path))
    return None


def hold(
    roots: Sequence[str], moves: bool, tool: str, resources: list[Resource], aliases: Sequence[str]
) -> Finding | None:
    """`finding`, with what only the disk can tell: where links lead, and what a folder holds."""
    written = [it.name for it in resources if it.kind == "file" and it.action == "write"]
    if not written:
        return None
    roots = [os.path.realpath(it) for it in roots]
    programs = [os.path.basename(it.name) for it in resources if it.kind == "program"]
    moves = moves or any(map(_MOVES.search, programs or [tool]))
    if programs:  # `mv a/b .` leaves the root where it is
        written = [it for it in written if it not in roots or os.path.basename(it)[:1] == "."]
    places = list(_places(roots, written))
    if moves:
        places += _held_in(written)
    for path in written:
        with suppress(OSError):
            if (info := os.stat(path)).st_nlink > 1 and stat.S_ISREG(info.st_mode):
                places += [
                    path for it in places if os.path.exists(it) and os.path.samefile(it, path)
                ]
    files = [Resource("file", it, "write") for it in (*written, *aliases)]
    return finding(files, moves=moves, places=places)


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
            yield from _found(os.path.realpath(os.path.expanduser(folder)), tree[name], moved=True)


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
    tops = [it for it in written if os.path.basename(it) not in _NOT_PROJECTS]
    walk = ((top, *step) for top in tops for step in os.walk(top))
    for _, folder, below, files in islice(walk, MAX_FOLDERS):
        yield from _found(folder, {it: tree[it] for it in (*below, *files) if it in tree})
        below[:] = set(below) - _NOT_PROJECTS
    for top, *_ in islice(walk, 1):
        yield top


def _key(path: str) -> str:
    return "/".join(["", *folded(path), ""])


@cache
def _tables() -> tuple[list[str], tuple[str, ...], Tree]:
    """The keys of the files and of the folders above them, and the names as they are on disk."""
    names, parents = [], set()
    tree: Tree = {}
    for folder, files in NAMES.items():
        for file in files.split():
            steps, node = f"{folder}/{file}".strip("/").split("/"), tree
            names.append(_key(os.sep.join(steps)).removeprefix("/*"))
            for depth, step in enumerate(steps, 1):
                node = node.setdefault(step, {})
                if depth > 1 or step.startswith("."):  # any project may have a `library` or `etc`
                    parents.add(_key(os.sep.join(steps[:depth])))
    return names, tuple(parents), tree
