"""The host's end of a sandbox that speaks the agent's frames. Nothing that it says is trusted."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec

from mantlet.model import Refused
from mantlet.protocol import strict
from mantlet.sandbox.agent import frames
from mantlet.sandbox.cgroups import Cgroup
from mantlet.sandbox.contract import Job, Limit, Limits, Run, SandboxFailed, Worker
from mantlet.sandbox.files import unplaced
from mantlet.sandbox.outputs import Outputs
from mantlet.system.children import Child
from mantlet.system.pipes import Reader, Writer

KILLED = 137

_OUT_OF_MEMORY = re.compile(r"(?:MemoryError|memory exhausted|[Cc]annot allocate memory).*\n?\Z")
_DIAGNOSTIC_BYTES = 2000
_IDLE_CORES = 0.02
"""What a sandbox's own machinery may use between jobs, on top of the code's allowance."""


class _Ended(msgspec.Struct):
    exit_code: Annotated[int, msgspec.Meta(ge=0, le=255)]
    limit: Limit | None = None
    cpu: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 0
    peak: Annotated[int, msgspec.Meta(ge=0, le=2**50)] = 0
    is_kept: bool = False
    unplaced: tuple[int, Annotated[int, msgspec.Meta(ge=0, le=255)]] | None = None
    """The index of a file that could not be stored, and the errno. The code was then not run.

    They go into a refusal, which data protection does not read, so the sandbox may word nothing.
    """


def agent_command(
    python: str,
    limits: Limits,
    memory_rlimit: Literal["RLIMIT_DATA", "RLIMIT_AS"] = "RLIMIT_DATA",
    *,
    is_alone: bool = True,
    preload: str = "",
) -> list[str]:
    """What a Linux tier runs inside, as the sandbox's first process.

    `is_alone` says that the sandbox has a table of processes and a disk of its own.
    """
    settings = {
        **msgspec.structs.asdict(limits),
        "memory_rlimit": memory_rlimit,
        "is_alone": is_alone,
        "preload": preload,
    }
    boot, parts = _agent()
    return [python, "-I", "-B", "-X", "utf8", "-c", boot, strict.dumps(settings).decode(), parts]


@cache
def _agent() -> tuple[str, str]:
    files = sorted(Path(frames.__file__).parent.glob("[a-z]*.py"))
    parts = {file.stem: file.read_text(encoding="utf-8") for file in files}
    return parts.pop("boot"), strict.dumps(parts).decode()


class AgentWorker(Worker):
    """A worker that is a child process, reached through its pipes."""

    def __init__(self, child: Child, limits: Limits) -> None:
        self.child = child
        self.cleanup = contextlib.AsyncExitStack()
        """What the tier has to undo once the child has gone."""
        self.observers: list[Callable[[Run], None]] = []
        """Each adds to a run what the host itself has seen since the run before it."""
        self._limits = limits
        self._group: Cgroup | None = None
        self._pause_cpu_seconds = 2 * limits.cpu_seconds
        """The agent enforces this more closely, but it sees less, and could have been stopped."""
        self._buffer = bytearray()
        self._diagnostics = b""
        self._outputs: Outputs | None = None
        """Those of the job that is running."""
        self._stirred = asyncio.Event()
        """Set when it is ready, when a job has ended, and when it is over."""
        self._ended: _Ended | None = None
        self._idle_since = time.monotonic()
        self._is_over = False
        self._discarded = False
        self._input = Writer(child.stdin)
        self._readers = Reader(child.stdout, self._on_data), Reader(child.stderr, self._on_errors)

    @property
    def is_alive(self) -> bool:
        return not self._is_over

    async def until_ready(self, timeout: float) -> Self:
        """If the agent does not report in, discard the worker and raise `SandboxFailed`."""
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._stirred.wait()
            if not (self._stirred.is_set() and self.is_alive):
                await self.child.wait(0.2)  # for its last words
                raise self._failure("it did not start")
        except BaseException:
            await self.discard()
            raise
        return self

    async def limit_cpu(self, group: Cgroup) -> None:
        """Put the job's quota in place of that of the start, or else discard the worker."""
        try:
            group.limit_cpu(self._limits.cpu_cores)
        except SandboxFailed:
            await self.discard()
            raise

    def count_with(self, group: Cgroup) -> None:
        """Have the kernel's own counts added to each run. Those so far were the start's."""
        self._group = group
        group.observe(Run())
        self.observers.append(group.observe)

    async def run(self, job: Job, *, keep: bool = False) -> Run:
        if not self.is_alive:
            raise self._failure("it ended before its job")
        outputs = await self._exchange(job, keep)
        ended = self._ended or _Ended(KILLED)
        if ended.unplaced is not None:
            index, error = ended.unplaced
            name = dict(enumerate(map(repr, job.files))).get(index, "a file")
            raise unplaced(
                f"{name} could not be put into the working folder ({os.strerror(error)}). "
                "Make room, or use another name."
            )
        run = outputs.as_run()
        run.exit_code, run.limit = ended.exit_code, ended.limit
        run.peak_memory_bytes, run.cpu_seconds = ended.peak, ended.cpu
        for observe in self.observers:
            observe(run)
        if run.exit_code and run.limit is None and _OUT_OF_MEMORY.search(run.stderr[-500:]):
            run.limit = "memory"  # a program that the code started was refused an allocation
        if self._ended is None and run.limit is None:
            raise self._failure("it ended during its job")
        if job.kind == "transform" and not (run.exit_code or run.limit):
            _take_result(run, bytes(outputs.streams[frames.RESULT]))
        return run

    def limit_between_jobs(self) -> Limit | None:
        if self._ended and self._ended.limit:
            return self._ended.limit
        if self._group is None:
            return None
        idle_seconds = time.monotonic() - self._idle_since
        allowed = self._pause_cpu_seconds + _IDLE_CORES * idle_seconds
        return self._group.limit_broken(allowed)

    async def discard(self) -> None:
        if self._discarded:
            return
        self._discarded = True
        self._end(None)
        self._input.close()
        for reader in self._readers:
            reader.close()
        async with self.cleanup:
            await self.child.kill()

    async def _exchange(self, job: Job, keep: bool) -> Outputs:
        request = self._request(job, keep)
        outputs = self._outputs = Outputs(self._limits)
        self._ended, self.is_busy = None, True
        self._stirred.clear()
        self._input.write(request)
        try:
            async with asyncio.timeout(self._limits.timeout_seconds):
                await self._stirred.wait()
        except TimeoutError:
            self._end(_Ended(KILLED, "time"))
        finally:
            self._is_over |= not keep
            self._idle_since, self.is_busy = time.monotonic(), False
        return outputs

    def _request(self, job: Job, keep: bool) -> bytes:
        code = {"kind": job.kind, "code": job.code, "input_data": job.input_data, "keep": keep}
        line = strict.dumps(code) + b"\n"
        header = {
            "files": [(name, len(content)) for name, content in job.files.items()],
            "size": len(line),
            "keep": keep,
            "returns_files": job.kind != "transform",
        }
        return b"".join([strict.dumps(header), b"\n", *job.files.values(), line])

    def _failure(self, cause: str) -> SandboxFailed:
        said = self._diagnostics.decode(errors="replace").strip()
        return SandboxFailed(f"{cause}: {said}" if said else cause)

    def _end(self, ended: _Ended | None) -> None:
        """End the job, and unless the agent can take another, the worker."""
        if self._is_over:
            return
        if not (ended and ended.is_kept and self._outputs):
            self._is_over = True
            self._readers[0].pause()
        if self._outputs or not self.is_busy:  # or a job's own end would be lost before it is read
            self._ended = ended
        self._outputs = None
        self._stirred.set()

    def _on_errors(self, data: bytes) -> None:
        self._diagnostics = (self._diagnostics + data)[-_DIAGNOSTIC_BYTES:]

    def _on_data(self, data: bytes) -> None:
        self._buffer += data
        try:
            while self.is_alive and (taken := frames.take_frame(self._buffer)):
                self._on_frame(*taken)
        except (ValueError, msgspec.DecodeError):
            self._end(None)
        if not data:
            self._end(None)

    def _on_frame(self, kind: bytes, data: bytes) -> None:
        if kind == frames.ENDED:
            self._end(msgspec.json.decode(data, type=_Ended))
        elif kind == frames.READY and not self._stirred.is_set() and not self.is_busy:
            self._stirred.set()
        elif not (self._outputs and self._outputs.add(kind, data)):
            self._end(None)
        elif self._outputs.room < 0:
            self._end(_Ended(KILLED, "output"))


def _take_result(run: Run, text: bytes) -> None:
    try:
        run.result = strict.loads(text)
    except Refused as refused:
        cause = refused if text else "the code ended before it was set."
        run.exit_code, run.stderr = 1, f"{run.stderr}`result` cannot be returned: {cause}\n"
