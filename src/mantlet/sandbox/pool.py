"""Gives each job or session a ready worker of one tier, behind a bounded queue."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from mantlet.model import Refused
from mantlet.sandbox import tiers
from mantlet.sandbox.cgroups import Cgroups
from mantlet.sandbox.contract import (
    SCRATCH,
    Job,
    Run,
    SandboxFailed,
    Spec,
    Unavailable,
    Worker,
)
from mantlet.sandbox.files import check_files
from mantlet.sandbox.preparation import Preparation, StillPreparing
from mantlet.sandbox.sessions import Session
from mantlet.sandbox.stock import Stock

log = logging.getLogger("mantlet")

# Ending and starting processes holds up the event loop, so both wait until the result has left.
_DELIVERY_SECONDS = 0.02


class Capacity(Struct, frozen=True, kw_only=True):
    """How many workers are kept ready, and how many jobs may run or wait."""

    workers: int
    """How many to keep ready."""
    running: int
    queue: int


@contextlib.asynccontextmanager
async def opened(
    name: str, spec: Spec, capacity: Capacity, *, require_limits: bool
) -> AsyncIterator["Pool"]:
    """A pool whose first worker is ready, which proves that the tier works. Or `Unavailable`."""
    async with contextlib.aclosing(Pool(name, spec, capacity, require_limits)) as pool:
        await pool.preparation.result()
        yield pool


def announce_unenforced(subject: str, limits: Sequence[str], *, fatal: bool) -> None:
    if not limits:
        return
    fact = f"{subject} cannot enforce {', '.join(limits)} on this host"
    if fatal:
        raise Unavailable(
            f"{fact}, and require_limits is set. Choose another tier, or remove require_limits. "
            "On Linux, `systemd-run --user --scope -p Delegate=yes COMMAND` provides a cgroup."
        )
    log.warning("%s. Set require_limits to refuse to start instead.", fact)


def _check_inputs(spec: Spec) -> None:
    for folder in spec.inputs:
        if Path(SCRATCH).is_relative_to(folder):
            raise Unavailable(
                f"the input {folder} would cover the sandbox's own {SCRATCH}. Grant a folder in it."
            )
        # A tier hides what is protected inside an input. This is the other way round.
        for own in spec.protected:
            if Path(folder).resolve().is_relative_to(Path(own).resolve()):
                raise Unavailable(f"the input {folder} is within {own}, which is never shown.")


class Pool:
    """Prepares a tier, checks each job, and lets it wait for its turn and its worker."""

    def __init__(self, name: str, spec: Spec, capacity: Capacity, require_limits: bool) -> None:
        _check_inputs(spec)
        self.name = name
        self.runs_python = True
        """Unset it before `begin` if every job is shell, so that nothing is imported ahead."""
        self.tier = tiers.tier(name, spec)
        self.preparation = Preparation(f"the {name} sandbox", self._prepare)
        self._require_limits = require_limits
        self._is_prepared = False
        self._capacity = capacity
        self._slots = asyncio.Semaphore(capacity.running)
        self._admitted = 0
        self._usual_seconds = 0.0
        self._plain = Stock(name, self.tier, capacity.workers)
        self._warm: Stock | None = None
        """The workers that have imported heavy modules, if the tier has such."""

    @property
    def is_full(self) -> bool:
        """Whether every worker is ready, and nothing is going on in the background."""
        return all(stock.is_full for stock in self._stocks)

    @property
    def _stocks(self) -> list[Stock]:
        return [self._plain, self._warm] if self._warm else [self._plain]

    @property
    def _progress(self) -> str:
        return f" {self.tier.progress}".rstrip()

    async def begin(self) -> None:
        """Start preparing. Raise `Unavailable` for what shows early, and leave the rest to jobs."""
        slow_work = self.tier.check()
        # Only a container engine may have a way to share out the processor that we lack.
        if self._require_limits and self.name != "container":
            cgroups = await Cgroups.open()
            await cgroups.close()
            self._announce([limit for limit in cgroups.unenforced if limit == "cpu_cores"])
        await self.preparation.begin(is_slow=bool(slow_work))

    async def run(
        self,
        job: Job,
        patience: float | None = None,
        *,
        session: Session | None = None,
        load_files: Callable[[], Awaitable[dict[str, bytes]]] | None = None,
    ) -> Run:
        """`patience` is how many seconds the job may wait for the tier to be prepared.

        `load_files` gives the job's files once it has its turn, so that a queue holds none.
        """
        self._check(job, session)
        self._admitted += 1
        try:
            if not self._is_prepared:
                await self._until_prepared(patience)
            async with session.turn if session else contextlib.nullcontext(), self._slots:
                began = time.monotonic()
                if load_files:
                    job = replace(job, files=await load_files())
                    self._check_files(job)
                run = await (self._run_in(session, job) if session else self._run_fresh(job))
                self._usual_seconds += (time.monotonic() - began - self._usual_seconds) / 4
                return run
        finally:
            self._admitted -= 1

    async def aclose(self) -> None:
        await self.preparation.close()
        await asyncio.gather(*(stock.close() for stock in self._stocks))
        if self._is_prepared:
            self._is_prepared = False
            await self.tier.close()

    async def _prepare(self) -> None:
        await self.tier.prepare()
        try:
            self._announce(self.tier.unenforced)
            await self._plain.open()
        except BaseException as error:
            await self.tier.close()
            if isinstance(error, SandboxFailed):
                problem = f"the {self.name} sandbox does not work: {error.detail}"
                raise Unavailable(problem) from None
            raise
        try:
            await self._open_warm()
        finally:
            self._is_prepared = True

    async def _open_warm(self) -> None:
        if self.tier.warm is None or not self.runs_python:
            return
        if not self.tier.spec.packages:  # nothing is spent until a job needs one
            self._warm = Stock(self.name, self.tier.warm, 1)
            return
        self._warm = Stock(self.name, self.tier.warm, self._capacity.workers)
        try:
            await self._warm.open()
        except SandboxFailed as failure:
            self._warm = None
            log.warning("the %s sandbox cannot import ahead: %r", self.name, failure.detail)

    async def _until_prepared(self, patience: float | None) -> None:
        try:
            await self.preparation.result(patience)
        except StillPreparing:
            raise Refused(
                "sandbox.preparing",
                f"the {self.name} sandbox is still being prepared, which can take minutes the "
                f"first time.{self._progress} Nothing was run. Try again in a minute.",
            ) from None
        except (Unavailable, OSError) as error:
            raise Refused(
                "sandbox.unavailable",
                f"the {self.name} sandbox could not be prepared, so nothing was run."
                f"{self._progress} Tell the operator: Mantlet's log has the cause and the remedy.",
                str(error),
            ) from None

    def _announce(self, unenforced: Sequence[str]) -> None:
        announce_unenforced(f"the {self.name} sandbox", unenforced, fatal=self._require_limits)

    def _check(self, job: Job, session: Session | None) -> None:
        if job.kind not in self.tier.kinds:
            raise self._unsupported(f"cannot run {job.kind} jobs. Use Python instead")
        if session and not self.tier.has_sessions:
            raise self._unsupported("has no sessions. Leave out `session`")
        self._check_files(job)
        if not isinstance(job.code, str) or "\0" in job.code:
            raise Refused("sandbox.invalid", "what is to run must be text, with no NUL character.")
        if self._admitted >= self._capacity.running + self._capacity.queue:
            seconds = max(1, math.ceil(self._usual_seconds))
            raise Refused(
                "sandbox.busy",
                f"the sandbox is busy, and its queue of {self._capacity.queue} is full. "
                f"Nothing was run. Try again in {seconds} s.",
            )

    def _check_files(self, job: Job) -> None:
        if job.files and not self.tier.has_files:
            raise self._unsupported("takes no files. Put the data in the code")
        check_files(job.files, self.tier.spec.limits)

    def _unsupported(self, problem: str) -> Refused:
        message = f"the {self.name} sandbox {problem}, or have the operator choose another tier."
        return Refused("sandbox.unsupported", message)

    async def _run_in(self, session: Session, job: Job) -> Run:
        session.check()
        if session.tier is None:
            stock, worker = await self._take(job, in_session=True)
            session.keep(self.tier, worker, lambda: stock.release(worker, 0))
            asyncio.get_running_loop().call_later(_DELIVERY_SECONDS, stock.fill)
        elif session.tier is not self.tier:
            raise self._unsupported(
                f"cannot join the session {session.key.name!r}, which another tool began in "
                "another tier. Use a new name and pass `files`"
            )
        return await session.run(job)

    async def _run_fresh(self, job: Job) -> Run:
        stock, worker = await self._take(job, in_session=False)
        delay = 0.0  # code that may still be running is ended at once
        try:
            run = await worker.run(job)
            delay = 0 if run.limit else _DELIVERY_SECONDS
            return run
        finally:
            stock.release(worker, delay)

    async def _take(self, job: Job, *, in_session: bool) -> tuple[Stock, Worker]:
        if self._warm and self.tier.wants_warm(job, in_session=in_session):
            with contextlib.suppress(SandboxFailed):  # a plain one can still import them itself
                return self._warm, await self._warm.take()
        return self._plain, await self._plain.take()
