"""The namespace tier: the agent under bubblewrap, behind a seccomp filter, in a cgroup."""

import asyncio
import contextlib
from collections import Counter

from mantlet.sandbox.cgroups import Cgroups
from mantlet.sandbox.contract import SCRATCH, Run, SandboxFailed, Tier, Unavailable, Worker
from mantlet.sandbox.namespace.bubblewrap import Bubblewrap
from mantlet.sandbox.view import view_of
from mantlet.sandbox.worker import AgentWorker, agent_command

_START_SECONDS = 30

# What bubblewrap and the agent take, which does not come out of the job's allowance.
_OWN_MEMORY_MB, _OWN_PROCESSES = 16, 2


class NamespaceTier(Tier):
    """Starts bubblewrap for each job."""

    _cgroups: Cgroups | None = None

    def check(self) -> str:
        if self.spec.options:
            given = ", ".join(sorted(self.spec.options))
            raise Unavailable(f"the namespace sandbox has no options. Remove: {given}.")
        Bubblewrap.check()
        return ""

    async def prepare(self) -> None:
        self.check()
        self._bubblewrap = await Bubblewrap.find()
        self._view = await asyncio.to_thread(view_of, self.spec)
        self._cgroups = await Cgroups.open()
        # RLIMIT_NPROC counts the whole sandbox. The memory rlimit holds only for each process.
        self.unenforced = [limit for limit in self._cgroups.unenforced if limit != "processes"]

    async def start(self) -> Worker:
        if self._cgroups is None:
            raise SandboxFailed("the tier is not prepared")
        limits = self.spec.limits
        denied: Counter[str] = Counter()

        def add_denied(run: Run) -> None:
            run.syscalls = dict(denied)

        async with contextlib.AsyncExitStack() as undo:
            try:
                group = self._cgroups.create(
                    limits, extra_memory_mb=_OWN_MEMORY_MB, extra_processes=_OWN_PROCESSES
                )
                undo.push_async_callback(group.remove)
                confined = self._bubblewrap.start(
                    agent_command(self._view.python, limits),
                    view=self._view,
                    env=self._view.environment,
                    cwd=SCRATCH,
                    disk_mb=limits.disk_mb,
                    group=group,
                    on_syscall=lambda name: denied.update([name]),
                    as_pid_1=True,
                )
            except (OSError, Unavailable) as error:
                raise SandboxFailed(f"it did not start: {error}") from None
            undo.callback(confined.close)
            worker = AgentWorker(confined.child, limits)
            worker.cleanup.push_async_exit(undo.pop_all())
        worker.observers += [group.observe, add_denied]
        return await worker.until_ready(_START_SECONDS)

    async def close(self) -> None:
        cgroups, self._cgroups = self._cgroups, None
        if cgroups:
            await cgroups.close()
