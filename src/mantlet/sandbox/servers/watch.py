"""Tells the audit log what a sandboxed server was denied, and what it used."""

import asyncio
import contextlib
import os
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from mantlet.model import Finding, Json
from mantlet.sandbox import watching
from mantlet.sandbox.contract import Run
from mantlet.system.background import Background

Note = Callable[[Json], Awaitable[None]]

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
_FIRST_SAMPLE, _LONGEST_SAMPLE = 0.1, 5.0


class ServerWatch:
    """A server chooses how many calls it is denied, so it must not choose how many records."""

    def __init__(self, note: Note) -> None:
        self._note = note
        self._denied: Counter[str] = Counter()
        self._waiting = asyncio.Event()
        self._background = Background()
        self._background.spawn(self._report_denied())

    def denied(self, syscall: str) -> None:
        self._denied[syscall] += 1
        self._waiting.set()

    async def note(self, what: str, fields: Json) -> None:
        await self._note({"what": what, **fields})

    async def ended(self, run: Run, *, sampled: bool) -> None:
        fields = watching.notes(run) | ({"sampled": True} if sampled else {})
        if run.limit:
            fields["findings"] = [
                Finding("sandbox.limit", f"the server hit its {run.limit} limit.")
            ]
        await self.note("ended", fields)

    async def close(self) -> None:
        self._background.cancel()
        await self._background.wait()
        await self._flush()

    async def _report_denied(self) -> None:
        pause = _FIRST_PAUSE
        while await self._waiting.wait():
            self._waiting.clear()
            await self._flush()
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _flush(self) -> None:
        if self._denied:
            counts = watching.notes(Run(syscalls=dict(self._denied)))["syscalls"]
            self._denied.clear()
            found = Finding("sandbox.syscall", "the server made system calls that are denied.")
            await self.note("denied", {"syscalls": counts, "findings": [found]})


async def sample(pid: int, run: Run) -> None:
    """Keep `run` up to date from /proc, where no cgroup counts for us. It can miss a short peak."""
    pause = _FIRST_SAMPLE
    while True:
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_SAMPLE)
        used = await asyncio.to_thread(list, _usage(pid))
        run.peak_memory_bytes = max(run.peak_memory_bytes, sum(memory for memory, _ in used))
        run.cpu_seconds = max(run.cpu_seconds, sum(seconds for _, seconds in used))


def _usage(pid: int) -> Iterator[tuple[int, float]]:
    """The peak memory and CPU time of a process and of each one beneath it."""
    waiting = [str(pid)]
    while waiting:
        process = Path("/proc", waiting.pop())
        with contextlib.suppress(OSError):
            for listing in process.glob("task/*/children"):
                waiting += listing.read_text().split()
            peak = re.search(rb"(?m)^VmHWM:\s*(\d+)", (process / "status").read_bytes())
            # Its own user and system time, and those of the children that it has reaped.
            ticks = (process / "stat").read_bytes().rpartition(b")")[2].split()[11:15]
            yield (
                int(peak[1]) * 1024 if peak else 0,
                sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"),
            )
