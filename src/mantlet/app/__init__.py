"""Builds a gateway from a config."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from msgspec import Struct

from mantlet.app.links import link_to
from mantlet.audit import AuditLog
from mantlet.config import Config
from mantlet.model import SetupError
from mantlet.pipeline import Pipeline
from mantlet.relay.gateway import Gateway
from mantlet.relay.slot import Server
from mantlet.store import Store, StoreError, open_store

if TYPE_CHECKING:
    from mantlet.policy import Policy


class App(Struct, frozen=True):
    gateway: Gateway
    store: Store

    async def is_ready(self) -> bool:
        try:
            await self.store.write(lambda tx: None)
        except StoreError:
            return False
        return True


@contextlib.asynccontextmanager
async def running(config: Config, *, one_client: bool) -> AsyncIterator[App]:
    policy = load_policy(config)
    async with contextlib.AsyncExitStack() as stack:
        store = open_store(config.state)
        stack.callback(store.close)
        try:
            audit = await AuditLog.open(store)
            state_key = await store.secret("relay.request_state")
        except StoreError as error:
            raise SetupError(str(error)) from None
        pipeline = Pipeline(config, audit, policy)
        servers = [
            Server(name, settings, await link_to(name, config, pipeline, stack))
            for name, settings in config.settings.servers.items()
        ]
        gateway = Gateway(servers, pipeline, state_key=state_key, one_client=one_client)
        stack.push_async_callback(gateway.close)
        yield App(gateway, store)


def load_policy(config: Config) -> "Policy | None":
    if config.settings.policy is None:
        return None
    from mantlet.policy import Policy

    return Policy.load(config.settings.policy)
