"""Sandboxes for use from Python, with no gateway."""

import asyncio
import contextlib
import json
import math
import os
import threading
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from msgspec.structs import asdict

from mantlet.config.expansion import absolute
from mantlet.config.packages import package_name
from mantlet.config.sandbox import DEFAULT_TIER, SandboxKeys, interpreter
from mantlet.model import Refused
from mantlet.protocol import strict
from mantlet.sandbox import pool
from mantlet.sandbox.contract import Job, Limits, Run, Spec
from mantlet.sandbox.packages.limits import limits_for
from mantlet.sandbox.sessions import SessionKey, SessionLimits, Sessions

T = TypeVar("T")
StrPath = str | os.PathLike[str]
Files = Mapping[str, str | bytes]


class _DefaultInt(int):
    """A limit that was not given. `packages` may raise it, unlike the same number if given."""


class _DefaultFloat(float):
    """The same for a fraction."""


_DEFAULTS: dict[str, Any] = {
    name: _DefaultInt(value) if isinstance(value, int) else _DefaultFloat(value)
    for name, value in asdict(Limits()).items()
}
_KEYS = SandboxKeys()
_SESSIONS = SessionLimits()
_FRACTIONAL = ("cpu_seconds", "timeout_seconds", "cpu_cores", "session_idle_seconds")


class Sandbox:
    """Runs each job in a fresh sandbox, with no network and no files but `inputs`, read-only.

        async with Sandbox(memory_mb=128, inputs=["data"]) as box:
            run = await box.run_python("print(6 * 7)")

    Calls that name the same `session` share one sandbox instead, with its variables and files.

    Code that fails or hits a limit gives a `Run` that says so. `Refused` is raised when the job
    could not be run, and entering raises if the tier cannot be had on this host.
    """

    def __init__(
        self,
        tier: str = DEFAULT_TIER,
        *,
        inputs: Iterable[StrPath] = (),
        protected: Iterable[StrPath] = (),
        python: StrPath | None = None,
        packages: Iterable[str] = (),
        memory_mb: int = _DEFAULTS["memory_mb"],
        timeout_seconds: float = _DEFAULTS["timeout_seconds"],
        cpu_seconds: float = _DEFAULTS["cpu_seconds"],
        cpu_cores: float = _DEFAULTS["cpu_cores"],
        processes: int = _DEFAULTS["processes"],
        output_bytes: int = _DEFAULTS["output_bytes"],
        disk_mb: int = _DEFAULTS["disk_mb"],
        files_mb: int = _DEFAULTS["files_mb"],
        sessions: int = _SESSIONS.per_owner,
        session_idle_seconds: float = _SESSIONS.idle_seconds,
        require_limits: bool = False,
        workers: int = _KEYS.workers,
        running: int = _KEYS.running,
        queue: int = _KEYS.queue,
        options: Mapping[str, str] | None = None,
    ) -> None:
        """The arguments are the config's keys. `protected` stays hidden inside `inputs`.

        Entering installs `packages` unless the cache has them. They raise the default limits.
        """
        packages = _packages(packages)
        asked = {
            "memory_mb": memory_mb,
            "timeout_seconds": timeout_seconds,
            "cpu_seconds": cpu_seconds,
            "cpu_cores": cpu_cores,
            "processes": processes,
            "output_bytes": output_bytes,
            "disk_mb": disk_mb,
            "files_mb": files_mb,
        }
        given = {name: value for name, value in asked.items() if value is not _DEFAULTS[name]}
        limits = limits_for(packages, **given)
        self._capacity = pool.Capacity(workers=workers, running=running, queue=queue)
        _check_numbers(given | asdict(self._capacity))
        _check_numbers({"sessions": sessions, "session_idle_seconds": session_idle_seconds})
        self._sessions = Sessions(
            SessionLimits(total=sessions, per_owner=sessions, idle_seconds=session_idle_seconds)
        )
        self._spec = Spec(
            limits=limits,
            inputs=_paths("inputs", inputs),
            protected=_paths("protected", protected),
            python=None if python is None else interpreter(_absolute(python)),
            options=dict(options or {}),
            packages=packages,
        )
        for folder in self._spec.inputs:
            if not os.path.isdir(folder):
                raise ValueError(f"inputs: {folder} is not a folder.")
        self._tier = tier
        self._require_limits = require_limits
        self._stack: contextlib.AsyncExitStack | None = None
        self._pool: pool.Pool | None = None

    async def __aenter__(self) -> Self:
        if self._stack is not None:
            raise RuntimeError("this Sandbox is open already. Share it, or make another.")
        self._stack = contextlib.AsyncExitStack()
        try:
            self._pool = await self._stack.enter_async_context(
                pool.opened(
                    self._tier, self._spec, self._capacity, require_limits=self._require_limits
                )
            )
        except BaseException:
            self._stack = None
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        stack, self._stack, self._pool = self._stack, None, None
        self._sessions.close()
        if stack is not None:
            await stack.aclose()

    @property
    def unenforced(self) -> tuple[str, ...]:
        """The limits that this host cannot enforce."""
        return tuple(self._open_pool().tier.unenforced)

    async def run_python(
        self, code: str, *, session: str | None = None, files: Files | None = None
    ) -> Run:
        """Run Python as a notebook runs a cell. `files` go into the working folder first."""
        return await self._run(Job("python", code, files=_as_bytes(files)), session)

    async def run_shell(
        self, command: str, *, session: str | None = None, files: Files | None = None
    ) -> Run:
        """Run a shell command. The wasm tier has no shell."""
        return await self._run(Job("shell", command, files=_as_bytes(files)), session)

    async def end_session(self, session: str) -> bool:
        """Drop a session's variables and files, and say whether there was such a session."""
        return self._sessions.end(SessionKey("", session))

    async def run_data_transform(self, code: str, input_data: Any) -> Run:
        """The code reads `input_data` and assigns `result`. Both travel as JSON."""
        run = await self._run(Job("transform", code, input_data))
        run.result = json.loads(strict.dumps(run.result))  # floats, where the gateway has Decimal
        return run

    @contextlib.contextmanager
    def blocking(self) -> Iterator["BlockingSandbox"]:
        """The same without `await`: `with Sandbox().blocking() as box: box.run_python(code)`."""
        # A loop of its own keeps replacing workers between calls, and works inside a notebook.
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, name="mantlet-sandbox", daemon=True)
        thread.start()
        box = BlockingSandbox(self, loop)
        try:
            box._wait(self.__aenter__())
            try:
                yield box
            finally:
                box._wait(self.__aexit__())
        finally:
            box._wait(_wind_down())
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    async def _run(self, job: Job, session: str | None = None) -> Run:
        try:
            strict.dumps([job.code, job.input_data])
        except (TypeError, ValueError, RecursionError) as error:
            raise Refused(
                "sandbox.invalid", f"the job cannot be sent as JSON ({error}). Convert it first."
            ) from None
        if session is None:
            return await self._open_pool().run(job)
        with self._sessions.use(SessionKey("", session)) as kept:
            return await self._open_pool().run(job, session=kept)

    def _open_pool(self) -> pool.Pool:
        if self._pool is None:
            raise RuntimeError("this Sandbox is not open. Use `async with Sandbox() as box`.")
        return self._pool


