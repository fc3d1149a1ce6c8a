"""Limits that bind all of a sandbox's processes together, where Linux lets us make cgroups.

Everything is made beneath our own cgroup: a folder for each `Cgroups`, and one in it for each
sandbox. Version 2 is used only where our cgroup has been delegated to us.
"""

import asyncio
import contextlib
import errno
import itertools
import os
import re
import secrets
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from mantlet.sandbox.contract import Limit, Limits, Run, SandboxFailed
from mantlet.system.children import Janitor

START_CORES = 2
"""The quota of a costly start. Under the job's own, it would use up the job's first share."""

_CONTROLLER_OF_LIMIT = {"cpu_cores": "cpu", "memory_mb": "memory", "processes": "pids"}
_CONTROLLERS = ("cpu", "cpuacct", "memory", "pids")

# The longest that Linux allows, so that a start or a short job fits into one period's share.
_PERIOD_MICROSECONDS = 1_000_000

# By version: the controller, its file, and what to write there.
_SETTINGS = (
    (1, "cpu", "cpu.cfs_period_us", "{period}"),
    (1, "cpu", "cpu.cfs_quota_us", "{quota}"),
    (1, "memory", "memory.limit_in_bytes", "{memory}"),
    (1, "memory", "memory.memsw.limit_in_bytes", "{memory}"),
    (1, "memory", "memory.swappiness", "0"),
    (1, "pids", "pids.max", "{tasks}"),
    (2, "cpu", "cpu.max", "{quota} {period}"),
    (2, "memory", "memory.max", "{memory}"),
    (2, "memory", "memory.swap.max", "0"),
    (2, "pids", "pids.max", "{tasks}"),
)
_ONLY_WITH_SWAP = {"memory.memsw.limit_in_bytes", "memory.swappiness", "memory.swap.max"}

# What is counted: the controller, its file, the line's key, and the factor to our unit.
_COUNTERS = {
    "kills": [
        ("memory", "memory.oom_control", "oom_kill", 1),
        ("memory", "memory.events", "oom_kill", 1),
    ],
    "refused_forks": [("pids", "pids.events", "max", 1)],
    "peak": [("memory", "memory.max_usage_in_bytes", "", 1), ("memory", "memory.peak", "", 1)],
    "nanoseconds": [("cpuacct", "cpuacct.usage", "", 1), ("cpu", "cpu.stat", "usage_usec", 1000)],
}

# In version 2 a cgroup that hands controllers down may hold no process, so ours move in here.
_LEAF = "mantlet-main"
_PROC = Path("/proc")

_JOIN = 'while [ "$1" != -- ]; do echo 0 >"$1" || exit 125; shift; done; shift; exec "$@"'
_SWEEP = """
for top; do
  tries=0
  while [ -d "$top" ] && [ $((tries += 1)) -le 100 ]; do
    for group in "$top"/*/; do
      while read -r pid; do [ "$pid" -gt 0 ] && kill -s KILL "$pid"; done <"$group/cgroup.procs"
      rmdir "$group"
    done
    rmdir "$top" || sleep 0.05
  done
done
"""


