"""The namespace tier: the agent under bubblewrap, behind a seccomp filter, in a cgroup."""

from collections.abc import Callable

from mantlet.sandbox.cgroups import Cgroup
from mantlet.sandbox.confined import Confined
from mantlet.sandbox.contract import SCRATCH
from mantlet.sandbox.host_tier import HostTier
from mantlet.sandbox.namespace.bubblewrap import Bubblewrap
from mantlet.sandbox.worker import agent_command


class NamespaceTier(HostTier):
    """Starts bubblewrap for each job."""

    name = "namespace"

    def _check_host(self) -> None:
        Bubblewrap.check()

    async def _find(self) -> None:
        self._bubblewrap = await Bubblewrap.find()

    def _unenforced(self, by_cgroups: list[str]) -> list[str]:
        # RLIMIT_NPROC counts the whole sandbox. The memory rlimit holds only for each process.
        return [limit for limit in by_cgroups if limit != "processes"]

    def _confine(self, group: Cgroup, on_syscall: Callable[[str], None]) -> Confined:
        return self._bubblewrap.start(
            agent_command(self._view.python, self.spec.limits, preload=self.spec.preload),
            view=self._view,
            env=self._view.environment,
            cwd=SCRATCH,
            disk_mb=self.spec.limits.disk_mb,
            group=group,
            on_syscall=on_syscall,
            as_pid_1=True,
        )
