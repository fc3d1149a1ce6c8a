"""Any tier with packages: it installs them, and then has the real tier start its workers."""

import asyncio
import copy
from collections.abc import Callable

from msgspec.structs import replace

from mantlet.sandbox.contract import Job, Spec, Tier, Unavailable, Worker
from mantlet.sandbox.packages import ahead, scripts
from mantlet.sandbox.packages.installing import PackageInstaller


class TierWithPackages(Tier):
    """The packages are `spec.packages`, or else those of the environment `spec.python`."""

    def __init__(self, name: str, make_tier: Callable[[Spec], Tier], spec: Spec) -> None:
        super().__init__(spec)
        self._real = make_tier(spec)
        self._installer = PackageInstaller(name, make_tier, spec)
        self._names = ", ".join(spec.packages)
        self._ahead: ahead.ImportsAhead | None = None
        self._is_installing = self._has_failed = False

    @property
    def progress(self) -> str:
        if self._is_installing:
            return f"It is still installing {self._names}: {self._installer.step}."
        return f"Its packages could not be installed: {self._names}." if self._has_failed else ""

    def wants_warm(self, job: Job, *, in_session: bool) -> bool:
        return self._ahead is not None and self._ahead.suit(job, in_session=in_session)

    def check(self) -> str:
        slow_work = self._real.check()
        return "it may have to install packages." if self.spec.packages else slow_work

    async def prepare(self) -> None:
        self._real.check()
        try:
            place = await self._install() if self.spec.packages else None
            await self._real.prepare()
        except BaseException:
            self._installer.close()
            raise
        self.unenforced = self._real.unenforced
        if place is None:
            self._ahead = await asyncio.to_thread(ahead.for_environment, str(self.spec.python))
        if self._ahead and self.spec.limits.memory_mb >= ahead.LEAST_MEMORY_MB:
            self.warm = copy.copy(self._real)  # it shares all that was prepared
            preload = scripts.calling("startup", "start", place, self._ahead.modules)
            self.warm.spec = replace(self._real.spec, preload=preload)

    async def start(self) -> Worker:
        return await self._real.start()

    async def close(self) -> None:
        try:
            await self._real.close()
        finally:
            self._installer.close()

    async def _install(self) -> str:
        """Return where the sandbox finds them."""
        self._is_installing, self._has_failed = True, False
        try:
            install = await self._installer.installed()
        except (Unavailable, OSError) as error:
            self._has_failed = True
            raise Unavailable(
                f"the packages {self._names} could not be installed: {error}"
            ) from None
        finally:
            self._is_installing = False
        place = self._installer.place_of(install)
        preload = scripts.calling("startup", "start", place, [])
        self._real.spec = replace(self.spec, installed=str(install), preload=preload)
        self._ahead = await asyncio.to_thread(ahead.for_install, install)
        return place
