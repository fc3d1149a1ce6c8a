"""Replaces a file in one step, so that a client never reads half of it."""

import contextlib
import errno
import os
import stat
import sys
import tempfile
from collections.abc import Callable


def write_atomically(file: str, data: bytes, last_check: Callable[[], None] | None = None) -> None:
    """Links to the file, its mode and its owner stay. A new file is for its owner alone."""
    target = os.path.realpath(file)
    old = os.stat(target) if os.path.exists(target) else None
    if old and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    descriptor, draft = tempfile.mkstemp(prefix=".mantlet-", dir=os.path.dirname(target))
    try:
        with open(descriptor, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(descriptor)
        if old:
            new = os.stat(draft)
            if sys.platform != "win32" and (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
                os.chown(draft, old.st_uid, old.st_gid)
            os.chmod(draft, stat.S_IMODE(old.st_mode))
        if last_check:
            last_check()
        os.replace(draft, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(draft)
