"""Installed servers and packages. Gateways share them, and none changes one that another may use.

KEY/lock        held by whoever installs or tidies
KEY/current     a link to the newest finished install
KEY/NAME/       an install, on which each gateway that uses it holds a shared lock
"""

import asyncio
import contextlib
import fcntl
import hashlib
import json
import os
import secrets
import shutil
import time
from collections.abc import AsyncIterator
from pathlib import Path

from mantlet.system.cache import cache_folder


class InstallFolder:
    """The installs of one server or list of packages. Use all but `release` inside `locked`."""

    def __init__(self, name: str, identity: object, layout: str = "servers-1") -> None:
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        self.folder = cache_folder() / layout / f"{name.rpartition('/')[2][:60]}-{digest[:20]}"
        self._current = self.folder / "current"
        self._held: list[int] = []

    @contextlib.asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        info = self.folder.parent.stat()
        if info.st_uid != os.geteuid() or info.st_mode & 0o022:
            raise PermissionError(f"others can write to {self.folder.parent}")
        self.folder.mkdir(exist_ok=True)
        with open(self.folder / "lock", "a") as lock:  # noqa: ASYNC230 - nothing is read or written
            while not _try_lock(lock.fileno()):  # noqa: ASYNC110 - the holder is another process
                await asyncio.sleep(0.1)
            yield

    def current(self) -> Path | None:
        return self._current.resolve() if self._current.exists() else None

    def age_seconds(self) -> float:
        return time.time() - self._current.lstat().st_mtime

    def new(self) -> Path:
        install = self.folder / secrets.token_hex(4)
        install.mkdir()
        return install

    def publish(self, install: Path) -> None:
        link = self.folder / "next"
        link.unlink(missing_ok=True)
        link.symlink_to(install.name)
        link.replace(self._current)

    def hold(self, install: Path) -> None:
        self._held.append(os.open(install, os.O_RDONLY))
        fcntl.flock(self._held[-1], fcntl.LOCK_SH | fcntl.LOCK_NB)

    def release(self) -> None:
        while self._held:
            os.close(self._held.pop())

    def tidy(self) -> None:
        """Remove unfinished installs, and old ones that nobody runs."""
        for install in self.folder.iterdir():
            if install.is_dir() and not install.is_symlink() and install != self.current():
                fd = os.open(install, os.O_RDONLY)
                if _try_lock(fd):
                    shutil.rmtree(install, ignore_errors=True)
                os.close(fd)


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
