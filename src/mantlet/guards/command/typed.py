"""Reads text that is typed to a program, which may or may not be a shell."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from mantlet.guards.shell.reader import Command, Reading, read
from mantlet.model import Refused

MAX_PIECES = 2000
"""Different lines, commands or paths that the command guard reads in a text that is not shell."""

_WORD = re.compile(r"[\w~./-]+")
_PATH = re.compile(r"[\w~./-]*[./][\w./-]+")


def read_typed(text: str, cwd: str, home: str) -> Iterator[Reading]:
    """What is typed may reach a shell, which runs each line that it can, or any other program."""
    try:
        yield read(text, cwd, home)
    except Refused:
        lines, paths = pieces_of(text)
        for line in lines:
            with suppress(Refused):
                yield read(line, cwd, home)
        mentions = tuple(absolute(path, cwd, home) for path in paths)
        yield Reading((Command("", (), cwd, is_opaque=True, mentions=mentions),))


def pieces_of(text: str) -> tuple[list[str], list[str]]:
    """Its lines, and what may be paths in it, each once."""
    paths = (path[0] for word in _WORD.findall(text) if (path := _PATH.match(word)))
    return list(dict.fromkeys(text.splitlines())), list(dict.fromkeys(paths))


def absolute(path: str, cwd: str, home: str) -> str:
    """Clients trim a path, and read `~` and `file://` in it."""
    path = path.strip().removeprefix("file://")
    return os.path.join(cwd, home + path[1:] if path == "~" or path[:2] == "~/" else path)
