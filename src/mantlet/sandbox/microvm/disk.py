"""A choice of the host's files, and the ext4 image of it. Making one takes no privileges."""

import contextlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mantlet.sandbox.microvm import host

_BLOCK = 4096


class File(NamedTuple):
    """A host file to copy, as it was when it was listed."""

    source: str
    identity: tuple[int, int]
    size: int
    changed: int


class Link(NamedTuple):
    """A symbolic link to make on the disk."""

    target: str


class Disk:
    """Every entry's parents are folders, so writing one out never passes through a link."""

    def __init__(self, hidden: tuple[str, ...]) -> None:
        self.entries: dict[str, File | Link | None] = {"/": None}
        """By path on the disk, parents first. `None` is a folder."""
        self._hidden = {os.path.realpath(path) for path in hidden}
        self._below_hidden = tuple(f"{path}/" for path in self._hidden)

    def add_folder(self, path: str) -> bool:
        """False if a link or a file is in the way."""
        if path not in self.entries and self.add_folder(os.path.dirname(path)):
            self.entries[path] = None
        return self.entries.get(path, True) is None

    def add(self, path: str, skip: Callable[[str], bool] = lambda _: False) -> None:
        """Add a host path where it stands, with the links that lead to it."""
        if not os.path.exists(path):
            return
        here = "/"
        parts = PurePosixPath(path).parts[1:]
        for index, part in enumerate(parts):
            step = os.path.normpath(os.path.join(here, part))
            if os.path.islink(step):
                self.add_copy(step, step)
                self.add(os.path.join(here, os.readlink(step), *parts[index + 1 :]), skip)
                return
            if part == "..":
                self.add_folder(here)
            here = step
        self.add_copy(here, here, skip)

    def add_copy(self, source: str, at: str, skip: Callable[[str], bool] = lambda _: False) -> None:
        """Links are kept and not followed. Devices, sockets and pipes are left out."""
        is_hidden = source in self._hidden or source.startswith(self._below_hidden)
        if is_hidden or not self.add_folder(os.path.dirname(at)):
            return
        with contextlib.suppress(FileNotFoundError, PermissionError):
            status = os.lstat(source)
            if stat.S_ISLNK(status.st_mode):
                self.entries.setdefault(at, Link(os.readlink(source)))
            elif stat.S_ISREG(status.st_mode):
                file = File(source, _identity(status), status.st_size, status.st_ctime_ns)
                self.entries.setdefault(at, file)
            elif stat.S_ISDIR(status.st_mode) and self.add_folder(at):
                for name in sorted(os.listdir(source)):
                    if not skip(f"{source}/{name}"):
                        self.add_copy(f"{source}/{name}", f"{at}/{name}", skip)

    def files(self) -> Iterator[File]:
        return (entry for entry in self.entries.values() if isinstance(entry, File))

    def write(self, image: Path) -> None:
        """Uses the folder that `image` is in for its own work."""
        top = image.with_name("files")
        size = 0
        for path, entry in self.entries.items():
            to = Path(f"{top}{path}")
            if entry is None:
                to.mkdir()
                to.chmod(0o755)
            elif isinstance(entry, Link):
                to.symlink_to(entry.target)
            else:
                size += _copy(entry, to)
        count = len(self.entries) + 64
        blocks = int(size / _BLOCK * 1.05) + 2 * count + 1024
        host.output_of(
            host.program("mke2fs", "e2fsprogs"),
            *("-q", "-t", "ext4", "-b", str(_BLOCK), "-N", str(count), "-m", "0"),
            *("-O", "none,extent,filetype,sparse_super,large_file"),
            *("-d", str(top), str(image), str(blocks)),
        )


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _copy(file: File, to: Path) -> int:
    """Return its size. What we may not read is left out, as is what has been swapped since."""
    try:
        fd = os.open(file.source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except (FileNotFoundError, PermissionError):
        return 0
    with open(fd, "rb") as source:
        status = os.fstat(fd)
        if _identity(status) != file.identity:
            return 0
        with to.open("xb") as copy:
            shutil.copyfileobj(source, copy)
    to.chmod(0o755 if status.st_mode & 0o111 else 0o644)
    os.utime(to, ns=(status.st_mtime_ns,) * 2)  # or Python would distrust its compiled files
    return to.stat().st_size
