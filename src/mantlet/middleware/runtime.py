"""Keeps an engine open for each event loop that serves requests."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from mantlet.config import Config
from mantlet.config.own_server import OwnConfig, for_own_server
from mantlet.engine import Engine, open_engine
from mantlet.model import SetupError

if TYPE_CHECKING:
    from mantlet.identity.bearer import Authenticator


class OpenEngine(Struct, frozen=True):
    """An engine, and with `[auth]` the authenticator that shares its store."""

    engine: Engine
    authenticator: "Authenticator | None"


class Runtime:
    """A store serves one event loop, and `protect` is called before there is any.

    A server's lifespan cannot own the store: over SSE it starts once a connection, after the
    token has been checked. So a task owns it, until the loop ends and cancels that task.
    """

    def __init__(self, config: OwnConfig, name: str | None, own_name: str) -> None:
        self._config = _without_pins(for_own_server(config, name, own_name))
        self.source = self._config.file or "the config"
        self._own_name = own_name
        self.settings = self._config.settings
        if len(self.settings.servers) > 1:
            raise SetupError(
                f"{self.source} has several servers: {', '.join(self.settings.servers)}. "
                "Say which one this is, with server_name=."
            )
        [self.name] = self.settings.servers
        self._engines: dict[asyncio.AbstractEventLoop, asyncio.Future[OpenEngine]] = {}
        self._owners: set[asyncio.Task[None]] = set()
        # Only opening finds a broken policy, key file or state. This thread may have a loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, self._rehearse()).result()

    async def opened(self) -> OpenEngine:
        loop = asyncio.get_running_loop()
        if (opened := self._engines.get(loop)) is None:
            opened = self._engines[loop] = loop.create_future()
            owner = loop.create_task(self._keep_open(opened), context=contextvars.Context())
            self._owners.add(owner)
            owner.add_done_callback(self._owners.discard)
        return opened.result() if opened.done() else await asyncio.shield(opened)

    async def _rehearse(self) -> None:
        async with self._open():
            pass

    async def _keep_open(self, opened: asyncio.Future[OpenEngine]) -> None:
        try:
            async with self._open() as ready:
                opened.set_result(ready)
                await asyncio.Event().wait()
        except Exception as error:
            if opened.done():
                raise
            opened.set_exception(error)
        finally:
            opened.cancel()
            del self._engines[opened.get_loop()]

    @contextlib.asynccontextmanager
    async def _open(self) -> AsyncIterator[OpenEngine]:
        async with open_engine(self._config) as (engine, store):
            engine.servers.recognise(self.name, self._own_name)
            if self.settings.auth is None:
                yield OpenEngine(engine, None)
                return
            from mantlet.identity.bearer import Authenticator

            authenticator = Authenticator(self.settings.auth, store)
            try:
                yield OpenEngine(engine, authenticator)
            finally:
                await authenticator.close()


def _without_pins(config: Config) -> Config:
    """The definitions are the very program's that we run in."""
    servers = {name: replace(own, pin=False) for name, own in config.settings.servers.items()}
    return replace(config, settings=replace(config.settings, servers=servers))
