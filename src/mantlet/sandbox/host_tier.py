"""What the tiers share that run the agent as a confined process of the host, in a cgroup."""

import asyncio
import contextlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import ClassVar

from mantlet.sandbox.cgroups import START_CORES, Cgroup, Cgroups
from mantlet.sandbox.confined import Confined
from mantlet.sandbox.contract import Run, SandboxFailed, Tier, Unavailable, Worker
from mantlet.sandbox.view import view_of
from mantlet.sandbox.worker import AgentWorker

_START_SECONDS = 60

# What the launcher and the agent take, which does not come out of the job's allowance.
_OWN_MEMORY_MB, _OWN_PROCESSES = 16, 2


class HostTier(Tier):
    """Confines a new process for each job."""

    name: ClassVar[str]
    _cgroups: Cgroups | None = None

    def check(self) -> str:
        if self.spec.options:
            given = ", ".join(sorted(self.spec.options))
            raise Unavailable(f"the {self.name} sandbox has no options. Remove: {given}.")
        self._check_host()
        return ""

    async def prepare(self) -> None:
        self.check()
        await self._find()
        self._view = await asyncio.to_thread(view_of, self.spec)
        self._cgroups = await Cgroups.open()
        self.unenforced = self._unenforced(self._cgroups.unenforced)

    async def start(self) -> Worker:
        if self._cgroups is None:
            raise SandboxFailed("the tier is not prepared")
        limits = self.spec.limits
        denied: Counter[str] = Counter()

        def add_denied(run: Run) -> None:
            run.syscalls = dict(denied)
            denied.clear()

        async with contextlib.AsyncExitStack() as undo:
            try:
                group = self._cgroups.create(
                    limits, extra_memory_mb=_OWN_MEMORY_MB, extra_processes=_OWN_PROCESSES
                )
                undo.push_async_callback(group.remove)
                if self.spec.preload:
                    group.limit_cpu(START_CORES)
                confined = self._confine(group, lambda name: denied.update([name]))
            except (OSError, Unavailable) as error:
                raise SandboxFailed(f"it did not start: {error}") from None
            undo.callback(confined.close)
            worker = AgentWorker(confined.child, limits)
            worker.cleanup.push_async_exit(undo.pop_all())
        await worker.until_ready(_START_SECONDS)
        if self.spec.preload:
            await worker.limit_cpu(group)
        worker.count_with(group)
        worker.observers.append(add_denied)
        return worker

    async def close(self) -> None:
        cgroups, self._cgroups = self._cgroups, None
        if cgroups:
            await cgroups.close()

    @abstractmethod
    def _check_host(self) -> None:
        """Raise `Unavailable` for what is plainly missing."""

    @abstractmethod
    async def _find(self) -> None:
        """Raise `Unavailable` unless a sandbox really starts."""

    @abstractmethod
    def _unenforced(self, by_cgroups: list[str]) -> list[str]:
        """The limits that do not hold, given those for which there is no cgroup."""

    @abstractmethod
    def _confine(self, group: Cgroup, on_syscall: Callable[[str], None]) -> Confined:
        """Start the agent."""
