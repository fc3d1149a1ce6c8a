"""Tells cheaply whether a file has changed."""

import os

Stamp = tuple[int, ...]


def stamp_of(file: str | None) -> Stamp:
    """It differs once the file is written or replaced, or a link on the way leads elsewhere."""
    if file is None:
        return ()
    try:
        found = os.stat(file)
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
