"""The helper: it answers hooks for one config, until it is idle, dismissed or out of date."""

import asyncio
import contextlib
import marshal
import os
import re
import socket
import sys
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path

import mantlet
from mantlet.config import Config
from mantlet.config.changes import ConfigSource
from mantlet.config.hooks import config_for_hooks, load_for_hooks
from mantlet.engine import Engine
from mantlet.engine.reload import Reloader
from mantlet.engine.setup import open_reloader
from mantlet.hooks.helper import Fault, is_own_peer
from mantlet.hooks.judge import Hooks, open_hooks
from mantlet.model import SetupError
from mantlet.store import StoreError
from mantlet.system.stamps import stamp_of

IDLE_SECONDS = 30 * 60
_LOOK_SECONDS = 2
"""How often it looks whether it should end."""
_FAILED_SECONDS = 0.2
"""How long a helper that could not start stays, to tell the hooks that wait for it why."""
_LAST_ANSWERS_SECONDS = 30

Answer = Callable[[str, bytes], Awaitable[bytes | str]]


class Sources:
    """What a helper cannot reload: the files and variables that it started with."""

    def __init__(self) -> None:
        self.files: dict[str, object] = {}
        self._variables: dict[str, str | None] = {}

    def add(self, files: Iterable[str | None]) -> None:
        self.files |= {file: stamp_of(file) for file in files if file}

    def add_variables_of(self, file: str) -> None:
        with contextlib.suppress(OSError):
            text = Path(file).read_text(errors="replace") if os.path.isfile(file) else ""
            names = set(re.findall(r"\$\{(\w+)", text)) - {"PATH"}
            # A new dict, since a reload calls this from a thread.
            self._variables = self._variables | {name: os.environ.get(name) for name in names}

    def still_hold(self, environment: dict[str, str]) -> bool:
        """Whether a helper that was started now, in `environment`, would be the same."""
        return all(stamp_of(file) == stamp for file, stamp in self.files.items()) and all(
            environment.get(name) == value for name, value in self._variables.items()
        )


class Helper:
    """Serves the socket that the first hook bound at `address`, where it had this `inode`."""

    def __init__(self, listener: socket.socket, address: str, inode: int) -> None:
        self._listener, self._address, self._inode = listener, address, inode
        self._sources = Sources()
        self._reloader: Reloader | None = None
        self._busy: set[asyncio.Task[None]] = set()
        self._is_ending = asyncio.Event()
        self._last_used = time.monotonic()

    async def run(self, file: str | None) -> None:
        # An installer writes every file of the package anew, so one of them shows an upgrade.
        self._sources.add((mantlet.__file__, sys.executable))
        async with contextlib.AsyncExitStack() as stack:
            reloaded = Sources()
            try:
                await self._open(file, reloaded, stack)
            except Exception as error:
                problem = _problem(error)
                self._sources.files |= reloaded.files  # with no engine, a mended file ends us
                await self._serve(lambda *_: asyncio.sleep(0, problem), _FAILED_SECONDS)
            else:
                await self._serve(self._judge, IDLE_SECONDS)

    async def _open(
        self, file: str | None, reloaded: Sources, stack: contextlib.AsyncExitStack
    ) -> None:
        """Notes in `reloaded` the files that the reloader is to follow."""
        path = config_for_hooks(file)

        def read() -> Config:
            self._sources.add_variables_of(path)
            return load_for_hooks(file)

        reloaded.add([path])
        source = ConfigSource(path, read)
        settings = source.config.settings
        reloaded.add([settings.policy])
        self._sources.add((settings.audit.key_file, settings.dlp.key_file))
        reloader = await stack.enter_async_context(open_reloader(source))
        self._hooks = Hooks(source.config, reloader.current.engine, reloader.store)

        @contextlib.asynccontextmanager
        async def changing_to(config: Config, engine: Engine) -> AsyncIterator[None]:
            hooks = Hooks(config, engine, reloader.store, self._hooks)
            yield
            self._hooks = hooks

        reloader.start(changing_to)
        self._reloader = reloader

    async def _is_up_to_date(self, environment: dict[str, str]) -> bool:
        """What a gateway needs a restart for, the next hook gets from a new helper."""
        if reloader := self._reloader:
            await reloader.catch_up()
            if reloader.waiting:
                return False
        return self._sources.still_hold(environment)

    async def _judge(self, client: str, event: bytes) -> bytes:
        hooks = self._hooks
        answer = await hooks.answer(client, event)
        if hooks.has_lost_state:
            self._end()  # the next hook starts a helper, which opens the state anew
        return answer

    async def _serve(self, answer: Answer, idle_seconds: float) -> None:
        def on_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = asyncio.create_task(self._reply(answer, reader, writer))
            self._busy.add(task)
            task.add_done_callback(self._busy.discard)

        self._server = await asyncio.start_unix_server(on_connection, sock=self._listener)
        while not self._is_ending.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_ending.wait(), min(_LOOK_SECONDS, idle_seconds))
            is_idle = not self._busy and time.monotonic() - self._last_used >= idle_seconds
            if is_idle or self._is_dismissed():
                self._end()
        if self._busy:
            await asyncio.wait(self._busy, timeout=_LAST_ANSWERS_SECONDS)

    async def _reply(
        self, answer: Answer, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, EOFError):
            if not is_own_peer(writer.get_extra_info("socket")):
                return
            client, event, environment = marshal.loads(await reader.read())  # noqa: S302
            if not await self._is_up_to_date(environment):
                self._end()  # before hanging up, so that the next try starts a new helper
                return
            writer.write(marshal.dumps(await answer(client, event)))
            writer.close()
            await writer.wait_closed()
            self._last_used = time.monotonic()

    def _end(self) -> None:
        """At once, since a replaced state cannot be opened while anyone holds the old one."""
        self._server.close()
        self._is_ending.set()

    def _is_dismissed(self) -> bool:
        try:
            return os.stat(self._address).st_ino != self._inode
        except OSError:
            return True


def answer_here(file: str | None, client: str, event: bytes) -> bytes:
    """Judges in this process, on a system where there can be no helper."""

    async def answer() -> bytes:
        async with open_hooks(load_for_hooks(file)) as hooks:
            return await hooks.answer(client, event)

    try:
        return asyncio.run(answer())
    except Exception as error:
        raise Fault(_problem(error)) from None


def _problem(error: Exception) -> str:
    if isinstance(error, SetupError | StoreError):
        return str(error)
    # The text of an unforeseen error is not shown: it may quote a secret.
    traceback.print_tb(error.__traceback__)
    return f"internal error ({type(error).__name__}). This is a fault in Mantlet."


def main(address: str, inode: str, file: str | None = None) -> None:
    """The listening socket is standard input, as `starting.py` hands it over."""
    listener = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    asyncio.run(Helper(listener, address, int(inode)).run(file))


if __name__ == "__main__":
    main(*sys.argv[1:])
