"""The landlock tier for code: the agent under Landlock, behind a seccomp filter, in a cgroup."""

import platform
from collections.abc import Callable

from mantlet.sandbox.cgroups import Cgroup
from mantlet.sandbox.confined import Confined
from mantlet.sandbox.contract import Unavailable
from mantlet.sandbox.host_tier import HostTier
from mantlet.sandbox.landlock.launcher import Landlock
from mantlet.sandbox.worker import agent_command


class LandlockTier(HostTier):
    """Confines a new process for each job."""

    name = "landlock"

    def _check_host(self) -> None:
        if platform.system() != "Linux":
            raise Unavailable(
                "the landlock sandbox can limit the memory and processes of code only on Linux. "
                "Use the wasm tier."
            )
        Landlock.check()

    async def _find(self) -> None:
        self._landlock = await Landlock.find()

    def _unenforced(self, by_cgroups: list[str]) -> list[str]:
        # The scratch folder is on the host's disk, where only each single file has a limit.
        return [*by_cgroups, "disk_mb"]

    def _confine(self, group: Cgroup, on_syscall: Callable[[str], None]) -> Confined:
        return self._landlock.start(
            agent_command(
                self._view.python, self.spec.limits, is_alone=False, preload=self.spec.preload
            ),
            view=self._view,
            env=self._view.environment,
            cwd=None,
            group=group,
            on_syscall=on_syscall,
        )
