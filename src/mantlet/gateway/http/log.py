"""The log for what anybody can cause, with or without a token."""

import logging
import time
from collections.abc import Callable

LINES_A_MINUTE = 20


class Throttle(logging.Filter):
    """Passes a few lines a minute, and counts the rest. Our own errors always pass."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock = clock
        self._minute_ends = 0.0
        self._lines = 0
        self._dropped = 0

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            return True
        if (now := self._clock()) >= self._minute_ends:
            self._minute_ends, self._lines = now + 60, 0
        self._lines += 1
        if self._lines > LINES_A_MINUTE:
            self._dropped += 1
            return False
        if self._dropped:
            record.msg = f"{record.msg} ({self._dropped} earlier refusals were not logged)"
            self._dropped = 0
        if self._lines == LINES_A_MINUTE:
            record.msg = f"{record.msg} (more refusals in this minute will only be counted)"
        return True


log = logging.getLogger("mantlet.http")
log.addFilter(Throttle())
