"""What the code is using, as far as it shows inside the sandbox."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import time
from typing import Any

PF_KTHREAD = 0x200000


class Meter:
    """Counts one stretch at a time: a job, or the pause between two."""

    def __init__(self, settings: dict[str, Any], kernel: int) -> None:
        self._settings = settings
        self._measure = everything if settings["is_alone"] else lambda: process(kernel)
        self.begin()

    def begin(self) -> None:
        """Start a new stretch. Its first sample is its zero, so a short job needs none."""
        self._last_cpu: float | None = None
        self.cpu, self.peak, self._most_tasks = 0.0, 0, 0

    def sample(self) -> dict[str, Any]:
        """How the stretch has to end, if it has broken a limit."""
        tasks, total_cpu, resident = self._measure()
        self.cpu += 0 if self._last_cpu is None else max(0, total_cpu - self._last_cpu)
        self._last_cpu = total_cpu
        self.peak, self._most_tasks = max(self.peak, resident), max(self._most_tasks, tasks)
        if self.cpu >= self._settings["cpu_seconds"]:
            return {"exit_code": 128 + signal.SIGXCPU, "limit": "cpu"}
        if tasks > self._settings["processes"]:
            return {"exit_code": 128 + signal.SIGKILL, "limit": "processes"}
        return {}

    def limit_behind_failure(self) -> str | None:
        self.sample()
        if self._most_tasks >= self._settings["processes"]:
            return "processes"
        writable = [name for name in (".", "/dev/shm") if os.access(name, os.W_OK)]  # noqa: S108
        return "disk" if any(not os.statvfs(name).f_bavail for name in writable) else None


def everything() -> tuple[int, float, int]:
    """The tasks, CPU seconds and resident bytes of everything in the sandbox but ourselves."""
    tasks = ticks = pages = 0
    for name in os.listdir("/proc"):
        if name.isdigit() and int(name) != os.getpid():
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
                if not int(fields[6]) & PF_KTHREAD:
                    tasks += max(1, int(fields[17]))
                    ticks += sum(map(int, fields[11:15]))
                    pages += int(fields[21])
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = ticks / os.sysconf("SC_CLK_TCK") + reaped.ru_utime + reaped.ru_stime
    return tasks, cpu, pages * resource.getpagesize()


def process(pid: int) -> tuple[int, float, int]:
    """Without /proc, only the CPU time of the kernel's own process is known."""
    try:
        return 1, time.clock_gettime(~pid << 3 | 2), 0  # as clock_getcpuclockid names its clock
    except OSError:
        return 0, 0.0, 0
