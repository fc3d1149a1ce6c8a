"""Keeps stored times true when the system's clock is set.

Times are stored as Unix times, with a `Clock` beside them. It compares the system's clock with the
time since the machine started, which nobody can set and which goes on during sleep. After a jump:

- a restriction keeps the time that it had left;
- a permission ends as soon as either of the two says so.

Across a restart, or on another machine, there is nothing to compare with. An earlier time then
counts as no time at all for a restriction, and ends a permission. A later time is believed, less
what the clock had been set back by.
"""

import os
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

SKEW_SECONDS = 30
"""How far a machine's clock may be behind another's before that counts as a jump."""
_SLACK_SECONDS = 1
_BOOTS = 8
_ENDED = -(10.0**10)
# Linux's CLOCK_MONOTONIC stops during sleep, and that of macOS does not.
_STEADY = getattr(time, "CLOCK_BOOTTIME", getattr(time, "CLOCK_MONOTONIC", None))


def wall() -> float:
    """The system's clock, in Unix seconds."""
    return time.time()


def steady() -> float:
    """Seconds since the machine started."""
    return time.monotonic() if _STEADY is None else time.clock_gettime(_STEADY)


@cache
def boot() -> str:
    """Names the start that `steady` counts from. Without Linux's name, each process has its own."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text("ascii")[:8]
    except OSError:
        return os.urandom(4).hex()


class Jump(NamedTuple):
    """The seconds to add to the stored times of each kind."""

    restrictions: float
    permissions: float


class Clock(Struct, array_like=True):
    """What the times that are stored beside it were counted by."""

    at: float = 0
    """When it was last read."""
    starts: dict[str, float] = {}
    """When each of the last few boots that have read it began, by those times."""
    behind: float = 0
    """How far it has been set back, and may yet come forward again unseen."""
    is_unsteady: bool = False
    """Both clocks have gone back together, as in a restored virtual machine."""

    def read(self) -> Jump | None:
        """Bring `at` up to now. Whoever is given a jump must move the stored times by it."""
        now, name = time.time(), boot()
        start = now - steady()
        is_known = name in self.starts
        moved = start - self.starts[name] if is_known else 0
        if -_SLACK_SECONDS < moved < _SLACK_SECONDS:
            if is_known and now >= self.at and not self.is_unsteady:  # as for nearly every call
                self.at = now
                return None
            moved = 0
        jump = Jump(moved, min(moved, 0)) if moved else None
        passed = now - self.at - moved
        if passed < -SKEW_SECONDS:
            jump, self.is_unsteady = Jump(now - self.at, _ENDED), is_known
        elif (self.is_unsteady or not is_known) and SKEW_SECONDS < self.behind - moved <= passed:
            jump = Jump(self.behind, min(moved, 0))
        if jump or not is_known:
            by = jump.restrictions if jump else 0
            others = [(key, began + by) for key, began in self.starts.items() if key != name]
            self.starts = dict([*others, (name, round(start, 3))][-_BOOTS:])
            self.behind = max(0, self.behind - by)
        self.at = now
        return jump


class Deadline:
    """The end of a permission that is kept in memory."""

    def __init__(self, seconds: float) -> None:
        self._wall, self._steady = wall() + seconds, steady() + seconds

    def has_passed(self) -> bool:
        """Whether either clock says so."""
        return wall() >= self._wall or steady() >= self._steady
