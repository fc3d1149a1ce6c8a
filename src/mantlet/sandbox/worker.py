"""The host's end of a sandbox that speaks the agent's frames. Nothing that it says is trusted."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec

from mantlet.model import Refused
from mantlet.protocol import strict
from mantlet.sandbox.contract import Job, Limit, Limits, Run, SandboxFailed, Worker
from mantlet.system.children import Child
from mantlet.system.pipes import Reader, Writer

READY, STDOUT, STDERR, RESULT, ENDED = b"YOERX"
KILLED = 137

_OUT_OF_MEMORY = re.compile(r"(?:MemoryError|memory exhausted|[Cc]annot allocate memory).*\n?\Z")
_HEADER = 5
_FRAME_BYTES = 1024 * 1024
_DIAGNOSTIC_BYTES = 2000


class _Ended(msgspec.Struct):
    exit_code: Annotated[int, msgspec.Meta(ge=0, le=255)]
    limit: Limit | None = None
    cpu: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 0
    peak: Annotated[int, msgspec.Meta(ge=0, le=2**50)] = 0


def agent_command(
    python: str,
    limits: Limits,
    memory_rlimit: Literal["RLIMIT_DATA", "RLIMIT_AS"] = "RLIMIT_DATA",
    *,
    is_alone: bool = True,
) -> list[str]:
    """What a Linux tier runs inside, as the sandbox's first process.

    `is_alone` says that the sandbox has a table of processes and a disk of its own.
    """
    settings = {
        **msgspec.structs.asdict(limits),
        "memory_rlimit": memory_rlimit,
        "is_alone": is_alone,
    }
    return [python, "-I", "-B", "-X", "utf8", "-c", _agent(), strict.dumps(settings).decode()]


@cache
def _agent() -> str:
    return Path(__file__).with_name("agent.py").read_text(encoding="utf-8")


class AgentWorker(Worker):
    """A worker that is a child process, reached through its pipes."""

    def __init__(self, child: Child, limits: Limits) -> None:
        self.child = child
        self.cleanup = contextlib.AsyncExitStack()
        """What the tier has to undo once the child has gone."""
        self.observers: list[Callable[[Run], None]] = []
        """Each adds to a run what the host itself has seen, such as a kill for lack of memory."""
        self._limits = limits
        self._buffer = bytearray()
        self._diagnostics = b""
        self._outputs = {kind: bytearray() for kind in (STDOUT, STDERR, RESULT)}
        self._room = limits.output_bytes
        self._ready = asyncio.Event()
        self._over = asyncio.Event()
        self._ended: _Ended | None = None
        self._discarded = False
        self._input = Writer(child.stdin)
        self._readers = Reader(child.stdout, self._on_data), Reader(child.stderr, self._on_errors)

    @property
    def is_alive(self) -> bool:
        return not self._over.is_set()

    async def until_ready(self, timeout: float) -> Self:
        """If the agent does not report in, discard the worker and raise `SandboxFailed`."""
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._ready.wait()
            if not (self._ready.is_set() and self.is_alive):
                await self.child.wait(0.2)  # for its last words
                raise self._failure("it did not start")
        except BaseException:
            await self.discard()
            raise
        return self

    async def run(self, job: Job, *, keep: bool = False) -> Run:
        if not self.is_alive:
            raise self._failure("it ended before its job")
        self._input.write(strict.dumps(job) + b"\n")
        try:
            async with asyncio.timeout(self._limits.timeout_seconds):
                await self._over.wait()
        except TimeoutError:
            self._end(_Ended(KILLED, "time"))
        ended = self._ended or _Ended(KILLED)
        run = Run(
            stdout=self._outputs[STDOUT].decode(errors="replace"),
            stderr=self._outputs[STDERR].decode(errors="replace"),
            exit_code=ended.exit_code,
            limit=ended.limit,
            peak_memory_bytes=ended.peak,
            cpu_seconds=ended.cpu,
        )
        for observe in self.observers:
            observe(run)
        if run.exit_code and run.limit is None and _OUT_OF_MEMORY.search(run.stderr[-500:]):
            run.limit = "memory"  # a program that the code started was refused an allocation
        if self._ended is None and run.limit is None:
            raise self._failure("it ended during its job")
        if job.kind == "transform" and not (run.exit_code or run.limit):
            self._take_result(run)
        return run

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

    def _take_result(self, run: Run) -> None:
        try:
            run.result = strict.loads(bytes(self._outputs[RESULT]))
        except Refused as refused:
            cause = refused if self._outputs[RESULT] else "the code ended before it was set."
            run.exit_code, run.stderr = 1, f"{run.stderr}`result` cannot be returned: {cause}\n"

    def _failure(self, cause: str) -> SandboxFailed:
        said = self._diagnostics.decode(errors="replace").strip()
        return SandboxFailed(f"{cause}: {said}" if said else cause)

    def _end(self, ended: _Ended | None) -> None:
        if not self._over.is_set():
            self._ended = ended
            self._readers[0].pause()
            self._over.set()
            self._ready.set()

    def _on_errors(self, data: bytes) -> None:
        self._diagnostics = (self._diagnostics + data)[-_DIAGNOSTIC_BYTES:]

    def _on_data(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _HEADER and self.is_alive:
            end = _HEADER + int.from_bytes(buffer[1:_HEADER], "big")
            if end > _HEADER + _FRAME_BYTES:
                self._end(None)
            elif len(buffer) < end:
                break
            else:
                self._on_frame(buffer[0], bytes(buffer[_HEADER:end]))
                del buffer[:end]
        if not data:
            self._end(None)

    def _on_frame(self, kind: int, data: bytes) -> None:
        if kind in self._outputs:
            self._outputs[kind] += data[: self._room]
            self._room -= len(data)
            if self._room < 0:
                self._end(_Ended(KILLED, "output"))
        elif kind == READY:
            self._ready.set()
        else:
            with contextlib.suppress(msgspec.DecodeError):
                self._end(msgspec.json.decode(data, type=_Ended) if kind == ENDED else None)
            self._end(None)