class Cgroup:
    """The cgroup of one sandbox."""

    def __init__(self, folders: dict[str, Path], versions: dict[Path, int]) -> None:
        self._folders = folders
        self._versions = versions
        self._own_bytes = 0
        self._observed = {"nanoseconds": 0, "refused_forks": 0}

    @property
    def counts_cpu(self) -> bool:
        """Whether `cpu_seconds` is known."""
        return (
            "cpuacct" in self._folders or self._versions.get(self._folders.get("cpu", _PROC)) == 2
        )

    def cpu_seconds(self) -> float:
        """The CPU time that its processes have used so far."""
        return self._count("nanoseconds") / 1e9

    def wrap(self, argv: Sequence[str]) -> list[str]:
        """A command that joins the group and then becomes `argv`.

        It has to start as our own user. Use `add` for a child that starts as another.
        """
        # Moving one thread spares the kernel a global lock, and a shell has only one.
        doors = [
            str(f / ("tasks" if v == 1 else "cgroup.procs")) for f, v in self._versions.items()
        ]
        return ["/bin/sh", "-c", _JOIN, "sh", *doors, "--", *argv] if doors else list(argv)

    def add(self, pid: int) -> None:
        """Move a process in, with all that it has started. Memory in use so far is not counted."""
        try:
            for member in _family(pid):
                for folder in self._versions:
                    with contextlib.suppress(ProcessLookupError):
                        _write(folder / "cgroup.procs", str(member))
        except OSError as error:
            raise SandboxFailed(f"it could not join its cgroup: {error}") from None

    def observe(self, run: Run) -> None:
        """Add what the kernel has counted. CPU time and refused forks count since the last call."""
        before, self._observed = self._observed, {key: self._count(key) for key in self._observed}
        new = {key: count - before[key] for key, count in self._observed.items()}
        # What is beyond the machinery's allowance is the code's, whatever the code has claimed.
        peak = self._count("peak")
        run.peak_memory_bytes = max(run.peak_memory_bytes, peak - self._own_bytes) or peak
        run.cpu_seconds = max(run.cpu_seconds, new["nanoseconds"] / 1e9)
        if run.limit is None:
            if self._count("kills"):  # also of a helper process that the code did not miss
                run.limit = "memory"
            elif run.exit_code and new["refused_forks"]:
                run.limit = "processes"

    def limit_broken(self, cpu_seconds: float) -> Limit | None:
        """Whether a process was killed for memory, or more CPU time was used since `observe`."""
        if self._count("kills"):
            return "memory"
        used = (self._count("nanoseconds") - self._observed["nanoseconds"]) / 1e9
        return "cpu" if used > cpu_seconds else None

    async def remove(self) -> None:
        """End what is still inside. A group that stays busy is left to `Cgroups.close`."""
        for _ in range(400):
            if all([_try_removing(folder) for folder in self._versions]):  # noqa: C419 - try each
                return
            await asyncio.sleep(0.005)

    def limit_cpu(self, cores: float) -> None:
        """Change the quota, for a sandbox whose start alone would use up the job's first share."""
        try:
            self._set(_quota(cores), only="cpu")
        except OSError as error:
            raise SandboxFailed(f"its CPU quota could not be set: {error}") from None

    def _make(self, limits: Limits, extra_memory_mb: int, extra_processes: int) -> None:
        self._own_bytes = extra_memory_mb << 20
        values = {
            **_quota(limits.cpu_cores),
            "memory": (limits.memory_mb + extra_memory_mb) << 20,
            "tasks": limits.processes + extra_processes,
        }
        for made in self._versions:
            made.mkdir()
        self._set(values)

    def _set(self, values: dict[str, int], only: str | None = None) -> None:
        for version, controller, name, text in _SETTINGS:
            folder = self._folders.get(controller)
            if not folder or self._versions[folder] != version or only not in (None, controller):
                continue
            try:
                _write(folder / name, text.format_map(values))
            except OSError as error:
                # Version 1 refuses a quota above an ancestor's, which then binds instead.
                is_bound = name == "cpu.cfs_quota_us" and error.errno == errno.EINVAL
                if not (is_bound or (name in _ONLY_WITH_SWAP and not (folder / name).exists())):
                    raise

    def _count(self, what: str) -> int:
        for controller, name, key, factor in _COUNTERS[what]:
            if folder := self._folders.get(controller):
                for line in _read(f"{folder}/{name}").splitlines():
                    label, _, number = line.rpartition(" ")
                    if label == key:
                        return int(number) * factor
        return 0


class Cgroups:
    """Makes a cgroup for each sandbox, and knows which limits it cannot enforce."""

    def __init__(self) -> None:
        self.unenforced = list(_CONTROLLER_OF_LIMIT)
        """The fields of `Limits` for which this host gives us no cgroup."""
        self._folders: dict[str, Path] = {}
        self._versions: dict[Path, int] = {}
        self._janitor: Janitor | None = None
        self._numbers = itertools.count(1)

    @classmethod
    async def open(cls) -> Self:
        """Never fails: whatever cannot be had is named in `unenforced`."""
        self = cls()
        name = f"mantlet-{os.getpid()}-{secrets.token_hex(4)}"
        homes = [(home / name, version, names) for home, version, names in _homes()]
        with contextlib.suppress(OSError):
            # First, so that no folder ever exists without it.
            self._janitor = Janitor(_SWEEP, *(str(top) for top, _, _ in homes)) if homes else None
            for top, version, controllers in homes:
                with contextlib.suppress(OSError):
                    self._take(top, version, controllers)
        self.unenforced = [n for n, c in _CONTROLLER_OF_LIMIT.items() if c not in self._folders]
        return self

    def create(self, limits: Limits, extra_memory_mb: int = 0, extra_processes: int = 0) -> Cgroup:
        """The extras are for the sandbox's own machinery. A thread counts as a process."""
        name = str(next(self._numbers))
        versions = {top / name: version for top, version in self._versions.items()}
        group = Cgroup({c: top / name for c, top in self._folders.items()}, versions)
        try:
            group._make(limits, extra_memory_mb, extra_processes)
        except OSError as error:
            for folder in versions:
                _try_removing(folder)
            raise SandboxFailed(f"its cgroup could not be made: {error}") from None
        return group

    async def close(self) -> None:
        janitor, self._janitor = self._janitor, None
        if janitor:
            await janitor.run()

    def _take(self, top: Path, version: int, controllers: list[str]) -> None:
        top.mkdir()
        if version == 2:
            _hand_down(top, controllers)
        # A kernel can have the controller and yet be built without quotas.
        quota = top / ("cpu.cfs_quota_us" if version == 1 else "cpu.max")
        self._folders |= {c: top for c in controllers if c != "cpu" or quota.exists()}
        self._versions[top] = version


