"""Looks at the files that SQLite locks, and says who holds them."""

import os
import sqlite3
import struct
import sys
from contextlib import closing, suppress
from pathlib import Path

from mantlet.system.text import printable

# From https://sqlite.org/walformat.html: the write lock, and the database's own locks.
_LOCKS = (("-shm", 120, 1), ("", 1 << 30, 512))
FLOCK = struct.Struct("hhqqi4x" if sys.platform == "linux" else "qqihh8x")


def borrowed(path: str) -> int | None:
    """SQLite's own descriptor of a file. To close one of ours would drop the process's locks."""
    with suppress(OSError):
        wanted = os.stat(path)
        for number in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):
                if os.path.samestat(os.fstat(number), wanted):
                    return number
    return None


def why_locked(path: Path, seconds: float) -> str:
    """The message for a lock that lasts, with its holder where the system tells."""
    said = f"{path} has been locked for {seconds:g} seconds"
    if (pid := _holder(path)) <= 0:
        return f"{said}. End the program that holds a transaction open on it."
    said += f" by process {pid}"
    with suppress(OSError):
        # Only its name: a command line may hold a secret.
        status = Path(f"/proc/{pid}/stat").read_text(errors="replace")
        name, _, rest = status.partition("(")[2].rpartition(") ")
        said += f" ({printable(name)})"
        if rest.startswith(("T", "t")):
            return f"{said}, which is stopped. Resume it with `fg` or `kill -CONT {pid}`."
    return f"{said}. Let it finish its transaction, or end it."


def _holder(path: Path) -> int:
    if sys.platform == "win32":
        return 0
    import fcntl

    is_linux = sys.platform == "linux"
    with (
        suppress(OSError, sqlite3.Error),
        closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)),  # to have one to borrow
    ):
        for suffix, start, length in _LOCKS:
            if (file := borrowed(f"{path}{suffix}")) is None:
                continue
            kind, span = (fcntl.F_RDLCK, os.SEEK_SET), (start, length, 0)
            question = FLOCK.pack(*(kind + span if is_linux else span + kind))
            answer = FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, question))
            if answer[0 if is_linux else 3] != fcntl.F_UNLCK:
                return int(answer[4 if is_linux else 2])
    return 0
