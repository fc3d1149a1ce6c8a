"""What the gateways on one state folder tell each other outside the database, which may be lost."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from mantlet.store.sqlite.locks import FLOCK

SEEN = "mantlet.seen"
"""How the files looked when a gateway last knew them to be sound."""
DAMAGED = "mantlet.damaged"
"""Says how records were lost. Nothing writes to the state until a person has deleted it."""

_FORMAT = 1
_F_OFD_GETLK, _F_OFD_SETLK = 36, 37  # a Python built against an old C library lacks the names
_SEEN_BYTES = 256  # always the same, so that it can be rewritten on a full disk


class StateFolder:
    """Held by descriptor, so that nothing is written to another folder that takes its place."""

    def __init__(self, path: Path) -> None:
        self.descriptor = None if sys.platform == "win32" else os.open(path, os.O_RDONLY)

    def join(self) -> None:
        """Count as a running gateway from now on."""
        self._lock("take")

    def is_in_use(self) -> bool:
        """Whether a gateway is running. Ask before `join`."""
        return self._lock("test")

    def seen(self) -> list[Any] | None:
        with suppress(OSError, ValueError), open(SEEN, "rb", opener=self._open) as file:
            match json.loads(file.read(4096)):
                case [version, list(files), str(progress), int(size), int(digest)]:
                    return [files, progress, size, digest] if version == _FORMAT else None
        return None

    def publish(self, seen: list[Any]) -> None:
        self.write(SEEN, json.dumps([_FORMAT, *seen]).ljust(_SEEN_BYTES))

    def write(self, name: str, text: str) -> None:
        with suppress(OSError), open(self._open(name, os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.write(text.encode(errors="replace"))

    def close(self) -> None:
        if self.descriptor is not None:
            self._lock("drop")  # a forked child would keep it
            os.close(self.descriptor)
            self.descriptor = None

    def _open(self, name: str, flags: int) -> int:
        if sys.platform == "win32" or self.descriptor is None:
            raise FileNotFoundError
        return os.open(name, flags | os.O_NOFOLLOW, 0o600, dir_fd=self.descriptor)

    def _lock(self, action: Literal["take", "test", "drop"]) -> bool:
        """Whether a gateway's lock is in the way."""
        if sys.platform == "win32" or self.descriptor is None:
            return False
        import fcntl

        try:
            if sys.platform == "linux":  # not with flock, which scripts use on any folder
                kind = {"take": fcntl.F_RDLCK, "test": fcntl.F_WRLCK, "drop": fcntl.F_UNLCK}[action]
                command = _F_OFD_GETLK if action == "test" else _F_OFD_SETLK
                answer = fcntl.fcntl(self.descriptor, command, FLOCK.pack(kind, 0, 0, 0, 0))
                return bool(FLOCK.unpack(answer)[0] == fcntl.F_RDLCK)
            if action == "test":
                fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(self.descriptor, fcntl.LOCK_SH if action == "take" else fcntl.LOCK_UN)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False