def _quota(cores: float) -> dict[str, int]:
    return {"period": _PERIOD_MICROSECONDS, "quota": max(1000, round(cores * _PERIOD_MICROSECONDS))}


def _homes() -> Iterator[tuple[Path, int, list[str]]]:
    """Our own cgroup in each hierarchy that we may use, with its version and controllers."""
    for line in _read(_PROC / "self/cgroup").splitlines():
        _, listed, path = line.split(":", 2)
        controllers = [name for name in listed.split(",") if name in _CONTROLLERS]
        if (listed and not controllers) or not (home := _mounted(path, controllers)):
            continue
        if not listed:
            home = home.parent if home.name == _LEAF else home
            controllers = _claim(home, is_top=path in ("/", f"/{_LEAF}"))
        if controllers and os.access(home, os.W_OK):
            yield home, 1 if listed else 2, controllers


def _mounted(path: str, controllers: list[str]) -> Path | None:
    for line in _read(_PROC / "self/mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        root, point = (
            re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field)
            for field in mount.split(" ")[3:5]
        )
        kind, *_, options = system.split(" ")
        is_ours = kind == ("cgroup" if controllers else "cgroup2")
        is_inside = Path(path).is_relative_to(root) and ".." not in Path(path).parts
        if is_ours and is_inside and set(controllers) <= set(options.split(",")):
            return Path(point, Path(path).relative_to(root))
    return None


def _claim(home: Path, *, is_top: bool) -> list[str]:
    """Have a version 2 cgroup hand its controllers down, if it is ours to arrange."""
    controllers = [c for c in _read(home / "cgroup.controllers").split() if c in _CONTROLLERS]
    if not controllers or not (is_top or _is_delegated(home)):
        return []
    if set(controllers) <= set(_read(home / "cgroup.subtree_control").split()):
        return controllers
    if not set(_members(home)) <= set(_family(os.getpid())):
        return []  # we move nobody else's process
    try:
        (home / _LEAF).mkdir(exist_ok=True)
        for pid in _members(home):
            with contextlib.suppress(ProcessLookupError):
                _write(home / _LEAF / "cgroup.procs", str(pid))
        _hand_down(home, controllers)
    except OSError:
        return []
    return controllers


def _is_delegated(home: Path) -> bool:
    """systemd marks the cgroups that it promises to leave alone."""
    if sys.platform == "linux":
        for mark in ("user.delegate", "trusted.delegate"):
            with contextlib.suppress(OSError):
                return os.getxattr(home, mark) == b"1"
    return False


def _hand_down(folder: Path, controllers: Iterable[str]) -> None:
    _write(folder / "cgroup.subtree_control", " ".join(f"+{name}" for name in controllers))


def _family(pid: int) -> Iterator[int]:
    """Children are listed after their parent is dealt with, so none is born unseen."""
    yield pid
    listings: list[Path] = []
    with contextlib.suppress(OSError):
        listings += (_PROC / str(pid) / "task").glob("*/children")
    for listing in listings:
        for child in _read(listing).split():
            yield from _family(int(child))


def _members(folder: Path) -> list[int]:
    """A process of another PID namespace is listed as 0."""
    return [int(pid) for pid in _read(folder / "cgroup.procs").split()]


def _try_removing(folder: Path) -> bool:
    try:
        folder.rmdir()
    except OSError:
        for pid in filter(None, _members(folder)):
            with contextlib.suppress(OSError):
                os.kill(pid, 9)
    return not folder.exists()


def _read(file: Path | str) -> str:
    try:
        with open(file, "rb", buffering=0) as opened:  # a session's every call reads several
            return os.fsdecode(opened.read())
    except OSError:
        return ""


def _write(file: Path, text: str) -> None:
    fd = os.open(file, os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)
