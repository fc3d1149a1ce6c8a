"""Shows that long work is going on: one line on stderr, and only on a terminal."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

from mantlet.system.text import printable

T = TypeVar("T")

_TICK_SECONDS = 0.5


class ProgressLine:
    """Draws while its block runs, and leaves nothing behind. Work within one tick shows nothing."""

    def __init__(self, doing: str, *, quiet: bool = False) -> None:
        self.doing = doing
        self._count, self._noun = 0, ""
        self._is_shown = not quiet and sys.stderr.isatty()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Self:
        if self._is_shown:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._is_shown:
            self._thread.join()

    def counted(self, items: Iterable[T], noun: str = "records") -> Iterator[T]:
        self._noun = noun
        for item in items:
            self._count += 1
            yield item

    def _tick(self) -> None:
        start, drawn = time.monotonic(), 0
        with contextlib.suppress(OSError):  # the terminal has gone
            while not self._done.wait(_TICK_SECONDS):
                count = f": {self._count:,} {self._noun}" if self._count else ""
                line = printable(f"{self.doing}{count} ({time.monotonic() - start:.0f} s)")
                # A line that wrapped could not be drawn over.
                width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
                line = line.ljust(drawn)[:width]
                drawn = len(line)
                print(line, end="\r", file=sys.stderr, flush=True)
            if drawn:
                print(" " * drawn, end="\r", file=sys.stderr, flush=True)
