"""Builds a gateway from a config."""

import contextlib
import os
from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct

from mantlet.audit import AuditLog
from mantlet.config import Config
from mantlet.config.settings import ServerSettings
from mantlet.model import SetupError
from mantlet.pipeline import Pipeline
from mantlet.relay.gateway import Gateway
from mantlet.relay.links import LinkFactory
from mantlet.relay.links.children import minimal_environment
from mantlet.relay.links.local import LocalLink
from mantlet.relay.links.process import ProcessLink
from mantlet.relay.slot import Server
from mantlet.store import Store, StoreError, open_store

if TYPE_CHECKING:
    from mantlet.builtin.server import BuiltinServer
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
        servers = [
            Server(name, settings, _link(name, settings, config, stack))
            for name, settings in config.settings.servers.items()
        ]
        pipeline = Pipeline(config, audit, policy)
        gateway = Gateway(servers, pipeline, state_key=state_key, one_client=one_client)
        stack.push_async_callback(gateway.close)
        yield App(gateway, store)


def load_policy(config: Config) -> "Policy | None":
    if config.settings.policy is None:
        return None
    from mantlet.policy import Policy

    return Policy.load(config.settings.policy)


def _link(
    name: str, settings: ServerSettings, config: Config, stack: contextlib.AsyncExitStack
) -> LinkFactory:
    limit = config.settings.limits.message_bytes
    if settings.url is not None:
        from mantlet.relay.links.http import HttpLink

        return partial(
            HttpLink, name=name, url=settings.url, credentials=settings.headers, limit=limit
        )
    if settings.builtin is not None:
        builtin = _builtin(settings, config)
        stack.push_async_callback(builtin.close)
        return partial(LocalLink, name=name, handle=builtin.handle)
    # With no config file, we stand in the server's place, and the client set our variables for it.
    inherited = minimal_environment() if config.file else os.environ
    env = {**inherited, **settings.env}
    return partial(
        ProcessLink, name=name, command=settings.command, env=env, cwd=settings.cwd, limit=limit
    )


def _builtin(settings: ServerSettings, config: Config) -> "BuiltinServer":
    from mantlet.builtin.files import files_server
    from mantlet.guards.path import PathJail

    # The server's own jail must not take back what the config has lifted for its tools.
    lifted = {
        rule for tool in settings.tools.values() for a in tool.args.values() for rule in a.lift
    }
    return files_server(PathJail(settings.roots, protected=config.protected, lift=lifted))
