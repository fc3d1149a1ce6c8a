"""A file that has no name and is never on a disk. Linux only."""

import ctypes
import os
from typing import BinaryIO

_CLOSE_ON_EXEC = 1


def memory_file(data: bytes) -> BinaryIO:
    """It holds `data`, and is read from the start."""
    # A Python that was built against an old C library, as conda's is, has no `os.memfd_create`.
    create = getattr(ctypes.CDLL(None, use_errno=True), "memfd_create", None)
    if create is None:
        raise OSError("the C library has no memfd_create, which came with glibc 2.27")
    if (fd := create(b"mantlet", _CLOSE_ON_EXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    file = os.fdopen(fd, "w+b")
    file.write(data)
    file.flush()
    file.seek(0)
    return file