class BlockingSandbox:
    """What `Sandbox.blocking` gives. Several threads may share it."""

    def __init__(self, box: Sandbox, loop: asyncio.AbstractEventLoop) -> None:
        self._box = box
        self._loop = loop

    @property
    def unenforced(self) -> tuple[str, ...]:
        """The limits that this host cannot enforce."""
        return self._box.unenforced

    def run_python(
        self, code: str, *, session: str | None = None, files: Files | None = None
    ) -> Run:
        """Run Python as a notebook runs a cell. `files` go into the working folder first."""
        return self._wait(self._box.run_python(code, session=session, files=files))

    def run_shell(
        self, command: str, *, session: str | None = None, files: Files | None = None
    ) -> Run:
        """Run a shell command. The wasm tier has no shell."""
        return self._wait(self._box.run_shell(command, session=session, files=files))

    def end_session(self, session: str) -> bool:
        """Drop a session's variables and files, and say whether there was such a session."""
        return self._wait(self._box.end_session(session))

    def run_data_transform(self, code: str, input_data: Any) -> Run:
        """The code reads `input_data` and assigns `result`. Both travel as JSON."""
        return self._wait(self._box.run_data_transform(code, input_data))

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        if self._loop.is_closed():
            work.close()
            raise RuntimeError("this Sandbox is not open. Use it inside its `with` block.")
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C


async def _wind_down() -> None:
    """What was interrupted gets to clear up after itself."""
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)


def _as_bytes(files: Files | None) -> dict[str, bytes]:
    return {
        name: content.encode() if isinstance(content, str) else content
        for name, content in (files or {}).items()
    }


def _check_numbers(numbers: Mapping[str, Any]) -> None:
    for name, value in numbers.items():
        kinds, noun = ((int, float), "number") if name in _FRACTIONAL else ((int,), "whole number")
        if isinstance(value, bool) or not isinstance(value, kinds) or not 0 < value < math.inf:
            raise ValueError(f"{name} must be a {noun} above 0, not {value!r}.")


def _packages(packages: Iterable[str]) -> tuple[str, ...]:
    if isinstance(packages, str):  # each of its letters is some package's name
        raise TypeError(f"packages takes a list of names. Write packages=[{packages!r}].")
    listed = tuple(packages)
    for requirement in listed:
        package_name(requirement)
    return listed


def _paths(name: str, paths: Iterable[StrPath]) -> tuple[str, ...]:
    if isinstance(paths, str | os.PathLike):  # its characters would be paths, "/" among them
        raise TypeError(f"{name} takes a list of paths. Write {name}=[{os.fspath(paths)!r}].")
    return tuple(map(_absolute, paths))


def _absolute(path: StrPath) -> str:
    if not os.fspath(path):
        raise ValueError('a path is empty. Write "." for the current folder.')
    return absolute(os.fspath(path), os.getcwd())
