"""Builds a gateway from a config."""

import contextlib
import logging
from collections.abc import AsyncIterator

from msgspec import Struct

from mantlet.config import Config
from mantlet.engine import Engine, open_engine
from mantlet.gateway.gateway import Gateway
from mantlet.gateway.upstream.setup import link_to
from mantlet.gateway.upstream.supervisor import Server
from mantlet.model import SetupError
from mantlet.store import Store, StoreError


class RunningGateway(Struct, frozen=True):
    """A gateway, with the engine and the store behind it."""

    gateway: Gateway
    engine: Engine
    store: Store

    async def is_ready(self) -> bool:
        try:
            await self.store.probe()
        except StoreError as error:
            logging.getLogger("mantlet").warning("not ready: %s", error)
            return False
        return True


@contextlib.asynccontextmanager
async def running(config: Config, *, one_client: bool) -> AsyncIterator[RunningGateway]:
    async with contextlib.AsyncExitStack() as stack:
        engine, store = await stack.enter_async_context(open_engine(config))
        try:
            state_key = await store.secret("relay.request_state")
        except StoreError as error:
            raise SetupError(str(error)) from None
        servers = [
            Server(name, settings, await link_to(name, config, engine, stack))
            for name, settings in config.settings.servers.items()
        ]
        gateway = Gateway(servers, engine, state_key=state_key, one_client=one_client)
        stack.push_async_callback(gateway.close)
        yield RunningGateway(gateway, engine, store)
