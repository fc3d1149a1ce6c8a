"""The clocks of this process's machine. A test may not set the real ones, so they are patched."""

import itertools
import time

HOUR, DAY, YEAR = 3600, 86400, 365 * 86400


class Machine:
    def __init__(self, monkeypatch):
        self._wall = self._steady = 0
        self._patch, self._boots = monkeypatch.setattr, itertools.count()
        wall, wall_ns, steady = time.time, time.time_ns, time.clock_gettime
        self._patch(time, "time", lambda: wall() + self._wall)
        self._patch(time, "time_ns", lambda: wall_ns() + self._wall * 10**9)
        self._patch(time, "clock_gettime", lambda which: steady(which) + self._steady)

    def set_clock(self, by):
        self._wall += by

    def wait(self, seconds):
        """Awake or asleep."""
        self._wall += seconds
        self._steady += seconds

    def restart(self):
        name = f"boot{next(self._boots)}"
        for module in ("system.clock", "controls.approvals.rows", "audit.retention"):
            self._patch(f"mantlet.{module}.boot", lambda: name)
