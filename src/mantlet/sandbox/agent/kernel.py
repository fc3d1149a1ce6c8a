"""The process in which code runs: one job, or those of a session in turn."""

from __future__ import annotations

import _socket
import atexit
import builtins
import contextlib
import ctypes
import gc
import io
import json
import math
import os
import resource
import signal
import struct
import sys
import threading
import time
from typing import Any, NoReturn

from . import frames
from .cells import Notebook
from .display import Display
from .shell import become_shell, run_in_session

FDS = struct.Struct("2i")
DELIVERY_SECONDS = 0.05

flush_c_streams = ctypes.CDLL(None).fflush


class Kernel:
    """Takes jobs from the watcher, and sends it all but what they print."""

    def __init__(self, settings: dict[str, Any], channel: _socket.socket) -> None:
        self._settings = settings
        self._channel = channel
        self._folder = os.getcwd()
        self._pid = os.getpid()
        self._unsent = bytearray()
        self._cpu_before = 0.0
        self._cpu_limit = 0
        self._hard_cpu_limit = resource.getrlimit(resource.RLIMIT_CPU)[1]

    def serve(self, outputs: list[int]) -> NoReturn:
        """`outputs` become the first job's stdout and stderr."""
        self._prepare()
        redirect(outputs)
        self._send(frames.READY)
        self._flush()
        while job := self._receive():
            self._limit_cpu(is_kept=job["keep"])
            if job["kind"] == "shell" and not job["keep"]:
                become_shell(job["code"])
            ended = self._run(job)
            if job.get("is_rehearsal"):
                self._notebook = Notebook(self._send, self._display, self._folder)
            if os.getpid() != self._pid:  # the code forked, and this is the copy
                os._exit(ended["exit_code"])
            # Saying so is quicker than waiting for Linux to take the process apart.
            self._send(frames.ENDED, json.dumps(ended).encode())
            self._flush()
            if not job["keep"]:
                time.sleep(DELIVERY_SECONDS)  # and doing that now would hold the watcher up
                os._exit(ended["exit_code"])
        os._exit(0)

    def _prepare(self) -> None:
        nowhere = os.open(os.devnull, os.O_RDWR)
        for fd in (0, 1, 2):
            os.dup2(nowhere, fd)
        os.close(nowhere)
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        restrict(self._settings)
        threading.stack_size(2 << 20)  # each stack counts as memory, whether or not it is used
        with contextlib.suppress(BaseException):
            exec(self._settings["preload"], {})  # noqa: S102
        gc.freeze()
        self._own_threads = threading.active_count()
        self._display = Display(self._folder)
        vars(builtins)["display"] = self._display.display
        self._notebook = Notebook(self._send, self._display, self._folder)
        sys.path.insert(0, "")

    def _run(self, job: dict[str, Any]) -> dict[str, Any]:
        has_company = threading.active_count() > self._own_threads or self._notebook.has_tasks()
        if job["kind"] == "shell":
            exit_code, limit = run_in_session(job["code"], self._folder, self._send), None
        else:
            exit_code, limit = self._notebook.run(job)
        if not job["keep"]:  # what Python does on its way out
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
        flush([*vars(self._notebook.module).values(), sys.stdout, sys.stderr])
        cpu, peak = used()
        cpu, self._cpu_before = cpu - self._cpu_before, cpu
        ended = {"exit_code": exit_code, "limit": limit, "cpu": cpu, "peak": peak}
        is_only_writer = job["keep"] and not has_had_children()
        return {**ended, "has_company": has_company, "is_only_writer": is_only_writer}

    def _receive(self) -> Any:
        """The next job, or `None` at the end. New outputs come with its first bytes."""
        chunk, rights, _, _ = self._channel.recvmsg(frames.PIECE_BYTES, _socket.CMSG_LEN(FDS.size))
        for _, _, fds in rights:
            flush([sys.stdout, sys.stderr])
            redirect(list(FDS.unpack(fds)))
        chunks = [chunk]
        while chunks[-1] and not chunks[-1].endswith(b"\n"):
            chunks.append(self._channel.recv(frames.PIECE_BYTES))
        return json.loads(b"".join(chunks)) if chunks[-1] else None

    def _limit_cpu(self, *, is_kept: bool) -> None:
        """In case the watcher is stopped. A session's limit also covers the pause that follows."""
        allowed = self._settings["cpu_seconds"] * (2 if is_kept else 1)
        # Before a first job it has only waited, and on gVisor each system call is slow.
        so_far = time.process_time() if is_kept else self._cpu_before
        limit = math.ceil(so_far + allowed) + 1
        if limit != self._cpu_limit or not is_kept:
            soft = at_most(limit, self._hard_cpu_limit)
            with contextlib.suppress(ValueError):  # an earlier job may have lowered the hard one
                resource.setrlimit(
                    resource.RLIMIT_CPU, (soft, self._hard_cpu_limit if is_kept else soft)
                )
        self._cpu_limit = limit

    def _send(self, kind: bytes, data: bytes = b"") -> None:
        """Long data takes several frames. Short ones wait, so that the watcher wakes once."""
        for start in range(0, len(data) or 1, frames.PIECE_BYTES):
            self._unsent += frames.frame(kind, data[start : start + frames.PIECE_BYTES])
            if len(self._unsent) >= frames.PIECE_BYTES and os.getpid() == self._pid:
                self._flush()

    def _flush(self) -> None:
        frames.write(self._channel.fileno(), bytes(self._unsent))
        self._unsent.clear()


def restrict(settings: dict[str, Any]) -> None:
    set_limit(settings["memory_rlimit"], settings["memory_mb"] << 20)
    set_limit("RLIMIT_CORE", 0)
    if settings["is_alone"]:
        set_limit("RLIMIT_NPROC", settings["processes"] + 1)  # the watcher counts too
    else:  # on the host's own table, that limit would count all of the user's processes
        set_limit("RLIMIT_FSIZE", settings["disk_mb"] << 20)


def set_limit(name: str, value: int) -> None:
    value = at_most(value, resource.getrlimit(getattr(resource, name))[1])
    resource.setrlimit(getattr(resource, name), (value, value))


def at_most(value: int, hard: int) -> int:
    return value if hard == resource.RLIM_INFINITY else min(value, hard)


def redirect(outputs: list[int]) -> None:
    """Make them stdout and stderr. If the code has closed those, they may have those numbers."""
    for target, fd in ((2, outputs[1]), (1, outputs[0])):
        if fd != target:
            os.dup2(fd, target)
            os.close(fd)


def flush(values: list[Any]) -> None:
    for value in values:
        with contextlib.suppress(Exception):
            if isinstance(value, io.IOBase):
                value.flush()
    flush_c_streams(None)


def has_had_children() -> bool:
    """One that has ended counts too, since it may have left its own."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        is_uncounted = signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN
        return is_uncounted or resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss > 0
    return True


def used() -> tuple[float, int]:
    """The CPU seconds and peak bytes of this process, with the children that it has waited for."""
    own, others = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    cpu = own.ru_utime + own.ru_stime + others.ru_utime + others.ru_stime
    return cpu, max(own.ru_maxrss, others.ru_maxrss) * 1024
