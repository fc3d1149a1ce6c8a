"""Opening a resolved path, so that what is opened is what was checked."""

import errno
import io
import os
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from mantlet.guards.path.rules import refusal

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

HAS_OPENAT = os.open in os.supports_dir_fd and os.scandir in os.supports_fd


def _flag(name: str) -> int:
    return getattr(os, name, 0)


_NO_LINK = _flag("O_NOFOLLOW")
# O_PATH and O_SEARCH pass through a folder without the right to list it.
_PASS = (_flag("O_PATH") or _flag("O_SEARCH")) | _flag("O_DIRECTORY") | _NO_LINK
# Should the file have become a pipe or a terminal, opening it neither waits nor adopts it.
_PLAIN = _NO_LINK | _flag("O_NONBLOCK") | _flag("O_NOCTTY") | _flag("O_BINARY")
_NEW_FILE = 0o666  # less the umask, as with the built-in `open`
# How systems report a link where none may be, and a socket.
_REPLACED = frozenset({errno.ELOOP, errno.EMLINK, errno.ENOTDIR, errno.ENXIO})


def open_exact(path: str, flags: int = os.O_RDONLY, *, make_below: str | None = None) -> int:
    """Return a descriptor. `path` held no link, so meeting one means a swap.

    Folders that are missing on the way are made if they lie below `make_below`.
    """
    try:
        return (_walk if HAS_OPENAT else _open_and_compare)(path, flags | _PLAIN, make_below)
    except OSError as error:
        if error.errno in _REPLACED:
            raise refusal("path.changed", path) from None
        raise


def _walk(path: str, flags: int, make_below: str | None) -> int:
    *folders, last = path[1:].split("/")
    given = len(folders) if make_below is None else make_below.rstrip("/").count("/")
    parent = os.open("/", _PASS)
    try:
        for depth, name in enumerate(folders):
            if depth >= given:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=parent)
            parent, previous = os.open(name, _PASS, dir_fd=parent), parent
            os.close(previous)
        return os.open(last or ".", flags, _NEW_FILE, dir_fd=parent)
    finally:
        os.close(parent)


def _open_and_compare(path: str, flags: int, make_below: str | None) -> int:
    """Without `openat`, look before and after. This narrows the race and cannot close it."""
    if os.path.realpath(path) != path:
        raise refusal("path.changed", path)
    if make_below is not None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    descriptor = os.open(path, flags, _NEW_FILE)
    try:
        _confirm(path, os.fstat(descriptor))
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def _confirm(path: str, opened: os.stat_result) -> None:
    if os.path.realpath(path) != path or not os.path.samestat(opened, os.lstat(path)):
        raise refusal("path.changed", path)


def names_in(path: str, limit: int) -> list[str]:
    """Up to `limit` of the names in the folder at the resolved `path`."""
    if not HAS_OPENAT:
        before = os.stat(path)
        names = _scan(path, limit)
        _confirm(path, before)
        return names
    descriptor = open_exact(path, _flag("O_DIRECTORY"))
    try:
        return _scan(descriptor, limit)
    finally:
        os.close(descriptor)


def _scan(folder: str | int, limit: int) -> list[str]:
    with os.scandir(folder) as entries:
        return [entry.name for entry in islice(entries, limit)]


class CappedFile(io.RawIOBase):
    """Owns a descriptor, and refuses to read or write past `limit` however the file grows."""

    def __init__(self, descriptor: int, path: str, limit: int, mode: str = "r") -> None:
        self._file = io.FileIO(descriptor, mode)
        self._limit = limit
        self.name = path

    def readinto(self, buffer: "WriteableBuffer") -> int:
        count = self._file.readinto(buffer) or 0
        if count and self._file.tell() > self._limit:
            raise refusal("path.too_large", self.name, limit=self._limit)
        return count

    def write(self, data: "ReadableBuffer") -> int:
        start = os.fstat(self.fileno()).st_size if "a" in self._file.mode else self._file.tell()
        if start + memoryview(data).nbytes > self._limit:
            raise refusal("path.too_large", self.name, limit=self._limit)
        return self._file.write(data)

    def readable(self) -> bool:
        return self._file.readable()

    def writable(self) -> bool:
        return self._file.writable()

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def fileno(self) -> int:
        return self._file.fileno()

    def close(self) -> None:
        self._file.close()
        super().close()
