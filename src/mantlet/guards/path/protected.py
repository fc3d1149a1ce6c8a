"""Mantlet's own files, recognised by name and by identity."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from mantlet.guards.path.resolve import Target, Unresolvable, resolve
from mantlet.guards.path.rules import folded


class Protected:
    def __init__(self, paths: Iterable[str]) -> None:
        self._paths: list[str] = []
        self._names: set[tuple[str, ...]] = set()
        for path in paths:
            try:
                target = resolve(os.path.join(os.getcwd(), path))
            except Unresolvable:
                raise ValueError(f"cannot protect {path!r}: the path does not resolve.") from None
            self._paths.append(target.path)
            # Whoever replaces a link on the way to the config replaces the config.
            self._names.update(map(folded, [target.path, *target.aliases]))

    def covers(self, target: Target) -> bool:
        """Whether `target` is a protected file, or lies in a protected folder."""
        if not self._paths:
            return False
        for names in map(folded, [target.path, *target.aliases]):
            if any(names[: len(own)] == own for own in self._names):
                return True
        # Hard links and bind mounts give a file names that no resolving reveals.
        info = target.info
        linked = info is not None and stat.S_ISREG(info.st_mode) and info.st_nlink > 1
        passed = {(step.st_dev, step.st_ino) for step in target.passed}
        return not passed.isdisjoint(self._identities(deep=linked))

    def lies_below(self, folder: str) -> bool:
        """Whether moving or replacing `folder` would take a protected file with it."""
        names = folded(folder)
        return any(own[: len(names)] == names for own in self._names)

    def _identities(self, *, deep: bool) -> Iterator[tuple[int, int]]:
        """Read afresh each time: editors replace files, and databases add them."""
        paths = list(self._paths)
        if deep:
            for top in self._paths:
                for folder, below, files in os.walk(top):
                    if folder != top:  # our secrets lie near the top, and the cache is large
                        below.clear()
                    paths += [os.path.join(folder, name) for name in files]
        for path in paths:
            with suppress(OSError):  # not there yet, or closed: its name still protects it
                info = os.stat(path)
                yield info.st_dev, info.st_ino
