"""One timer for many waits. Nearly all end early, and a timer each would cost more than they do."""

import asyncio
import math


class Alarm:
    """Ends each of its futures when that is due."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._due: dict[asyncio.Future[None], float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._next = math.inf

    def future(self, seconds: float | None) -> asyncio.Future[None]:
        """One that is done after `seconds` at the latest. Whoever takes it must `forget` it."""
        future: asyncio.Future[None] = self._loop.create_future()
        if seconds is not None:
            self._due[future] = due = self._loop.time() + seconds
            if due < self._next:
                self._set(due)
        return future

    def forget(self, future: asyncio.Future[None]) -> None:
        self._due.pop(future, None)

    def _set(self, due: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._next, self._timer = due, self._loop.call_at(due, self._ring)

    def _ring(self) -> None:
        now, self._next = max(self._next, self._loop.time()), math.inf
        for future in [future for future, due in self._due.items() if due <= now]:
            del self._due[future]
            if not future.done():
                future.set_result(None)
        if self._due:
            self._set(min(self._due.values()))
