"""Stand-ins for `open` and the file functions of `os`, on which the rest of the library builds."""

import _pyio  # type: ignore[import-not-found,unused-ignore]
import errno
import io
import itertools
import os
import posixpath
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

from mantlet.sandbox.wasm.guest.files import FileSystem, Inode, ScratchFile, ScratchFolder, failure

# Where the library holds `open` under a name of its own.
_HOLDERS_OF_OPEN = (
    *(("builtins", "open"), ("io", "open"), ("_io", "open"), ("tarfile", "bltn_open")),
    *(("bz2", "_builtin_open"), ("tokenize", "_builtin_open")),
)
# These go to WASI when they are given one of the standard streams.
_ON_DESCRIPTORS = ("close", "fstat", "fsync", "ftruncate", "lseek", "read", "readinto", "write")
_FIRST_DESCRIPTOR = 100


class _Open:
    def __init__(self, node: Inode, flags: int) -> None:
        self.node, self.flags, self.offset = node, flags, 0

    def writable(self) -> ScratchFile:
        if not (isinstance(self.node, ScratchFile) and _writes(self.flags)):
            raise failure(errno.EBADF)
        return self.node


class Calls:
    """Each public method replaces the function of `os` that has its name."""

    def __init__(self, files: FileSystem) -> None:
        self._files = files
        self._open: dict[int, _Open] = {}
        self._numbers = itertools.count(_FIRST_DESCRIPTOR)

    def open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: None = None) -> int:
        path = self._files.absolute(path)
        try:
            node = self._files.find(path)
        except FileNotFoundError:
            if not flags & os.O_CREAT:
                raise
            entries, name = self._files.place(path)
            node = entries[name] = ScratchFile(self._files)
        else:
            if flags & os.O_CREAT and flags & os.O_EXCL:
                raise failure(errno.EEXIST, path)
        if _writes(flags):
            if not isinstance(node, ScratchFile):
                raise failure(errno.EISDIR if node.is_folder else errno.EROFS, path)
            if flags & os.O_TRUNC:
                node.resize(0)
        fd = next(self._numbers)
        self._open[fd] = _Open(node, flags)
        return fd

    def close(self, fd: int) -> None:
        del self._open[fd]

    def read(self, fd: int, count: int) -> bytes:
        file = self._open[fd]
        data = file.node.read(file.offset, count)
        file.offset += len(data)
        return data

    def readinto(self, fd: int, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(fd, len(view))
        view[: len(data)] = data
        return len(data)

    def write(self, fd: int, data: Any) -> int:
        file, view = self._open[fd], memoryview(data).cast("B")
        offset = file.node.size if file.flags & os.O_APPEND else file.offset
        file.writable().write(offset, view)
        file.offset = offset + len(view)
        return len(view)

    def lseek(self, fd: int, offset: int, whence: int) -> int:
        file = self._open[fd]
        offset += (0, file.offset, file.node.size)[whence]
        if offset < 0:
            raise failure(errno.EINVAL)
        file.offset = offset
        return offset

    def ftruncate(self, fd: int, size: int) -> None:
        if size < 0:
            raise failure(errno.EINVAL)
        self._open[fd].writable().resize(size)

    def fsync(self, fd: int) -> None:
        """Memory is all that there is."""

    def set_inheritable(self, fd: int, inheritable: bool) -> None:
        """There are no processes to inherit anything."""

    def stat(self, path: Any, **_: Any) -> os.stat_result:
        node = self._find(path)
        seconds, nanoseconds = node.modified, int(node.modified * 1e9)
        times = [int(seconds)] * 3 + [seconds] * 3 + [nanoseconds] * 3
        fields = (node.kind, node.number, 1, 1, 0, 0, node.size, *times)
        return os.stat_result(fields, {"st_blksize": 65536})

    lstat = fstat = stat

    def access(self, path: Any, mode: int, **_: Any) -> bool:
        try:
            return self._find(path).is_writable or not mode & os.W_OK
        except OSError:
            return False

    def chmod(self, path: Any, mode: int, **_: Any) -> None:
        self._changeable(path)  # with one user, there are no permissions to keep

    def utime(self, path: Any, times: Any = None, *, ns: Any = None, **_: Any) -> None:
        self._changeable(path).modified = times[1] if times else ns[1] / 1e9 if ns else time.time()

    def readlink(self, path: Any, **_: Any) -> str:
        self._find(path)
        raise failure(errno.EINVAL, os.fsdecode(path))  # the host follows links for us

    def getcwd(self) -> str:
        return self._files.cwd

    def chdir(self, path: Any) -> None:
        if not self._find(path).is_folder:
            raise failure(errno.ENOTDIR, os.fsdecode(path))
        self._files.cwd = self._files.absolute(path)

    def listdir(self, path: Any = ".") -> list[str]:
        return self._find(path).names()

    def scandir(self, path: Any = ".") -> "_Scan":
        return _Scan([_Entry(os.fsdecode(path), name) for name in self.listdir(path)])

    def mkdir(self, path: Any, mode: int = 0o777, *, dir_fd: None = None) -> None:
        if self.access(path, os.F_OK):
            raise failure(errno.EEXIST, os.fsdecode(path))
        entries, name = self._files.place(self._files.absolute(path))
        entries[name] = ScratchFolder(is_writable=True)

    def rmdir(self, path: Any, *, dir_fd: None = None) -> None:
        if self.listdir(path):
            raise failure(errno.ENOTEMPTY, os.fsdecode(path))
        self._remove(path)

    def unlink(self, path: Any, *, dir_fd: None = None) -> None:
        if self._find(path).is_folder:
            raise failure(errno.EISDIR, os.fsdecode(path))
        self._remove(path)

    remove = unlink

    def rename(self, source: Any, target: Any) -> None:
        source, target = self._files.absolute(source), self._files.absolute(target)
        node = self._changeable(source)
        entries, name = self._files.place(target)
        if target.startswith(f"{source}/"):
            raise failure(errno.EINVAL, target)
        if source != target:
            if name in entries:
                (self.rmdir if node.is_folder else self.unlink)(target)
            self._remove(source)
            entries[name] = node

    replace = rename

    def _find(self, path: Any) -> Inode:
        if isinstance(path, int):
            return self._open[path].node
        return self._files.find(self._files.absolute(path))

    def _changeable(self, path: Any) -> Inode:
        if not (node := self._find(path)).is_writable:
            raise failure(errno.EROFS, str(path))
        return node

    def _remove(self, path: Any) -> None:
        entries, name = self._files.place(self._files.absolute(path))
        del entries[name]

    def _or_else(self, ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
        return lambda fd, *rest: (ours if fd in self._open else theirs)(fd, *rest)


class _Entry:
    def __init__(self, folder: str, name: str) -> None:
        self.name, self.path = name, posixpath.join(folder, name)

    def __fspath__(self) -> str:
        return self.path

    def stat(self, **_: Any) -> os.stat_result:
        return os.stat(self.path)

    def is_dir(self, **_: Any) -> bool:
        return posixpath.isdir(self.path)

    def is_file(self, **_: Any) -> bool:
        return posixpath.isfile(self.path)

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink


class _Scan(Iterator[_Entry]):
    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


def _writes(flags: int) -> bool:
    return bool(flags & os.O_WRONLY)  # on WASI, O_RDWR is O_RDONLY and O_WRONLY together


def _open(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Any = None,
) -> Any:
    """The library's own pure Python `FileIO` calls `os`, and the fast layers go on top of it."""
    file = file if isinstance(file, int) else os.fspath(file)
    raw = _pyio.FileIO(file, mode.replace("t", ""), closefd, opener)
    if buffering == 0 and "b" in mode:
        return raw
    layer = io.BufferedRandom if "+" in mode else io.BufferedReader
    buffered: Any = (layer if raw.readable() else io.BufferedWriter)(raw)
    if "b" in mode:
        return buffered
    text = io.TextIOWrapper(buffered, encoding or "utf-8", errors, newline, buffering == 1)
    vars(text)["mode"] = mode
    return text


def install(files: FileSystem) -> None:
    calls = Calls(files)
    for name in vars(Calls):
        if not name.startswith("_"):
            call = getattr(calls, name)
            if name in _ON_DESCRIPTORS:
                call = calls._or_else(call, getattr(os, name))
            setattr(os, name, call)
    for module, name in _HOLDERS_OF_OPEN:
        if module in sys.modules:
            setattr(sys.modules[module], name, _open)
    # So that a module which the job has written, or was granted, can be imported.
    vars(sys.modules["_frozen_importlib_external"])["_os"] = os
    shutil = vars(sys.modules["shutil"])
    shutil["_rmtree_impl"] = shutil["_rmtree_unsafe"]  # the other needs descriptors of folders
