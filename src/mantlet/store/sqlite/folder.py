"""What the gateways on one state folder tell each other outside the database, which may be lost."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

SEEN = "mantlet.seen"
"""How the files looked when a gateway last knew them to be sound."""
DAMAGED = "mantlet.damaged"
"""Says how records were lost. Nothing writes to the state until a person has deleted it."""

_FORMAT = 1
_SEEN_BYTES = 256  # always the same, so that it can be rewritten on a full disk


class Folder:
    """Held by descriptor, so that nothing is written to another folder that takes its place."""

    def __init__(self, path: Path) -> None:
        self.descriptor = None if sys.platform == "win32" else os.open(path, os.O_RDONLY)

    def join(self) -> None:
        """Count as a running gateway from now on."""
        self._lock("LOCK_SH")

    def is_in_use(self) -> bool:
        """Whether a gateway is running. Ask before `join`."""
        is_refused = self._lock("LOCK_EX", "LOCK_NB")
        self._lock("LOCK_UN")
        return is_refused

    def seen(self) -> list[Any] | None:
        with suppress(ValueError):
            match json.loads(self.read(SEEN)):
                case [version, list(files), str(progress), int(size), int(digest)]:
                    return [files, progress, size, digest] if version == _FORMAT else None
        return None

    def publish(self, seen: list[Any]) -> None:
        self.write(SEEN, json.dumps([_FORMAT, *seen]).ljust(_SEEN_BYTES))

    def read(self, name: str) -> str:
        with suppress(OSError), open(name, errors="replace", opener=self._open) as file:
            return file.read(4096).strip()
        return ""

    def write(self, name: str, text: str) -> None:
        with suppress(OSError), open(self._open(name, os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.write(text.encode(errors="replace"))

    def close(self) -> None:
        if self.descriptor is not None:
            self._lock("LOCK_UN")  # a forked child would keep it
            os.close(self.descriptor)
            self.descriptor = None

    def _open(self, name: str, flags: int) -> int:
        if sys.platform == "win32" or self.descriptor is None:
            raise FileNotFoundError
        return os.open(name, flags | os.O_NOFOLLOW, 0o600, dir_fd=self.descriptor)

    def _lock(self, *flags: str) -> bool:
        """Whether another's lock is in the way."""
        if sys.platform != "win32" and self.descriptor is not None:
            import fcntl

            try:
                fcntl.flock(self.descriptor, sum(getattr(fcntl, flag) for flag in flags))
            except OSError as error:
                return isinstance(error, BlockingIOError)
        return False
