"""Workers of one kind, started ahead of the job or session that uses them up."""

import asyncio
import logging
from collections import deque
from collections.abc import Coroutine
from typing import Any

from mantlet.sandbox.contract import SandboxFailed, Tier, Worker

log = logging.getLogger("mantlet")

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30


class Stock:
    """Every worker is in one place: starting, ready, taken, or being discarded."""

    def __init__(self, name: str, tier: Tier, size: int) -> None:
        self._name = name
        self._tier = tier
        self._size = size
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
        return len(self._ready) >= self._size and not self._discarding

    async def open(self) -> None:
        """Start one worker or raise `SandboxFailed`, and leave the rest to the background."""
        self._ready.append(await self._tier.start())
        self.fill()

    async def close(self) -> None:
        self._closed = True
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

    async def take(self) -> Worker:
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
        self.fill()
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter in self._waiting:
                self._waiting.remove(waiter)
            elif not waiter.cancelled() and waiter.exception() is None:
                self.release(waiter.result(), 0)
            raise

    def fill(self) -> None:
        """A waiting job always gets a start of its own, even during a pause."""
        wanted = len(self._waiting) + (0 if self._pause else self._size)
        while not self._closed and len(self._ready) + len(self._starting) < wanted:
            _spawn(self._starting, self._start())

    async def _start(self) -> None:
        try:
            try:
                worker = await self._tier.start()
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
            log.warning("a %s sandbox failed: %r", self._name, failure.detail)
            doubled = max(2 * self._pause_seconds, _FIRST_PAUSE_SECONDS)
            self._pause_seconds = min(doubled, _LONGEST_PAUSE_SECONDS)
            self._pause = asyncio.get_running_loop().call_later(self._pause_seconds, self._resume)

    def _resume(self) -> None:
        self._pause = None
        self.fill()

    def _next_waiter(self) -> "asyncio.Future[Worker] | None":
        while self._waiting:
            if not (waiter := self._waiting.popleft()).cancelled():
                return waiter
        return None

    def release(self, worker: Worker, delay: float) -> None:
        if worker in self._taken:  # unless `close` has come first
            self._taken.remove(worker)
            self._retire(worker, delay)

    def _retire(self, worker: Worker, delay: float = 0) -> None:
        async def retire() -> None:
            await asyncio.sleep(delay)
            try:
                await worker.discard()
            except Exception as error:
                log.error("a %s sandbox could not be cleared away: %r", self._name, error)
            self.fill()

        _spawn(self._discarding, retire())


def _spawn(tasks: set[asyncio.Task[None]], work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)


def _closed() -> SandboxFailed:
    return SandboxFailed("it was closed")
