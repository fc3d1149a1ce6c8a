"""Starts a host process for each job, and serves it the granted files."""

import asyncio
import os
from pathlib import Path

from mantlet.protocol import strict
from mantlet.sandbox.cgroups import Cgroups
from mantlet.sandbox.contract import (
    ENVIRONMENT,
    SCRATCH,
    Job,
    Limits,
    Run,
    SandboxFailed,
    Spec,
    Tier,
    Unavailable,
)
from mantlet.sandbox.wasm.cache import compiled_python, is_built, program
from mantlet.sandbox.wasm.grants import GrantedFiles
from mantlet.sandbox.worker import AgentWorker
from mantlet.system.children import Child

_FILE = b"F"
# Each after those that it imports.
_GUEST_MODULES = (
    *("agent/__init__", "agent/frames", "agent/display", "agent/cells"),
    *("wasm/guest/files", "wasm/guest/calls", "wasm/guest/runner"),
)
_START_SECONDS = 60
_LEAST_MEMORY_MB = 48  # Python and its library take about 30
_HOST_MEMORY_MB = 64
_HOST_THREADS = 16 + (os.cpu_count() or 1)


class WasmWorker(AgentWorker):
    """Knows one more frame than the agent does: a request for a granted file."""

    def __init__(self, child: Child, limits: Limits, settings: bytes, grants: GrantedFiles) -> None:
        super().__init__(child, limits)
        self._requests: asyncio.Queue[bytes] = asyncio.Queue(1)
        self.cleanup.callback(asyncio.create_task(self._serve(grants)).cancel)
        self._input.write(settings)

    async def run(self, job: Job, *, keep: bool = False) -> Run:
        if job.kind not in WasmTier.kinds:
            raise Unavailable("the wasm sandbox has no shell. Choose a Linux tier for that.")
        return await super().run(job, keep=keep)

    def _request(self, job: Job, keep: bool) -> bytes:
        return strict.dumps(job) + b"\n"

    def _on_frame(self, kind: bytes, data: bytes) -> None:
        if kind != _FILE:
            super()._on_frame(kind, data)
        elif self._requests.full():  # a sound host waits for each answer
            self._end(None)
        else:
            self._requests.put_nowait(data)

    async def _serve(self, grants: GrantedFiles) -> None:
        while True:
            request = await self._requests.get()
            self._input.write(await asyncio.to_thread(grants.answer, request))
            await self._input.drain()


class WasmTier(Tier):
    """Runs each job in a new WebAssembly instance."""

    kinds = frozenset({"python", "transform"})
    has_sessions = has_files = False

    def check(self) -> str:
        _check(self.spec)
        return "" if is_built() else "its first start builds Python, which takes a minute or two."

    async def prepare(self) -> None:
        _check(self.spec)
        self._grants = GrantedFiles(self.spec)
        self._settings = _settings(self.spec.limits, await compiled_python(), self._grants)
        self._cgroups = await Cgroups.open()
        # Wasmtime itself caps memory, and WebAssembly has no processes.
        self.unenforced = [limit for limit in self._cgroups.unenforced if limit == "cpu_cores"]

    async def start(self) -> WasmWorker:
        limits = self.spec.limits
        try:
            worker = WasmWorker(program("host.py"), limits, self._settings, self._grants)
        except OSError as error:
            raise SandboxFailed(f"it did not start: {error}") from None
        await worker.until_ready(_START_SECONDS)
        try:
            group = self._cgroups.create(limits, _HOST_MEMORY_MB, _HOST_THREADS)
            worker.cleanup.push_async_callback(group.remove)
            group.add(worker.child.pid)
            worker.count_with(group)
        except BaseException:
            await worker.discard()
            raise
        return worker

    async def close(self) -> None:
        await self._cgroups.close()


def _check(spec: Spec) -> None:
    if spec.python is not None:
        raise Unavailable(
            "the wasm sandbox has its own Python, with the standard library only, and cannot run "
            f"{spec.python}. Remove `python`, or choose a Linux tier."
        )
    if spec.limits.memory_mb < _LEAST_MEMORY_MB:
        raise Unavailable(f"the wasm sandbox needs `memory_mb` of at least {_LEAST_MEMORY_MB}.")
    if spec.options:
        raise Unavailable(f"the wasm sandbox has no options. Remove: {', '.join(spec.options)}.")


def _settings(limits: Limits, compiled: Path, grants: GrantedFiles) -> bytes:
    folder = Path(__file__).parents[1]
    guest = {
        "modules": {
            f"mantlet.sandbox.{name.removesuffix('/__init__').replace('/', '.')}": (
                folder / f"{name}.py"
            ).read_text(encoding="utf-8")
            for name in _GUEST_MODULES
        },
        "settings": {
            "environment": ENVIRONMENT,
            "scratch": SCRATCH,
            "grants": list(grants.folders),
            "disk_mb": limits.disk_mb,
        },
    }
    settings = {
        "compiled": str(compiled),
        "memory_mb": limits.memory_mb,
        "host_memory_mb": limits.memory_mb + _HOST_MEMORY_MB,
        "cpu_seconds": limits.cpu_seconds,
        "guest": guest,
    }
    return strict.dumps(settings) + b"\n"
