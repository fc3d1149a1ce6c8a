"""The first program inside every Linux sandbox. It runs one job, and reports on its stdout.

Its text is passed to whichever Python the operator has granted, so it imports only the standard
library. It forks the job's process ahead of time, and stays outside the job's limits to watch it.
It is no security boundary: the host enforces time and output again, and distrusts all that it says.

A frame is one byte for its kind, four for its length, and that many more.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import errno
import gc
import io
import json
import linecache
import math
import os
import resource
import select
import signal
import sys
import threading
import time
import traceback
import types
from typing import Any, NoReturn

READY, STDOUT, STDERR, RESULT, ENDED = b"Y", b"O", b"E", b"R", b"X"
WATCH_SECONDS = 0.05
LONGEST_ARGUMENT = 30_000
PR_SET_DUMPABLE = 4
PF_KTHREAD = 0x200000
LIMIT_OF_ERRNO = {errno.ENOMEM: "memory", errno.ENOSPC: "disk", errno.EFBIG: "disk"}


def write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


def send(kind: bytes, data: bytes = b"") -> None:
    write(1, kind + len(data).to_bytes(4, "big") + data)


def read_line(fd: int) -> bytes:
    chunks = [os.read(fd, 65536)]
    while chunks[-1] and not chunks[-1].endswith(b"\n"):
        chunks.append(os.read(fd, 65536))
    return b"".join(chunks)


# The job's process.


def restrict(limits: dict[str, Any]) -> None:
    cpu = math.ceil(limits["cpu_seconds"])
    processes = ("RLIMIT_NPROC", limits["processes"] + 1)  # the agent counts too
    for name, value in [
        (limits["memory_rlimit"], limits["memory_mb"] << 20),
        # On the host's own table, that limit would count all of the user's processes.
        processes if limits["is_alone"] else ("RLIMIT_FSIZE", limits["disk_mb"] << 20),
        ("RLIMIT_CPU", cpu + 1),  # in case the agent is stopped
        ("RLIMIT_CORE", 0),
    ]:
        hard = resource.getrlimit(getattr(resource, name))[1]
        value = value if hard == resource.RLIM_INFINITY else min(value, hard)
        resource.setrlimit(getattr(resource, name), (value, value))


def plain(value: Any) -> Any:
    """What numpy, pandas and dates turn into as JSON."""
    for method in ("tolist", "to_dict", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"`result` holds a {type(value).__name__}, which is not JSON. Convert it.")


encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=plain
).encode
flush_c_streams = ctypes.CDLL(None).fflush


def execute(job: dict[str, Any], result_fd: int) -> None:
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    code = job["code"]
    linecache.cache["<code>"] = (len(code), None, code.splitlines(True), "<code>")
    if job["kind"] == "transform":
        vars(module)["input_data"] = job["input_data"]
    if "multiprocessing" in code or "ProcessPool" in code:  # a spawned process reads it again
        module.__file__ = saved(code, ".main.py")
    try:
        exec(compile(code, "<code>", "exec", dont_inherit=True), vars(module))  # noqa: S102
    except SystemExit as stop:
        if stop.code:
            raise
    if job["kind"] == "transform":
        if "result" not in vars(module):
            raise NameError("the code must assign its answer to `result`.")
        write(result_fd, encode(module.result).encode())


def saved(code: str, name: str) -> str:
    with open(name, "w", encoding="utf-8") as file:
        file.write(code)
    return os.path.abspath(name)


def wind_down() -> None:
    """What Python does on its way out, as far as it shows in the output."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    flush_all()


def flush_all() -> None:
    for value in [*vars(sys.modules["__main__"]).values(), sys.stdout, sys.stderr]:
        if isinstance(value, io.IOBase):
            with contextlib.suppress(Exception):
                value.flush()
    flush_c_streams(None)


def limit_behind(error: BaseException) -> str | None:
    if isinstance(error, MemoryError):
        return "memory"
    return LIMIT_OF_ERRNO.get(error.errno or 0) if isinstance(error, OSError) else None


def report(exit_code: int, limit: str | None) -> bytes:
    own, others = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    cpu = own.ru_utime + own.ru_stime + others.ru_utime + others.ru_stime
    peak = max(own.ru_maxrss, others.ru_maxrss) * 1024
    ended = {"exit_code": exit_code, "limit": limit, "cpu": cpu, "peak": peak}
    return json.dumps(ended).encode() + b"\n"


def rehearse() -> None:
    """Take ahead of time the page faults that follow a fork, which are most of a short job."""
    source, sink = os.pipe()
    agent = sys.modules["__main__"]
    with open(sink, "w", buffering=1) as out, contextlib.redirect_stdout(out):
        for _ in range(3):
            write(sink, b'{"kind": "transform", "code": "result = print(1)", "input_data": [1]}\n')
            execute(json.loads(read_line(source)), sink)
            select.select([source], [], [], time.monotonic())
            os.read(source, 65536)
            json.loads(report(0, None))
            flush_all()
    sys.modules["__main__"] = agent
    os.close(source)


