"""The process between the host and the kernel. It passes jobs in and output out, within limits.

Once a session has started a process, each job gets new pipes for its output. Whatever an earlier
job has left running still holds the old ones, so its output is not taken for the new job's.
"""

from __future__ import annotations

import _socket
import contextlib
import io
import json
import os
import select
import signal
import sys
import time
from typing import Any, BinaryIO

from . import frames
from .folder import Folder, read_chunks
from .kernel import FDS
from .shell import exit_code_of
from .usage import Meter, process

HOST = 0
WATCH_SECONDS, WATCH_PAUSE_SECONDS = 0.05, 1
GATHER_SECONDS = 0.005
BACKGROUND_BYTES = 16_000
REHEARSAL = b'{"kind": "python", "code": "print(1); 1", "keep": true, "is_rehearsal": true}\n'
FROM_KERNEL = (frames.RESULT, frames.VALUE, frames.IMAGE_PIECE, frames.IMAGE, frames.NOTE)


class Watcher:
    """Serves the host until a job that is not kept has ended, or the kernel has."""

    def __init__(self, settings: dict[str, Any], pid: int, channel: _socket.socket) -> None:
        self._settings = settings
        self._pid = pid
        self._channel = channel
        self._from_kernel = bytearray()
        self._to_host = bytearray()
        self._poll = select.poll()
        self._outputs: dict[int, bytes] = {}
        """The kind of frame for each pipe."""
        self._background = b""
        self._has_printed = self._is_rehearsing = False
        self._next_outputs: list[int] = []
        self._can_keep_pipes = False
        self._woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for fd in (HOST, self._woken, channel.fileno()):
            self._poll.register(fd, select.POLLIN)

    def serve(self, outputs: list[int]) -> None:
        """`outputs` are the first job's stdout and stderr."""
        if not self._channel.recv(frames.HEADER_BYTES):  # the kernel says when it is ready
            return
        self._listen(outputs)
        self._folder = Folder(self._send, self._settings["files_mb"])
        self._meter = Meter(self._settings, self._pid)
        for _ in range(3):
            self._rehearse()
        self._earlier_cpu = process(self._pid)[1]
        self._send(frames.READY)
        self._flush()
        while header := sys.stdin.buffer.readline():
            ended = self._run(json.loads(header), sys.stdin.buffer)
            self._report(ended)
            self._earlier_cpu += ended.get("cpu", 0)
            if not ended["is_kept"]:
                os.read(HOST, 1)  # the host ends us, once it has delivered the result
                return
            if ended := self._pause():
                self._report(ended)
                return

    def _rehearse(self) -> None:
        """Take ahead of time the page faults that follow a fork, which are most of a short job."""
        job = {"files": [], "size": len(REHEARSAL), "keep": True, "returns_files": True}
        self._is_rehearsing = True
        self._report(self._run(json.loads(json.dumps(job)), io.BytesIO(REHEARSAL)))
        self._is_rehearsing = False

    def _run(self, job: dict[str, Any], source: BinaryIO) -> dict[str, Any]:
        began = time.monotonic()
        errors = [self._folder.receive(name, size, source) for name, size in job["files"]]
        if problem := next((pair for pair in enumerate(errors) if pair[1]), None):
            for _ in read_chunks(source, job["size"]):
                pass
            return {"exit_code": 1, "unplaced": problem, "is_kept": job["keep"]}
        self._has_printed = False
        self._hand_over(source, job["size"])
        ended = self._watch(WATCH_SECONDS)
        if not ended:  # the host has gone
            os._exit(0)
        if ended["exit_code"] and not ended.get("limit"):
            ended["limit"] = self._meter.limit_behind_failure()
        for _ in range(32):  # what a pipe holds, and no more: something may still be writing
            if not self._pass_on([fd for fd, _ in self._poll.poll(0)]):
                break
        self._can_keep_pipes = bool(ended.get("is_only_writer")) and len(self._outputs) == 2
        if self._background:
            self._send(frames.BACKGROUND, self._background)
            self._background = b""
        if ended.get("has_company") and self._has_printed:
            self._send(frames.NOTE, b"company")
        if job["returns_files"] and not ended.get("limit"):
            self._folder.send_changes(began + 0.95 * self._settings["timeout_seconds"])
        return {
            "exit_code": ended["exit_code"],
            "limit": ended.get("limit"),
            "cpu": max(self._meter.cpu, ended.get("cpu", 0)),
            "peak": max(self._meter.peak, ended.get("peak", 0)),
            "is_kept": job["keep"] and not (ended.get("limit") or ended.get("has_exited")),
        }

    def _hand_over(self, source: BinaryIO, size: int) -> None:
        rights = []
        if self._next_outputs:
            rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, FDS.pack(*self._next_outputs))]
        for chunk in read_chunks(source, size):
            with contextlib.suppress(OSError):  # the kernel has gone, which `_watch` will see
                sent = self._channel.sendmsg([chunk], rights)
                frames.write(self._channel.fileno(), chunk[sent:])
            rights = []
        while self._next_outputs:
            os.close(self._next_outputs.pop())

    def _pause(self) -> dict[str, Any]:
        """Wait for a session's next job. What runs meanwhile has the limits of one job."""
        current, self._outputs = self._outputs, dict.fromkeys(self._outputs, frames.BACKGROUND)
        if not (self._next_outputs or self._can_keep_pipes):
            current = {}
            pipes = os.pipe(), os.pipe()
            self._listen([source for source, _ in pipes])
            self._next_outputs = [sink for _, sink in pipes]
        ended = self._watch(WATCH_PAUSE_SECONDS)
        self._outputs.update({fd: kind for fd, kind in current.items() if fd in self._outputs})
        return ended

    def _watch(self, interval: float) -> dict[str, Any]:
        """How the job or the kernel has ended. Empty if the host has stirred first."""
        self._meter.begin()
        due = time.monotonic() + WATCH_SECONDS
        while True:
            patience = GATHER_SECONDS if self._to_host else max(0, due - time.monotonic())
            ready = [fd for fd, _ in self._poll.poll(patience * 1000)]
            if not ready or time.monotonic() >= due:
                self._flush()
            self._pass_on(ready)
            if self._channel.fileno() in ready:
                if ended := self._hear_kernel():
                    return ended
            elif self._woken in ready and (ended := self._reap()):
                return ended
            if HOST in ready:
                return {}
            if time.monotonic() >= due:
                if ended := self._meter.sample():
                    return ended
                due = time.monotonic() + interval

    def _listen(self, outputs: list[int]) -> None:
        self._outputs.update({outputs[0]: frames.STDOUT, outputs[1]: frames.STDERR})
        for fd in outputs:
            self._poll.register(fd, select.POLLIN)

    def _pass_on(self, ready: list[int]) -> bool:
        """Return whether any of them is an output."""
        outputs = [fd for fd in ready if fd in self._outputs]
        for fd in outputs:
            self._read_output(fd)
        return bool(outputs)

    def _read_output(self, fd: int) -> None:
        if not (data := os.read(fd, frames.PIECE_BYTES)):
            self._poll.unregister(fd)
            del self._outputs[fd]
            os.close(fd)
        elif self._outputs[fd] == frames.BACKGROUND:
            self._background += data
            if len(self._background) > BACKGROUND_BYTES:
                whole_lines = self._background[-BACKGROUND_BYTES:].partition(b"\n")[2]
                self._background = b"(the start is cut off)\n" + whole_lines
        else:
            self._has_printed = True
            self._send(self._outputs[fd], data)

    def _hear_kernel(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError):
            data = self._channel.recv(frames.PIECE_BYTES)
            self._from_kernel += data
            while taken := frames.take_frame(self._from_kernel):
                if taken[0] == frames.ENDED:
                    return dict(json.loads(taken[1]))
                if taken[0] in FROM_KERNEL:
                    self._send(*taken)
            if data:
                return {}
        self._poll.unregister(self._channel.fileno())  # it has gone, or become a shell
        return {}

    def _reap(self) -> dict[str, Any]:
        os.read(self._woken, 4096)
        with contextlib.suppress(ChildProcessError):
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, used = child
                if pid == self._pid:
                    return {
                        "exit_code": exit_code_of(status),
                        "cpu": max(0, used.ru_utime + used.ru_stime - self._earlier_cpu),
                        "peak": used.ru_maxrss * 1024,
                        "has_exited": True,
                    }
        return {}

    def _report(self, ended: dict[str, Any]) -> None:
        self._send(frames.ENDED, json.dumps(ended).encode())
        self._flush()

    def _send(self, kind: bytes, data: bytes = b"") -> None:
        self._to_host += frames.frame(kind, data)
        if len(self._to_host) >= frames.PIECE_BYTES:
            self._flush()

    def _flush(self) -> None:
        """Frames leave together where they can, so that the host wakes once."""
        if not self._is_rehearsing:
            frames.write(1, bytes(self._to_host))
        self._to_host.clear()
