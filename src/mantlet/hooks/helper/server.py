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
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path

import mantlet
from mantlet.config.hooks import load_for_hooks, user_config
from mantlet.hooks.helper import Fault, is_own_peer
from mantlet.hooks.judge import Hooks, open_hooks
from mantlet.model import SetupError
from mantlet.store import StoreError

IDLE_SECONDS = 30 * 60
_LOOK_SECONDS = 2
"""How often it looks whether it should end."""
_FAILED_SECONDS = 0.2
"""How long a helper that could not start stays, to tell the hooks that wait for it why."""
_LAST_ANSWERS_SECONDS = 30

Answer = Callable[[str, bytes], Awaitable[bytes | str]]


class Sources:
    """The files and variables that a helper was built from, as they were then."""

    def __init__(self) -> None:
        self._files: dict[str, object] = {}
        self._variables: dict[str, str | None] = {}

    def add(self, files: Iterable[str | None]) -> None:
        self._files |= {file: _stamp(file) for file in files if file}

    def add_config(self, file: str) -> None:
        self.add([file])
        with contextlib.suppress(OSError):
            text = Path(file).read_text(errors="replace") if os.path.isfile(file) else ""
            names = set(re.findall(r"\$\{(\w+)", text)) - {"PATH"}
            self._variables |= {name: os.environ.get(name) for name in names}

    def still_hold(self, environment: dict[str, str]) -> bool:
        """Whether a helper that was started now, in `environment`, would be the same."""
        return all(_stamp(file) == stamp for file, stamp in self._files.items()) and all(
            environment.get(name) == value for name, value in self._variables.items()
        )


class Helper:
    """Serves the socket that the first hook bound at `address`, where it had this `inode`."""

    def __init__(self, listener: socket.socket, address: str, inode: int) -> None:
        self._listener, self._address, self._inode = listener, address, inode
        self._sources = Sources()
        self._busy: set[asyncio.Task[None]] = set()
        self._is_ending = asyncio.Event()
        self._last_used = time.monotonic()

    async def run(self, file: str | None) -> None:
        # An installer writes every file of the package anew, so one of them shows an upgrade.
        self._sources.add((mantlet.__file__, sys.executable))
        self._sources.add_config(file or user_config())
        async with contextlib.AsyncExitStack() as stack:
            try:
                config = load_for_hooks(file)
                settings = config.settings
                self._sources.add((settings.policy, settings.audit.key_file, settings.dlp.key_file))
                hooks = await stack.enter_async_context(open_hooks(config))
            except Exception as error:
                problem = _problem(error)
                await self._serve(lambda *_: asyncio.sleep(0, problem), _FAILED_SECONDS)
            else:
                await self._serve(partial(self._judge, hooks), IDLE_SECONDS)

    async def _judge(self, hooks: Hooks, client: str, event: bytes) -> bytes:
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
            if not self._sources.still_hold(environment):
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


def _stamp(file: str) -> object:
    try:
        found = os.stat(file)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def main(address: str, inode: str, file: str | None = None) -> None:
    """The listening socket is standard input, as `starting.py` hands it over."""
    listener = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    asyncio.run(Helper(listener, address, int(inode)).run(file))


if __name__ == "__main__":
    main(*sys.argv[1:])
