"""Workers started ahead of the job or session that uses them up, behind a bounded queue."""

import asyncio
import contextlib
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Coroutine, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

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

log = logging.getLogger("mantlet")

# Ending and starting processes holds up the event loop, so both wait until the result has left.
_DELIVERY_SECONDS = 0.02
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30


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
    """Every worker is in one place: starting, ready, taken, or being discarded."""

    def __init__(self, name: str, spec: Spec, capacity: Capacity, require_limits: bool) -> None:
        _check_inputs(spec)
        self.name = name
        self.tier = tiers.tier(name, spec)
        self.preparation = Preparation(f"the {name} sandbox", self._prepare)
        self._require_limits = require_limits
        self._is_prepared = False
        self._capacity = capacity
        self._slots = asyncio.Semaphore(capacity.running)
        self._admitted = 0
        self._usual_seconds = 0.0
        self._starting: set[asyncio.Task[None]] = set()
        self._ready: deque[Worker] = deque()
        self._taken: set[Worker] = set()
        self._discarding: set[asyncio.Task[None]] = set()
        self._waiting: deque[asyncio.Future[Worker]] = deque()
        """The jobs that have a slot and no worker."""
        self._pause_seconds = 0.0
        self._pause: asyncio.TimerHandle | None = None
        """After a failed start, none is made ahead until this fires."""
        self._closed = False

    @property
    def is_full(self) -> bool:
        """Whether every worker is ready, and nothing is going on in the background."""
        return len(self._ready) >= self._capacity.workers and not self._discarding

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
        self, job: Job, patience: float | None = None, *, session: Session | None = None
    ) -> Run:
        """`patience` is how many seconds the job may wait for the tier to be prepared."""
        self._check(job, session)
        self._admitted += 1
        try:
            if not self._is_prepared:
                await self._until_prepared(patience)
            async with session.turn if session else contextlib.nullcontext(), self._slots:
                began = time.monotonic()
                run = await (self._run_in(session, job) if session else self._run_fresh(job))
                self._usual_seconds += (time.monotonic() - began - self._usual_seconds) / 4
                return run
        finally:
            self._admitted -= 1

    async def aclose(self) -> None:
        self._closed = True
        await self.preparation.close()
        if self._pause:
            self._pause.cancel()
        while waiter := self._next_waiter():
            waiter.set_exception(_closed())
        for task in self._starting:
            task.cancel()
        await asyncio.gather(*self._starting, return_exceptions=True)
        while self._ready:
            self._retire(self._ready.pop())
        while self._taken:
            self._retire(self._taken.pop())
        if self._discarding:
            await asyncio.wait(self._discarding)
        if self._is_prepared:
            self._is_prepared = False
            await self.tier.close()

    async def _prepare(self) -> None:
        await self.tier.prepare()
        try:
            self._announce(self.tier.unenforced)
            self._ready.append(await self.tier.start())
        except BaseException as error:
            await self.tier.close()
            if isinstance(error, SandboxFailed):
                problem = f"the {self.name} sandbox does not work: {error.detail}"
                raise Unavailable(problem) from None
            raise
        self._is_prepared = True
        self._fill()

    async def _until_prepared(self, patience: float | None) -> None:
        try:
            await self.preparation.result(patience)
        except StillPreparing:
            raise Refused(
                "sandbox.preparing",
                f"the {self.name} sandbox is still being prepared, which can take minutes the "
                "first time. Nothing was run. Try again in a minute.",
            ) from None
        except (Unavailable, OSError) as error:
            raise Refused(
                "sandbox.unavailable",
                f"the {self.name} sandbox could not be prepared, so nothing was run. Tell the "
                "operator: Mantlet's log has the cause and the remedy.",
                str(error),
            ) from None

    def _announce(self, unenforced: Sequence[str]) -> None:
        announce_unenforced(f"the {self.name} sandbox", unenforced, fatal=self._require_limits)

    def _check(self, job: Job, session: Session | None) -> None:
        if job.kind not in self.tier.kinds:
            raise self._unsupported(f"cannot run {job.kind} jobs. Use Python instead")
        if session and not self.tier.has_sessions:
            raise self._unsupported("has no sessions. Leave out `session`")
        if job.files and not self.tier.has_files:
            raise self._unsupported("takes no files. Put the data in the code")
        check_files(job.files, self.tier.spec.limits)
        if not isinstance(job.code, str) or "\0" in job.code:
            raise Refused("sandbox.invalid", "what is to run must be text, with no NUL character.")
        if self._admitted >= self._capacity.running + self._capacity.queue:
            seconds = max(1, math.ceil(self._usual_seconds))
            raise Refused(
                "sandbox.busy",
                f"the sandbox is busy, and its queue of {self._capacity.queue} is full. "
                f"Nothing was run. Try again in {seconds} s.",
            )

    def _unsupported(self, problem: str) -> Refused:
        message = f"the {self.name} sandbox {problem}, or have the operator choose another tier."
        return Refused("sandbox.unsupported", message)

    async def _run_in(self, session: Session, job: Job) -> Run:
        session.check()
        if session.tier is None:
            worker = await self._take()
            session.keep(self.tier, worker, lambda: self._release(worker, 0))
            asyncio.get_running_loop().call_later(_DELIVERY_SECONDS, self._fill)
        elif session.tier is not self.tier:
            raise self._unsupported(
                f"cannot join the session {session.key.name!r}, which another tool began in "
                "another tier. Use a new name and pass `files`"
            )
        return await session.run(job)

    async def _run_fresh(self, job: Job) -> Run:
        worker = await self._take()
        delay = 0.0  # code that may still be running is ended at once
        try:
            run = await worker.run(job)
            delay = 0 if run.limit else _DELIVERY_SECONDS
            return run
        finally:
            self._release(worker, delay)

    async def _take(self) -> Worker:
        if self._closed:
            raise _closed()
        while self._ready:
            worker = self._ready.popleft()
            if worker.is_alive:
                self._taken.add(worker)
                return worker
            self._retire(worker)
        waiter: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiting.append(waiter)
        self._fill()
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter in self._waiting:
                self._waiting.remove(waiter)
            elif not waiter.cancelled() and waiter.exception() is None:
                self._release(waiter.result(), 0)
            raise

    def _fill(self) -> None:
        """A waiting job always gets a start of its own, even during a pause."""
        wanted = len(self._waiting) + (0 if self._pause else self._capacity.workers)
        while not self._closed and len(self._ready) + len(self._starting) < wanted:
            _spawn(self._starting, self._start())

    async def _start(self) -> None:
        try:
            try:
                worker = await self.tier.start()
            finally:
                self._starting.discard(asyncio.current_task())
        except Exception as error:
            self._failed(error if isinstance(error, SandboxFailed) else SandboxFailed(repr(error)))
            return
        self._pause_seconds = 0
        if waiter := self._next_waiter():
            self._taken.add(worker)
            waiter.set_result(worker)
        else:
            self._ready.append(worker)

    def _failed(self, failure: SandboxFailed) -> None:
        if len(self._waiting) > len(self._starting) and (waiter := self._next_waiter()):
            waiter.set_exception(failure)
        if self._pause is None and not self._closed:
            log.warning("a %s sandbox failed: %r", self.name, failure.detail)
            doubled = max(2 * self._pause_seconds, _FIRST_PAUSE_SECONDS)
            self._pause_seconds = min(doubled, _LONGEST_PAUSE_SECONDS)
            self._pause = asyncio.get_running_loop().call_later(self._pause_seconds, self._resume)

    def _resume(self) -> None:
        self._pause = None
        self._fill()

    def _next_waiter(self) -> "asyncio.Future[Worker] | None":
        while self._waiting:
            if not (waiter := self._waiting.popleft()).cancelled():
                return waiter
        return None

    def _release(self, worker: Worker, delay: float) -> None:
        if worker in self._taken:  # unless `close` has come first
            self._taken.remove(worker)
            self._retire(worker, delay)

    def _retire(self, worker: Worker, delay: float = 0) -> None:
        async def retire() -> None:
            await asyncio.sleep(delay)
            try:
                await worker.discard()
            except Exception as error:
                log.error("a %s sandbox could not be cleared away: %r", self.name, error)
            self._fill()

        _spawn(self._discarding, retire())


def _spawn(tasks: set[asyncio.Task[None]], work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)


def _closed() -> SandboxFailed:
    return SandboxFailed("it was closed")
