"""Keeps an engine open for each event loop that serves requests."""

import asyncio
import contextlib
import contextvars
import os
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from mantlet.config import Config, load
from mantlet.engine import Engine, open_engine
from mantlet.model import SetupError

if TYPE_CHECKING:
    from mantlet.identity.bearer import Authenticator


class Parts(Struct, frozen=True):
    engine: Engine
    authenticator: "Authenticator | None"


class Runtime:
    """A store serves one event loop, and `protect` is called before there is any.

    A server's lifespan cannot own the store: over SSE it starts once a connection, after the
    token has been checked. So a task owns it, until the loop ends and cancels that task.
    """

    def __init__(self, file: str | os.PathLike[str], name: str | None, own_name: str) -> None:
        self._config = _without_pins(load(file, name))
        self._own_name = own_name
        self.settings = self._config.settings
        if len(self.settings.servers) > 1:
            raise SetupError(
                f"{file} has several servers: {', '.join(self.settings.servers)}. "
                "Say which one this is, with server_name=."
            )
        [self.name] = self.settings.servers
        self._parts: dict[asyncio.AbstractEventLoop, asyncio.Future[Parts]] = {}
        self._holders: set[asyncio.Task[None]] = set()
        # Only opening finds a broken policy, key file or state. This thread may have a loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, self._rehearse()).result()

    async def parts(self) -> Parts:
        loop = asyncio.get_running_loop()
        if (parts := self._parts.get(loop)) is None:
            parts = self._parts[loop] = loop.create_future()
            holder = loop.create_task(self._hold(parts), context=contextvars.Context())
            self._holders.add(holder)
            holder.add_done_callback(self._holders.discard)
        return parts.result() if parts.done() else await asyncio.shield(parts)

    async def _rehearse(self) -> None:
        async with self._opened():
            pass

    async def _hold(self, parts: asyncio.Future[Parts]) -> None:
        try:
            async with self._opened() as ready:
                parts.set_result(ready)
                await asyncio.Event().wait()
        except Exception as error:
            if parts.done():
                raise
            parts.set_exception(error)
        finally:
            parts.cancel()
            del self._parts[parts.get_loop()]

    @contextlib.asynccontextmanager
    async def _opened(self) -> AsyncIterator[Parts]:
        async with open_engine(self._config) as (engine, store):
            engine.servers.recognise(self.name, self._own_name)
            if self.settings.auth is None:
                yield Parts(engine, None)
                return
            from mantlet.identity.bearer import Authenticator

            authenticator = Authenticator(self.settings.auth, store)
            try:
                yield Parts(engine, authenticator)
            finally:
                await authenticator.close()


def _without_pins(config: Config) -> Config:
    """The definitions are the very program's that we run in."""
    servers = {name: replace(it, pin=False) for name, it in config.settings.servers.items()}
    return replace(config, settings=replace(config.settings, servers=servers))
