"""One server's sandbox, from the gateway's start to its end. The server may be started often."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from mantlet.config.settings import ServerSettings
from mantlet.guards.url.guard import UrlGuard
from mantlet.sandbox.cgroups import Cgroups
from mantlet.sandbox.contract import Limits, Run, SandboxFailed, Unavailable
from mantlet.sandbox.preparation import RETRY_SECONDS, Preparation, StillPreparing
from mantlet.sandbox.servers import confiners, projects
from mantlet.sandbox.servers.installing import Installer, InstallFailed
from mantlet.sandbox.servers.launchers import wanted_by
from mantlet.sandbox.servers.plan import ServerFolders, ServerPlan
from mantlet.sandbox.servers.program import CannotConfine
from mantlet.sandbox.servers.recipes import Recipe, local_npm_program, recipe_for
from mantlet.sandbox.servers.route import OnDecision
from mantlet.sandbox.servers.watch import Note, ServerWatch, sample
from mantlet.system.background import Background
from mantlet.system.children import Child

log = logging.getLogger("mantlet")

# A server has only the limits that it is given, but its cgroup needs a number for each.
_NO_LIMITS = {"memory_mb": 1 << 30, "processes": 1 << 21, "cpu_cores": os.cpu_count() or 1}
_DISK_MB = 256
# What bubblewrap, the first process and the forwarder take.
_OWN_MEMORY_MB, _OWN_PROCESSES = 24, 3


class NotStarted(Exception):
    """The message completes "The server ...", and is fit for the model."""


class Started(Struct, frozen=True):
    """A server that is running in its sandbox."""

    child: Child
    clean_up: Callable[[], Awaitable[None]]
    """To be awaited once the child has been stopped."""


class ServerSandbox:
    """Installs one server if need be, and starts it confined."""

    def __init__(self, name: str, settings: ServerSettings, note: Note) -> None:
        self._name = name
        self._settings = settings
        self._stack = contextlib.AsyncExitStack()
        self._watch = ServerWatch(note)
        self._stack.push_async_callback(self._watch.close)
        self._background = Background(expected=(NotStarted,))
        self._kind = confiners.CONFINERS[settings.sandbox or "namespace"]
        self._trial: Preparation[confiners.Confiner] = Preparation(
            f"the sandbox of {name}", self._kind.find
        )
        self._proxy: str | None = None
        self._plan: ServerPlan | None = None
        self._failed_at = 0.0

    async def open(
        self, state: str, protected: Sequence[str], egress: UrlGuard | None, on_egress: OnDecision
    ) -> None:
        """Raise `Unavailable` if the server cannot be confined. What is slow goes on afterwards."""
        try:
            self._kind.check()
            await self._trial.begin()
            await self._open_limits()
            self._settings = projects.plain(self._settings)
            self._folders = folders = ServerFolders(self._settings, protected)
            state = os.path.realpath(state)  # noqa: ASYNC240
            if egress:
                routed = confiners.route_for(self._kind, egress, on_egress, state)
                self._proxy = await self._stack.enter_async_context(routed)
            found = await asyncio.to_thread(self._plan_or_recipe)
        except (CannotConfine, Unavailable, OSError) as error:
            raise Unavailable(f"the server {self._name} cannot be sandboxed: {error}") from None
        if isinstance(found, ServerPlan):
            self._plan = found
            return
        self._recipe = found
        self._installer = Installer(
            self._name, found, self._watch, on_egress, state, folders.protected
        )
        self._stack.callback(self._installer.close)
        self._installing = self._background.spawn(self._install())

    async def start(self, patience: float) -> Started:
        """Raise `NotStarted` if it fails, or if an install needs over `patience` seconds more."""
        try:
            plan = self._plan or await self._installed(patience)
            return await self._start(await self._trial.result(patience), plan)
        except StillPreparing:
            raise NotStarted("is waiting for its sandbox, which is still being prepared") from None
        except (OSError, Unavailable, SandboxFailed) as error:
            log.error("%s: %s", self._name, getattr(error, "detail", error))
            raise NotStarted("could not be started in its sandbox. The log says why") from None

    async def close(self) -> None:
        self._background.cancel()
        await self._background.wait()
        await self._trial.close()
        await self._stack.aclose()

    async def _open_limits(self) -> None:
        self._cgroups = await Cgroups.open()
        self._stack.push_async_callback(self._cgroups.close)
        given = {key: value for key in _NO_LIMITS if (value := getattr(self._settings, key))}
        limits: dict[str, Any] = _NO_LIMITS | given
        self._limits = Limits(**limits)
        lacking = [key for key in given if key in self._cgroups.unenforced]
        if self._settings.disk_mb and self._settings.sandbox == "landlock":
            lacking.append("disk_mb")
        if unenforced := " ".join(lacking):
            means = "cgroup or disk of its own" if "disk_mb" in lacking else "cgroup"
            problem = f"this sandbox has no {means} to enforce {unenforced} with."
            if self._settings.require_limits:
                raise CannotConfine(f"{problem} Provide one, or remove require_limits.")
            log.warning("%s: %s", self._name, problem)
            await self._watch.note("unenforced", {"unenforced": unenforced})

    def _plan_or_recipe(self) -> ServerPlan | Recipe:
        command, folders = self._settings.command, self._folders
        if (wanted := wanted_by(command)) is None:
            return folders.plan(command)
        if local := local_npm_program(wanted, folders.cwd):
            return folders.plan([str(local), *wanted.arguments])
        return recipe_for(wanted, command[0], self._settings.env, folders.cwd, folders.roots)

    async def _installed(self, patience: float) -> ServerPlan:
        if self._installing.done() and time.monotonic() - self._failed_at > RETRY_SECONDS:
            self._installing = self._background.spawn(self._install())
        # The install is everyone's, so it goes on when one caller stops waiting.
        installing = self._installing
        await asyncio.wait([installing], timeout=patience)
        if not installing.done():
            raise NotStarted("is still being installed")
        return installing.result()

    async def _install(self) -> ServerPlan:
        try:
            install = await self._installer.installed(await self._trial.result())
            self._plan = await asyncio.to_thread(self._plan_in, install)
        except (InstallFailed, CannotConfine, Unavailable, OSError) as error:
            self._failed_at = time.monotonic()
            log.error("%s could not be installed: %s", self._name, error)
            cause = f": {error}{error.last_output}" if isinstance(error, InstallFailed) else ""
            raise NotStarted(f"could not be installed{cause}. The log says why") from None
        return self._plan

    def _plan_in(self, install: Path) -> ServerPlan:
        command = [str(self._recipe.program(install)), *self._recipe.wanted.arguments]
        return self._folders.plan(command, install)

    async def _start(self, confiner: confiners.Confiner, plan: ServerPlan) -> Started:
        group = self._cgroups.create(self._limits, _OWN_MEMORY_MB, _OWN_PROCESSES)
        try:
            confined = confiners.start(
                confiner,
                plan.command,
                proxy=self._proxy,
                view=plan.view,
                writable=self._folders.roots,
                env=plan.env,
                cwd=self._folders.cwd,
                disk_mb=self._settings.disk_mb or _DISK_MB,
                in_home=self._folders.in_home,
                group=group,
                on_syscall=self._watch.denied,
            )
        except BaseException:
            await group.remove()
            raise
        run, sampler = Run(), Background()
        if sampled := "memory_mb" in self._cgroups.unenforced:
            sampler.spawn(sample(confined.child.pid, run))

        async def clean_up() -> None:
            sampler.cancel()
            confined.close()
            status = confined.child.poll() or 0
            run.exit_code = 128 - status if status < 0 else status
            group.observe(run)
            await group.remove()
            await self._watch.ended(run, sampled=sampled)

        return Started(confined.child, clean_up)
