"""What a server writes beside its messages: logged at a bounded rate, with the last lines kept."""

import asyncio
import logging
import re
import time
from collections import deque

from mantlet.protocol.framing import Lines
from mantlet.scan.quoting import LINES
from mantlet.system.pipes import Reader
from mantlet.system.text import counted

log = logging.getLogger("mantlet")

_LINE_BYTES = 8192
BURST_LINES, _LINES_A_SECOND = 1000, 50
_USUAL_BYTES = 256
"""A longer line counts as several, since masking it takes longer."""
_REST_SECONDS = 0.02
_TAIL_LINES = 40
_KEY_LINE = re.compile(rb"\s*(?:[A-Za-z0-9+/=]+\s*|(?:Proc-Type|DEK-Info):.*)?")
_STACK_FRAME = re.compile(r"\s+at ")


class ErrorOutput:
    """Reads a server's stderr. In a flood it only counts most lines, and reads in large pieces."""

    def __init__(self, name: str, fd: int) -> None:
        self._name = name
        self._lines = Lines(_LINE_BYTES)
        self._last: deque[str] = deque(maxlen=LINES)
        self._in_key = False
        self._room, self._room_at = float(BURST_LINES), time.monotonic()
        self._left_out = 0
        self._ended = asyncio.Event()
        self._reader = Reader(fd, self._on_data)

    async def last_lines(self) -> list[str]:
        """For a server that has ended. They are not masked yet."""
        try:
            async with asyncio.timeout(0.2):  # a grandchild may keep the pipe open
                await self._ended.wait()
        except TimeoutError:
            pass
        return list(self._last)

    def add(self, line: bytes) -> None:
        # The log is masked line by line, and one line of a private key looks like nothing.
        if self._in_key and _KEY_LINE.fullmatch(line):
            return
        self._in_key = b"-----BEGIN" in line and b"PRIVATE KEY" in line
        if not (text := line[:_LINE_BYTES].decode(errors="replace").rstrip()):
            self._room -= self._room > 0
            return
        if self._has_room():
            self._room -= 1 + len(text) // _USUAL_BYTES
            self._say_left_out()
            log.info("%s: %s", self._name, text)
        else:
            self._left_out += 1
        if not _STACK_FRAME.match(text):
            self._last.append(text)

    def close(self) -> None:
        self._reader.close()
        self._say_left_out()

    def _on_data(self, data: bytes) -> None:
        if not data:
            for line in self._lines.finish():
                self.add(line)
            self._ended.set()
            return
        *first, rest = data.split(b"\n", max(int(self._room), 1))
        skipped, *tail = rest.rsplit(b"\n", _TAIL_LINES)
        is_flood = len(tail) == _TAIL_LINES
        for line in self._lines.feed(b"\n".join((*first, b"")) if is_flood else data):
            self.add(line)
        if is_flood:
            self._left_out += skipped.count(b"\n") + 1
            self._in_key = b"PRIVATE KEY" in skipped or self._in_key
            for line in self._lines.feed(b"\n".join(tail)):
                self.add(line)
        if self._room < 1:
            self._reader.pause()
            asyncio.get_running_loop().call_later(_REST_SECONDS, self._reader.resume)

    def _has_room(self) -> bool:
        now = time.monotonic()
        self._room = min(self._room + (now - self._room_at) * _LINES_A_SECOND, BURST_LINES)
        self._room_at = now
        return self._room >= 1

    def _say_left_out(self) -> None:
        if count := self._left_out:
            self._left_out = 0
            log.info("%s: (%s of a flood left out)", self._name, counted(count, "line"))
