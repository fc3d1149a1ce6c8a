"""Builds a gateway from a config."""

import contextlib
import logging
from collections.abc import AsyncIterator

from msgspec import Struct

from mantlet.config import Config
from mantlet.config.changes import ConfigSource
from mantlet.engine import Engine
from mantlet.engine.reload import Reloader
from mantlet.engine.setup import open_reloader
from mantlet.gateway.gateway import Gateway
from mantlet.gateway.lineup import Lineup
from mantlet.model import SetupError
from mantlet.store import Store, StoreError


class RunningGateway(Struct, frozen=True):
    """A gateway, with the engine and the store behind it."""

    gateway: Gateway
    reloader: Reloader

    @property
    def engine(self) -> Engine:
        return self.gateway.engine

    @property
    def store(self) -> Store:
        return self.reloader.store

    async def is_ready(self) -> bool:
        try:
            await self.store.probe()
        except StoreError as error:
            logging.getLogger("mantlet").warning("not ready: %s", error)
            return False
        return True


@contextlib.asynccontextmanager
async def running(
    config: Config | ConfigSource, *, one_client: bool
) -> AsyncIterator[RunningGateway]:
    """Given a source, the gateway follows each change of its file."""
    source = config if isinstance(config, ConfigSource) else ConfigSource(None, lambda: config)
    async with contextlib.AsyncExitStack() as stack:
        reloader = await stack.enter_async_context(open_reloader(source))
        try:
            state_key = await reloader.store.secret("relay.request_state")
        except StoreError as error:
            raise SetupError(str(error)) from None
        gateway = Gateway(reloader, state_key=state_key, one_client=one_client)
        stack.push_async_callback(gateway.close)
        lineup = Lineup(gateway, reloader.store)
        await lineup.start(source.config, reloader.current.engine)
        stack.push_async_callback(lineup.close)
        reloader.start(lineup.changing_to)
        stack.push_async_callback(reloader.close)  # before the servers, or it might start more
        yield RunningGateway(gateway, reloader)
