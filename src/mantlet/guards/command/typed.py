"""Reads text that is typed to a program, which may or may not be a shell."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from mantlet.guards.shell.reader import Command, Reading, read
from mantlet.model import Refused

_PATH_IN_TEXT = re.compile(r"[\w~./-]*[./][\w./-]+")


def read_typed(text: str, cwd: str, home: str) -> Iterator[Reading]:
    """What is typed may reach a shell, which runs each line that it can, or any other program."""
    try:
        yield read(text, cwd, home)
    except Refused:
        for line in text.splitlines():
            with suppress(Refused):
                yield read(line, cwd, home)
        mentions = tuple(absolute(path, cwd, home) for path in _PATH_IN_TEXT.findall(text))
        yield Reading((Command("", (), cwd, is_opaque=True, mentions=mentions),))


def absolute(path: str, cwd: str, home: str) -> str:
    """Clients trim a path, and read `~` and `file://` in it."""
    path = path.strip().removeprefix("file://")
    return os.path.join(cwd, home + path[1:] if path == "~" or path[:2] == "~/" else path)
