"""What the path guard needs to know of a Git repository. It never runs git."""

import glob
import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase

from mantlet.guards.contract import ServerScope
from mantlet.guards.path.resolve import contains


def top_of(start: str, home: str) -> str:
    """The working tree that this folder is in, or else the folder. A home folder is never one."""
    folder = start = os.path.realpath(start)
    while not contains(folder, home) and folder != os.path.dirname(folder):
        if os.path.lexists(f"{folder}/.git"):
            return folder
        folder = os.path.dirname(folder)
    return start


def served_roots(scope: ServerScope) -> list[str]:
    """The git server's roots. Started in a subfolder, it serves only the tree above that."""
    cwd, home = scope.cwd or ".", os.path.realpath(os.path.expanduser("~"))
    words = (os.path.expanduser(re.sub(r"^--[\w-]+=", "", word)) for word in scope.command[1:])
    named = [path for word in words if os.path.isdir(path := os.path.join(cwd, word))]
    starts = set(map(os.path.realpath, named or [cwd]))
    return [
        top_of(root, home)
        if os.path.realpath(root) in starts and not glob.glob("*/.git", root_dir=root)
        else root
        for root in scope.roots
    ]


def is_ignored(path: str) -> bool:
    """Whether the `.gitignore` beside a file plainly names it. No other source is read."""
    folder, name = os.path.split(path)
    ignored, rules = False, os.path.join(folder, ".gitignore")
    if os.path.isfile(rules):
        with suppress(OSError), open(rules, errors="replace") as lines:
            for line in lines:
                if fnmatchcase(name, re.sub(r"^!?(?:\*\*/|/)?", "", line.rstrip())):
                    ignored = not line.startswith("!")
    return ignored
