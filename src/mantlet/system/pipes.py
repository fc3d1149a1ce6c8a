"""Read and write file descriptors without ever blocking the event loop.

Pipes and sockets are polled. Files, terminals and everything on Windows cannot be, and get a
thread each.
"""

import asyncio
import contextlib
import os
import queue
import stat
import sys
import threading
import time
from collections import deque
from collections.abc import Callable

_CHUNK_BYTES = 65536
_WIDE_BYTES = 1 << 20


def _widen(fd: int) -> None:
    """A pipe that has been full once gets room for a large message, which then takes one turn.

    Not before, since all of a user's pipes share one allowance.
    """
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _WIDE_BYTES)


def _can_poll(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


class Reader:
    """Calls `on_data` with each chunk, and with `b""` at the end. It owns the descriptor."""

    def __init__(self, fd: int, on_data: Callable[[bytes], None]) -> None:
        self._fd = fd
        self._on_data = on_data
        self._loop = asyncio.get_running_loop()
        self._polled = _can_poll(fd)
        self._reading = False
        self._closed = False
        self._chunk = _CHUNK_BYTES
        self._turn = threading.Event()
        if not self._polled:
            threading.Thread(target=self._read_in_thread, daemon=True).start()
        self.resume()

    def pause(self) -> None:
        if self._reading and self._polled:
            self._loop.remove_reader(self._fd)
        self._reading = False

    def resume(self) -> None:
        if self._reading or self._closed:
            return
        self._reading = True
        if self._polled:
            self._loop.add_reader(self._fd, self._read_ready)
        else:
            self._turn.set()

    def close(self) -> None:
        self.pause()
        if self._polled and not self._closed:
            os.close(self._fd)
        self._closed = True
        self._turn.set()

    def _read(self) -> bytes | None:
        try:
            data = os.read(self._fd, self._chunk)
        except BlockingIOError:
            return None
        except OSError:
            return b""
        if (size := len(data)) == _CHUNK_BYTES == self._chunk:
            _widen(self._fd)
        self._chunk = _WIDE_BYTES if size >= _CHUNK_BYTES else _CHUNK_BYTES
        return data

    def _read_ready(self) -> None:
        if (data := self._read()) is not None:
            self._deliver(data)

    def _read_in_thread(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            while self._turn.wait() and not self._closed:
                self._turn.clear()
                while (data := self._read()) is None:
                    time.sleep(0.01)
                self._loop.call_soon_threadsafe(self._deliver, data)
        os.close(self._fd)

    def _deliver(self, data: bytes) -> None:
        if self._closed:
            return
        if not data:
            self.close()
        self._on_data(data)
        if self._reading and not self._polled:
            self._turn.set()


class Writer:
    """Writes in order and keeps what the other end has not yet taken. It owns the descriptor.

    Once the other end has gone, writes are dropped: the matching `Reader` reports that.
    """

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._loop = asyncio.get_running_loop()
        self._polled = _can_poll(fd)
        self._waiting: deque[memoryview] = deque()
        self._for_thread: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._closed = False
        self.backlog = 0
        if self._polled:
            os.set_blocking(fd, False)
        else:
            threading.Thread(target=self._write_in_thread, daemon=True).start()

    def write(self, data: bytes) -> None:
        if self._closed:
            return
        if not self._polled:
            self.backlog += len(data)
            self._for_thread.put(data)
        elif (written := 0 if self._waiting else self._write(data)) < len(data):
            if not self._waiting:
                _widen(self._fd)
                self._loop.add_writer(self._fd, self._write_ready)
            self.backlog += len(data) - written
            self._waiting.append(memoryview(data)[written:])

    async def drain(self) -> None:
        while self.backlog and not self._closed:  # noqa: ASYNC110 - rare, and not worth a signal
            await asyncio.sleep(0.005)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._polled:
            self._loop.remove_writer(self._fd)
            self._waiting.clear()
            os.close(self._fd)
        else:
            self._for_thread.put(b"")

    def _write(self, data: bytes | memoryview) -> int:
        try:
            return os.write(self._fd, data)
        except BlockingIOError:
            return 0
        except OSError:
            return len(data)

    def _write_ready(self) -> None:
        while self._waiting:
            data = self._waiting[0]
            written = self._write(data)
            self.backlog -= written
            if written < len(data):
                self._waiting[0] = data[written:]
                return
            self._waiting.popleft()
        self._loop.remove_writer(self._fd)

    def _write_in_thread(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            while data := self._for_thread.get():
                write_fully(self._fd, data)
                self._loop.call_soon_threadsafe(self._written, len(data))
        os.close(self._fd)

    def _written(self, count: int) -> None:
        self.backlog -= count


def write_fully(fd: int, data: bytes) -> None:
    """Block until `data` is written or nobody reads. For threads only."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            time.sleep(0.01)
        except OSError:
            return