def work(limits: dict[str, Any], job_fd: int, result_fd: int, status_fd: int) -> NoReturn:
    restrict(limits)
    me = os.getpid()
    threading.stack_size(2 << 20)  # each stack counts as memory, whether or not it is used
    rehearse()
    write(status_fd, b"\n")
    line = read_line(job_fd)  # straight from the host, which saves waking the agent first
    os.close(job_fd)
    if not line:
        os._exit(0)
    write(status_fd, b"\n")
    job = json.loads(line)
    if job["kind"] == "shell":
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        is_long = len(job["code"]) > LONGEST_ARGUMENT
        script = [saved(job["code"], ".script")] if is_long else ["-c", job["code"]]
        os.execv(shell, [shell, *script])  # noqa: S606
    exit_code, limit = 0, None
    try:
        execute(job, result_fd)
    except SystemExit as stop:
        exit_code = stop.code & 255 if isinstance(stop.code, int) else int(stop.code is not None)
        if not isinstance(stop.code, (int, type(None))):
            print(stop.code, file=sys.stderr)
    except BaseException as error:
        exit_code, limit = 1, limit_behind(error)
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != "<code>":
            frames = frames.tb_next
        with contextlib.suppress(MemoryError):
            traceback.print_exception(type(error), error, frames)
    wind_down()
    # Saying so is quicker than waiting for the kernel to take the process apart.
    if os.getpid() == me:
        write(status_fd, report(exit_code, limit))
        time.sleep(WATCH_SECONDS)  # and doing that now would hold the agent up
    os._exit(exit_code)


# The agent's own process.


def usage() -> tuple[int, float, int]:
    """The tasks, CPU seconds and resident bytes of everything in the sandbox but ourselves."""
    tasks = ticks = pages = 0
    for name in os.listdir("/proc"):
        if name.isdigit() and int(name) != os.getpid():
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
                if not int(fields[6]) & PF_KTHREAD:
                    tasks += max(1, int(fields[17]))
                    ticks += sum(map(int, fields[11:15]))
                    pages += int(fields[21])
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = ticks / os.sysconf("SC_CLK_TCK") + reaped.ru_utime + reaped.ru_stime
    return tasks, cpu, pages * resource.getpagesize()


def usage_of(job: int) -> tuple[int, float, int]:
    """Without /proc, only the CPU time of the job's own process is known."""
    try:
        return 1, time.clock_gettime(~job << 3 | 2), 0  # as clock_getcpuclockid names its clock
    except OSError:
        return 0, 0.0, 0


def is_disk_full() -> bool:
    writable = [folder for folder in (".", "/dev/shm") if os.access(folder, os.W_OK)]  # noqa: S108
    return any(not os.statvfs(folder).f_bavail for folder in writable)


def watch(limits: dict[str, Any], pid: int, outputs: dict[int, bytes], status: int) -> None:
    """Pass the job's output on until it ends or breaks a limit, and then report."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    sources = [*outputs, status, woken, 0]
    ended: dict[str, Any] = {}
    most_tasks, cpu, peak = 0, 0.0, 0
    measure = usage if limits["is_alone"] else lambda: usage_of(pid)

    def pass_on(ready: list[int]) -> bool:
        for fd in ready:
            if data := os.read(fd, 65536):
                send(outputs[fd], data)
            else:
                sources.remove(fd)
        return bool(ready)

    rehearse()
    send(READY)
    if not os.read(status, 1):  # the job's process says when it has its job
        return
    due = time.monotonic() + WATCH_SECONDS
    while not ended:
        ready = select.select(sources, [], [], max(0, due - time.monotonic()))[0]
        if 0 in ready:  # the host has gone
            return
        pass_on([fd for fd in ready if fd in outputs])
        if status in ready:
            sources.remove(status)
            with contextlib.suppress(ValueError):
                ended = json.loads(os.read(status, 4096))
        if woken in ready and not ended:
            os.read(woken, 4096)
            ended = reap(pid)
        if time.monotonic() >= due and not ended:
            tasks, cpu, resident = measure()
            most_tasks, peak = max(most_tasks, tasks), max(peak, resident)
            if cpu >= limits["cpu_seconds"]:
                ended = {"exit_code": 128 + signal.SIGXCPU, "limit": "cpu"}
            elif tasks > limits["processes"]:
                ended = {"exit_code": 128 + signal.SIGKILL, "limit": "processes"}
            due = time.monotonic() + WATCH_SECONDS
    if ended["exit_code"] and not ended.get("limit"):
        if max(most_tasks, measure()[0]) >= limits["processes"]:
            ended["limit"] = "processes"
        elif is_disk_full():
            ended["limit"] = "disk"
    for _ in range(32):  # what a pipe holds, and no more: something may still be writing
        if not pass_on(select.select([fd for fd in sources if fd in outputs], [], [], 0)[0]):
            break
    ended.update(cpu=max(cpu, ended.get("cpu", 0)), peak=max(peak, ended.get("peak", 0)))
    send(ENDED, json.dumps(ended).encode())
    os.read(0, 1)  # the host ends us, once it has delivered the result


def reap(job: int) -> dict[str, Any]:
    with contextlib.suppress(ChildProcessError):
        while (child := os.wait4(-1, os.WNOHANG))[0]:
            pid, status, used = child
            if pid == job:
                killed = os.WIFSIGNALED(status)
                return {
                    "exit_code": 128 + os.WTERMSIG(status) if killed else os.WEXITSTATUS(status),
                    "cpu": used.ru_utime + used.ru_stime,
                    "peak": used.ru_maxrss * 1024,
                }
    return {}


def main() -> None:
    limits = json.loads(sys.argv.pop(1))
    stdout, stderr, result, status = (os.pipe() for _ in range(4))
    gc.freeze()  # a collection would touch, and so copy, every page that the two share
    pid = os.fork()
    if not pid:
        job = os.dup(0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(stdout[1], 1)
        os.dup2(stderr[1], 2)
        for fd in (*stdout, *stderr, result[0], status[0]):
            os.close(fd)
        sys.path.insert(0, "")
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        work(limits, job, result[1], status[1])
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # keeps the job out of our memory
    for fd in (stdout[1], stderr[1], result[1], status[1]):
        os.close(fd)
    if os.read(status[0], 1):
        outputs = {stdout[0]: STDOUT, stderr[0]: STDERR, result[0]: RESULT}
        watch(limits, pid, outputs, status[0])
    os._exit(0)


if __name__ == "__main__":
    main()
