"""Installs a server in a sandbox that reaches only the registry, unless the cache has it."""

import asyncio
import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from mantlet.guards.url.guard import UrlGuard
from mantlet.sandbox.servers import confiners
from mantlet.sandbox.servers.cache import InstallFolder
from mantlet.sandbox.servers.recipes import InstallStep, Recipe
from mantlet.sandbox.servers.route import OnDecision
from mantlet.sandbox.servers.watch import ServerWatch
from mantlet.sandbox.view import View
from mantlet.scan.quoting import quoted
from mantlet.system.pipes import Reader

log = logging.getLogger("mantlet")

REFRESH_SECONDS = 24 * 3600
_STEP_SECONDS = 600
_DISK_MB = 1024
_OUTPUT_BYTES = 4096


class InstallFailed(Exception):
    """The message is fit for the model. What the installer said has gone to the log."""

    def __init__(self, cause: str, last_output: str = "") -> None:
        super().__init__(cause)
        self.last_output = last_output


class Installer:
    """Keeps one server installed and fresh."""

    def __init__(
        self,
        name: str,
        recipe: Recipe,
        watch: ServerWatch,
        on_decision: OnDecision,
        state: str,
        protected: Sequence[str],
    ) -> None:
        self._name = name
        self._recipe = recipe
        self._watch = watch
        self._on_decision = on_decision
        self._state = state
        self._protected = protected
        wanted, registry, runtime = recipe.wanted, recipe.registry, recipe.runtime
        # A newer interpreter at the same path may not load what was built for the older one.
        identity = (wanted.requirements, registry.places, registry.settings, str(runtime))
        self._cache = InstallFolder(wanted.name, (*identity, runtime.stat().st_size))

    async def installed(self, confiner: confiners.Confiner) -> Path:
        """The install's folder, which stays as it is until `close`."""
        self._confiner, cache = confiner, self._cache
        async with cache.locked():
            try:
                install = cache.current()
                if install is None or self._is_stale():
                    install = await self._replace(install)
                cache.hold(install)
            finally:
                await asyncio.to_thread(cache.tidy)
        return install

    def close(self) -> None:
        self._cache.release()

    def _is_stale(self) -> bool:
        wanted = self._recipe.wanted
        is_old = not wanted.is_exact and self._cache.age_seconds() > REFRESH_SECONDS
        return "never-install" not in wanted.settings and (is_old or "refresh" in wanted.settings)

    async def _replace(self, old: Path | None) -> Path:
        if "never-install" in self._recipe.wanted.settings:
            raise InstallFailed("it is not in the cache, and its command forbids an install")
        install = self._cache.new()
        try:
            await self._install(install)
        except InstallFailed as failure:
            await self._watch.note("install_failed", {"cause": str(failure)})
            if old is None:
                raise
            log.warning("%s could not be refreshed, so it runs as it was installed.", self._name)
            return old
        self._cache.publish(install)
        return install

    async def _install(self, install: Path) -> None:
        recipe = self._recipe
        packages, hosts = " ".join(recipe.wanted.requirements), await recipe.hosts()
        log.info("%s: installing %s into %s", self._name, packages, install)
        scratch = install / ".scratch"
        scratch.mkdir()
        kind, guard = type(self._confiner), UrlGuard(allow_hosts=hosts)
        async with confiners.route_for(kind, guard, self._on_decision, self._state) as proxy:
            view = recipe.grants.view(
                writable=[str(install)], ours=[], protected=self._protected, cwd=str(install)
            )
            for step in recipe.steps(install, scratch):
                await self._run(step, proxy, view, install)
        await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)
        if not os.path.isfile(program := recipe.program(install)):  # noqa: ASYNC240
            log.error(
                "%s: %s has no program %s. Name the package with npx --package or uvx --from, "
                "and then its program.",
                *(self._name, packages, program.name),
            )
            raise InstallFailed("its package has no such program")
        await self._watch.note("installed", {"packages": packages, "hosts": " ".join(hosts)})

    async def _run(self, step: InstallStep, proxy: str, view: View, install: Path) -> None:
        confined = confiners.start(
            self._confiner,
            step.command,
            proxy=proxy,
            view=view,
            writable=[str(install)],
            env=step.env,
            cwd=str(install),
            disk_mb=_DISK_MB,
            on_syscall=self._watch.denied,
        )
        child, said = confined.child, bytearray()
        ended = asyncio.Event()

        def keep_last(data: bytes) -> None:
            said.extend(data)
            del said[:-_OUTPUT_BYTES]
            if not data:
                ended.set()

        os.close(child.stdin)
        readers = [Reader(fd, keep_last) for fd in (child.stdout, child.stderr)]
        try:
            async with asyncio.timeout(_STEP_SECONDS):
                await ended.wait()
                status = await child.wait(_STEP_SECONDS)
        except TimeoutError:
            status = None
        finally:
            await child.kill()
            confined.close()
            for reader in readers:
                reader.close()
        if status != 0:
            text = said.decode(errors="replace")
            for login in filter(None, self._recipe.registry.logins.values()):
                text = text.replace(login, "***")
            # A line that was cut could begin with half a secret, which nothing would recognise.
            lines = list(filter(str.strip, text.splitlines()[len(said) == _OUTPUT_BYTES :]))
            for line in lines:
                log.warning("%s: %s", self._name, line)
            ending = f"took over {_STEP_SECONDS} s" if status is None else f"exited with {status}"
            raise InstallFailed(f"{self._recipe.wanted.manager} {ending}", quoted(lines))
