"""Notices that the files of an open database were deleted, replaced, cut short or written over.

SQLite itself would go on, and report success. The `-shm` file says what the other two must hold:
see https://sqlite.org/walformat.html. Windows lets nobody delete them, and they are not read there.
"""

import os
import struct
import sys
import time
import zlib
from typing import Any

from mantlet.store.contract import StoreError
from mantlet.store.sqlite.folder import StateFolder
from mantlet.store.sqlite.locks import borrowed

SUFFIXES = ("", "-wal", "-shm")

# Of the index: page size, frames, pages, the last frame's checksum, salt, frames copied to the
# database, and frames that a checkpoint has set out to copy.
_INDEX = struct.Struct("=14xHIIII8s56xI28xI4x")
_COMMITS = struct.Struct("=8xI20x8s56xI28xI4x")  # the count of commits, then as from the salt on
_FRAME = struct.Struct(">8sII")  # the end of a frame's header: its salt and checksum
_TICK_NS, _TRUST_NS = 20_000_000, 1_000_000_000
_SAMPLE_BYTES = 256 << 10  # the root page of every table lies in here


class Disturbed(StoreError):
    """One of the files, named by its suffix, is no longer what SQLite made it."""

    def __init__(self, suffix: str, how: str, *, is_moved: bool = False) -> None:
        super().__init__(how)
        self.suffix = suffix
        self.is_moved = is_moved


class FileWatch:
    """Compares the files with SQLite's index, and with what was seen before."""

    def __init__(self, path: str, folder: StateFolder, *, is_gateway: bool) -> None:
        self._paths = [path + suffix for suffix in SUFFIXES]
        self._folder = folder
        self._listing = 0, 0  # the folder's time, and when its files were compared
        self._is_gateway = is_gateway
        self._files = [os.stat(name).st_ino for name in self._paths]
        self._main, self._index = borrowed(path), borrowed(self._paths[2])
        self._wal = os.open(self._paths[1], os.O_RDONLY)  # SQLite takes no lock on this one
        self._frame = 0, b"", b""  # the last one that was seen: where, its salt, and `_FRAME`
        self._stamp: tuple[object, ...] = ()
        self._seen: list[Any] | None = None
        self._index_bytes = 0
        self._is_shared = False
        self.index = b""
        """The index as it was at the last check."""
        self.is_at_rest = False
        """Whether the next commit starts the log over."""

    def start(self, *, is_in_use: bool) -> None:
        """What gateways have seen counts only while one runs: a restore in between is in order."""
        self._is_shared = is_in_use
        self.check()
        self._is_shared = self._is_gateway

    def check(self) -> int:
        """Return the size of the write-ahead log, or raise `Disturbed`. Every commit calls this."""
        # No file comes or goes, and the folder is not renamed, without a change of its time. One
        # look at that, by descriptor, costs far less than three by name. The time is not trusted
        # while it is fresh, nor for long: it may be coarse, and a folder above may have moved.
        changed, compared = self._listing
        now, descriptor = time.time_ns(), self._folder.descriptor
        folder_time = 0 if descriptor is None else os.fstat(descriptor).st_ctime_ns
        if not (
            folder_time == changed
            and 0 < changed < compared - _TICK_NS
            and compared <= now < compared + _TRUST_NS
        ):
            compare_files(self._paths[0], self._files)
            if (size := os.path.getsize(self._paths[2])) < self._index_bytes:
                raise Disturbed("-shm", "cut short")
            self._index_bytes, self._listing = size, (folder_time, now)
        return self.check_contents()

    def check_contents(self, tries: int = 5) -> int:
        """`check`, for what is inside the files that we hold, wherever they now are."""
        if sys.platform == "win32" or self._main is None or self._index is None or not tries:
            return os.lseek(self._wal, 0, os.SEEK_END)
        index = self.read_index()
        if not index.startswith(index[48:96]):  # a commit is rewriting its two copies
            return self.check_contents(tries - 1)
        page, frames, _, sum1, sum2, salt, copied, begun = _INDEX.unpack(index)
        self.index, self.is_at_rest = index, copied == frames
        size, main = os.lseek(self._wal, 0, os.SEEK_END), os.fstat(self._main)
        stamp = main.st_mtime_ns, main.st_size, salt, copied, begun
        try:
            if frames:
                # A cut during a commit leaves a hole before a sound last frame, so read the one
                # that was last a check ago.
                end = 32 + frames * (24 + page)
                last = end - page - 24, salt, _FRAME.pack(salt, sum1, sum2)
                is_new = self._frame[1] != salt
                offset, _, expected = last if is_new else self._frame
                if (
                    size < end
                    or os.pread(self._wal, 16, offset + 8) != expected
                    or (is_new and os.pread(self._wal, 8, 16) != salt)
                ):
                    raise Disturbed("-wal", "cut short or written over")
                self._frame = last
            if stamp != self._stamp:
                self._check_main(self._main, index)
                self._stamp = stamp
        except Disturbed:
            # Without the lock, a finding holds only if nobody has written meanwhile.
            if self.read_index() == index:
                raise
            return self.check_contents(tries - 1)
        return size

    def read_index(self) -> bytes:
        """Empty where it cannot be read. SQLite maps this file, and would crash on a short one."""
        if sys.platform == "win32" or self._index is None:
            return b""
        index = os.pread(self._index, _INDEX.size, 0)
        if len(index) < _INDEX.size:
            raise Disturbed("-shm", "cut short")
        return index

    def is_one_commit_after(self, index: bytes) -> bool:
        """Whether exactly one commit has followed `index`. False if that cannot be told."""
        if not (now := self.read_index()) or not index:
            return False
        # A recovery starts the count anew, but it also changes the checkpoint's progress.
        count, salt, copied, begun = _COMMITS.unpack(index)
        return _COMMITS.unpack(now) == (count + 1, salt, copied, begun)

    def holds(self, suffix: str) -> bool:
        """Whether the file of this name is still the one that we opened."""
        place = SUFFIXES.index(suffix)
        return _inode(self._paths[place]) == self._files[place]

    def close(self) -> None:
        self._main = self._index = None
        os.close(self._wal)

    def _check_main(self, main: int, index: bytes) -> None:
        """Only a checkpoint may change the database, and every checkpoint shows in the index."""
        page, frames, pages, _, _, salt, copied, begun = _INDEX.unpack(index)
        is_settled = copied == begun <= frames
        size = os.fstat(main).st_size
        digest = zlib.crc32(os.pread(main, _SAMPLE_BYTES, 0)) if is_settled else 0
        if _INDEX.unpack(self.read_index())[5:] != (salt, copied, begun):
            return
        now = [self._files, f"{salt.hex()} {copied} {begun}", size, digest]
        shared = self._folder.seen() if self._is_shared else None
        if not size:
            raise Disturbed("", "cut short")
        for seen in (self._seen, shared):
            if seen and seen[:2] == now[:2] and seen != now:
                if is_settled or size < min(seen[2], pages * page):
                    raise Disturbed("", "cut short or written over")
                return
        self._seen = now
        if self._is_gateway and now != shared:
            self._folder.publish(now)


def compare_files(path: str, inodes: list[int]) -> None:
    for suffix, inode in zip(SUFFIXES, inodes, strict=False):
        if _inode(path + suffix) != inode:
            raise Disturbed(suffix, "deleted or replaced", is_moved=True)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None
