"""The working folder: puts a job's files in, and sends out those that the job has written."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO

from . import frames

MOST_ENTRIES = 10_000
"""How many names are looked at after a job."""
CLOCK_TICK_NANOSECONDS = 50_000_000


class Folder:
    """Knows how each file stood after the last job."""

    def __init__(self, send: Callable[[bytes, bytes], None], files_mb: int) -> None:
        self._send = send
        self._allowed = files_mb << 20
        self._device = os.stat(".").st_dev
        self._while_empty: tuple[int, int, int] | None = None
        """The folder's own stamp when it last held nothing to return. It spares a listing."""
        self._stamps = {name: stamp(status) for name, status in self._entries()}

    def receive(self, name: str, size: int, source: BinaryIO) -> int:
        """Take `size` bytes from `source` in any case. Return why they were not stored, or 0."""
        chunks = read_chunks(source, size)
        incoming = f".incoming-{time.time_ns()}"
        try:
            with open(incoming, "xb") as file:
                file.writelines(chunks)
            os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
            os.replace(incoming, name)  # so a link or a FIFO of that name is never opened
            self._stamps[name] = settled(name, os.lstat(name))
        except OSError as error:
            for _ in chunks:
                pass
            with contextlib.suppress(OSError):
                os.unlink(incoming)
            return error.errno or errno.EIO
        return 0

    def send_changes(self, deadline: float) -> None:
        """Small files go first, so that one large file cannot crowd them out."""
        now = None if self._stamps else own_stamp()
        if now and now == self._while_empty:
            return
        self._while_empty = now
        before, self._stamps = self._stamps, {}
        changed = []
        for name, status in self._entries():
            if before.get(name) == stamp(status):
                self._stamps[name] = before[name]
            else:
                self._stamps[name] = settled(name, status)
                changed.append((status.st_size, name, stat.S_ISREG(status.st_mode)))
        room, count = self._allowed, 0
        for size, name, is_regular in sorted(changed):
            if not is_regular:
                self._note(b"irregular", name)
            elif count >= frames.MOST_FILES:
                self._note(b"many_files", name)
            elif size > room:
                self._note(b"large_file", name)
            elif self._send_file(name, size, deadline):
                room, count = room - size, count + 1

    def _send_file(self, name: str, size: int, deadline: float) -> bool:
        try:
            # Something that still runs may have put a link or a FIFO in its place.
            with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                for chunk in read_chunks(file, size):
                    if time.monotonic() > deadline:
                        raise TimeoutError
                    self._send(frames.FILE_PIECE, chunk)
        except OSError as error:
            self._send(frames.FILE, b"")  # drops the pieces
            self._note(b"late" if isinstance(error, TimeoutError) else b"unreadable", name)
            return False
        self._send(frames.FILE, os.fsencode(name))
        return True

    def _entries(self) -> Iterator[tuple[str, os.stat_result]]:
        """All but folders, what is hidden, and what is mounted here, such as a granted folder."""
        folders, seen = [""], 0
        for folder in folders:
            try:
                with os.scandir(folder or ".") as entries:
                    for entry in entries:
                        if (seen := seen + 1) > MOST_ENTRIES:
                            self._note(b"crowded", "")
                            return
                        if status := self._status(entry):
                            self._while_empty = None
                            if stat.S_ISDIR(status.st_mode):
                                folders.append(f"{folder}{entry.name}/")
                            else:
                                yield folder + entry.name, status
            except OSError:
                self._note(b"unreadable", folder)

    def _status(self, entry: os.DirEntry[str]) -> os.stat_result | None:
        if entry.name.startswith(".") or entry.name == "__pycache__":
            return None
        try:
            status = entry.stat(follow_symlinks=False)
        except FileNotFoundError:
            return None
        return status if status.st_dev == self._device else None

    def _note(self, key: bytes, name: str) -> None:
        self._while_empty = None
        self._send(frames.NOTE, key + b" " + os.fsencode(frames.cut(name, frames.NAME_CHARACTERS)))


def stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def own_stamp() -> tuple[int, int, int] | None:
    """The working folder's stamp, unless it is so fresh that a change might not show in it."""
    with contextlib.suppress(OSError):
        status = os.stat(".")
        if time.time_ns() - status.st_mtime_ns >= CLOCK_TICK_NANOSECONDS:
            return stamp(status)
    return None


def settled(name: str, status: os.stat_result) -> tuple[int, int, int]:
    """Its stamp. A fresh file is made a nanosecond older, so that a write in this tick shows."""
    is_fresh = time.time_ns() - status.st_mtime_ns < CLOCK_TICK_NANOSECONDS
    if is_fresh and stat.S_ISREG(status.st_mode):
        with contextlib.suppress(OSError):
            os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns - 1), follow_symlinks=False)
            return stamp(os.lstat(name))
    return stamp(status)


def read_chunks(source: BinaryIO, size: int) -> Iterator[bytes]:
    while size and (chunk := source.read(min(size, frames.PIECE_BYTES))):
        size -= len(chunk)
        yield chunk
