"""What a sandbox must do once before it can be used, done without holding up the gateway."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from mantlet.sandbox.contract import SandboxFailed, Unavailable
from mantlet.system.background import Background

log = logging.getLogger("mantlet")
T = TypeVar("T")

RETRY_SECONDS = 30
_GRACE_SECONDS = 2
"""How long a start waits for work that is usually quick, so that a failure can stop the start."""


class StillPreparing(Exception):
    """The wait is over, and the work goes on."""


class Preparation(Generic[T]):
    """Work that all callers share. After a failure, a later caller starts it again."""

    def __init__(self, subject: str, work: Callable[[], Awaitable[T]]) -> None:
        self._subject = subject
        self._work = work
        self._background = Background(expected=(Unavailable, OSError))
        self._task: asyncio.Task[T] | None = None
        self._failed_at: float | None = None
        self._is_unattended = False
        self._closed = False

    async def begin(self, *, is_slow: bool = False) -> None:
        """Raise what the work raises, if it does so early. A later failure is logged."""
        try:
            await self.result(0 if is_slow else _GRACE_SECONDS)
        except StillPreparing:
            self._is_unattended = True
            log.info("%s is being prepared, and calls to it wait for that.", self._subject)

    async def result(self, patience: float | None = None) -> T:
        """Raise what the work raised, or `StillPreparing` after `patience` seconds."""
        is_due = self._failed_at is not None and time.monotonic() - self._failed_at > RETRY_SECONDS
        if not self._closed and (self._task is None or is_due):
            self._failed_at, self._task = None, self._background.spawn(self._run())
        if (task := self._task) and not task.done():
            await asyncio.wait([task], timeout=patience)
        if task is None or self._closed:
            raise SandboxFailed("it was closed")
        if not task.done():
            raise StillPreparing
        return task.result()

    async def close(self) -> None:
        self._closed = True
        self._background.cancel()
        await self._background.wait()

    async def _run(self) -> T:
        try:
            return await self._work()
        except Exception as error:
            self._failed_at = time.monotonic()
            if self._is_unattended:
                log.error("%s could not be prepared: %s", self._subject, error)
            raise
