"""The files that a job sees: a scratch folder in its own memory, and grants that it must ask for.

WASI's own folders would not do: they can neither be capped in size nor hide a file.
"""

import binascii
import errno
import itertools
import json
import os
import posixpath
import re
import stat
import time
from collections.abc import Callable
from typing import Any

Ask = Callable[[str, str], str]

_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_numbers = itertools.count(1)


def failure(code: int, path: str | None = None) -> OSError:
    return OSError(code, os.strerror(code), *([path] if path else []))


class Inode:
    """A file or a folder, apart from its name."""

    kind = stat.S_IFREG | 0o644
    is_writable = False
    size = 0

    def __init__(self) -> None:
        self.number = next(_numbers)
        self.modified = time.time()

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.kind)

    def read(self, offset: int, count: int) -> bytes:
        raise failure(errno.EISDIR)

    def names(self) -> list[str]:
        raise failure(errno.ENOTDIR)


class ScratchFolder(Inode):
    """A folder in the job's own memory."""

    kind = stat.S_IFDIR | 0o755

    def __init__(self, *, is_writable: bool) -> None:
        super().__init__()
        self.is_writable = is_writable
        self.children: dict[str, Inode] = {}

    def names(self) -> list[str]:
        return list(self.children)


class ScratchFile(Inode):
    """A file in the job's own memory."""

    is_writable = True

    def __init__(self, files: "FileSystem") -> None:
        super().__init__()
        self._files = files
        self._content = bytearray()

    def __del__(self) -> None:
        self._files.room += self.size

    def read(self, offset: int, count: int) -> bytes:
        return bytes(memoryview(self._content)[offset : offset + count])

    def write(self, offset: int, data: memoryview) -> None:
        self.resize(max(self.size, offset + len(data)))
        self._content[offset : offset + len(data)] = data

    def resize(self, size: int) -> None:
        if size - self.size > self._files.room:
            raise failure(errno.ENOSPC)
        self._content[size:] = bytes(max(0, size - self.size))
        self._files.room -= size - self.size
        self.size, self.modified = size, time.time()


class Granted(Inode):
    """A file or folder of the host's, which decides on every request."""

    def __init__(self, ask: Ask, path: str) -> None:
        self._ask, self._path = ask, path
        is_folder, self.size, self.modified, self.number = self._request("stat")
        self.kind = stat.S_IFDIR | 0o555 if is_folder else stat.S_IFREG | 0o444
        self._start, self._chunk = 0, b""

    def read(self, offset: int, count: int) -> bytes:
        if self.is_folder:
            raise failure(errno.EISDIR, self._path)
        if not self._start <= offset < self._start + len(self._chunk):
            self._start, self._chunk = offset, binascii.a2b_base64(self._request("read", offset))
        return self._chunk[offset - self._start : offset - self._start + count]

    def names(self) -> list[str]:
        return list(self._request("list"))

    def _request(self, action: str, offset: int = 0) -> Any:
        request = json.dumps({"action": action, "path": self._path, "offset": offset})
        reply = json.loads(self._ask("file", request))
        if "error" in reply:  # by name, since the numbers differ between systems
            raise failure(getattr(errno, reply["error"], errno.EIO), self._path)
        return reply["value"]


class FileSystem:
    """Finds what a path names."""

    def __init__(self, ask: Ask, scratch: str, grants: list[str], room: int) -> None:
        self.room = room
        self.cwd = scratch
        self._ask = ask
        self._root = ScratchFolder(is_writable=False)
        # The innermost of these decides whose a path is.
        self._mounts = sorted([scratch, *grants], key=len, reverse=True)
        self._scratch = scratch
        for mount in self._mounts:
            here: Any = self._root
            for name in filter(None, mount.split("/")):
                here = here.children.setdefault(name, ScratchFolder(is_writable=False))
            here.is_writable = mount == scratch

    def absolute(self, path: Any) -> str:
        text = os.fsdecode(path)
        if not text:
            raise failure(errno.ENOENT)
        if _DRIVE.match(text):
            text = "/" + text.replace("\\", "/")
        return "/" + posixpath.normpath(posixpath.join(self.cwd, text)).lstrip("/")

    def find(self, path: str) -> Inode:
        if self._is_granted(path):
            return Granted(self._ask, path)
        here: Inode = self._root
        for name in filter(None, path.split("/")):
            if not isinstance(here, ScratchFolder):
                raise failure(errno.ENOTDIR, path)
            if name not in here.children:
                raise failure(errno.ENOENT, path)
            here = here.children[name]
        return here

    def place(self, path: str) -> tuple[dict[str, Inode], str]:
        """The entries among which `path` may be made or removed, and its name there."""
        above, name = posixpath.split(path)
        folder = self.find(above)
        if not folder.is_folder:
            raise failure(errno.ENOTDIR, path)
        if not (isinstance(folder, ScratchFolder) and folder.is_writable) or self._is_granted(path):
            raise failure(errno.EROFS, path)
        folder.modified = time.time()
        return folder.children, name

    def _is_granted(self, path: str) -> bool:
        inside = (mount for mount in self._mounts if f"{path}/".startswith(mount.rstrip("/") + "/"))
        return next(inside, self._scratch) != self._scratch
