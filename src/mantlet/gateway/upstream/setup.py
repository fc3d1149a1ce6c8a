"""Builds the way to each configured server."""

import contextlib
import os
from functools import partial

from msgspec.structs import replace

from mantlet.config import Config
from mantlet.engine import Engine
from mantlet.gateway.builtin import setup
from mantlet.gateway.upstream import confinement
from mantlet.gateway.upstream.link import LinkFactory
from mantlet.gateway.upstream.local import LocalLink
from mantlet.system.children import minimal_environment


async def link_to(
    name: str, config: Config, engine: Engine, stack: contextlib.AsyncExitStack
) -> LinkFactory:
    settings = config.settings.servers[name]
    limit = config.settings.limits.message_bytes
    if settings.url is not None:
        from mantlet.gateway.upstream.http import HttpLink
        from mantlet.identity.credentials import Credentials

        credentials = None
        if settings.oauth is not None:
            credentials = Credentials(settings.oauth, settings.url, on_issued=engine.servers.hide)
            stack.push_async_callback(credentials.close)
        return partial(
            HttpLink,
            name=name,
            url=settings.url,
            configured=settings.headers,
            credentials=credentials,
            limit=limit,
        )
    if settings.builtin is not None:
        builtin = await setup.build(settings, config, engine)
        stack.push_async_callback(builtin.close)
        return partial(LocalLink, name=name, handle=builtin.handle)
    if settings.sandbox is not None:
        # A sandbox cannot be given a folder that is away. It is set up anew once that is back.
        present = replace(settings, roots=tuple(filter(os.path.isdir, settings.roots)))
        config = replace(config, settings=replace(config.settings, servers={name: present}))
        return await confinement.sandboxed(name, config, engine, stack)
    # With no config file, we stand in the server's place, and the client set our variables for it.
    inherited = minimal_environment() if config.file else os.environ
    env = {**inherited, **settings.env}
    return await confinement.proxied(name, settings, env, limit, engine, stack)
