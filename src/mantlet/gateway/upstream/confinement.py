"""What holds a stdio server in: the egress proxy alone, or a sandbox with that as its way out."""

import asyncio
import contextlib
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from mantlet.config import Config, profiles
from mantlet.config.settings import ServerSettings
from mantlet.engine import Engine
from mantlet.gateway.upstream.deferred import DeferredLink
from mantlet.gateway.upstream.link import Link, LinkFactory, Receiver, ServerFailure
from mantlet.gateway.upstream.process import ProcessLink
from mantlet.guards.url.settings import UrlArgument
from mantlet.model import Caller, Json, Refused, Request, SetupError
from mantlet.system.background import Background

if TYPE_CHECKING:
    from mantlet.egress import EgressDecision
    from mantlet.guards import UrlGuard

log = logging.getLogger("mantlet")

_PATIENCE = 0.9
"""The share of `start_seconds` to wait for an install, so that the failure can name the cause."""


async def sandboxed(
    name: str, config: Config, engine: Engine, stack: contextlib.AsyncExitStack
) -> LinkFactory:
    if sys.platform != "linux":
        raise SetupError(
            f"the server {name} cannot be sandboxed: that needs Linux. Run Mantlet in WSL, a "
            "container or a virtual machine, or run the server without a sandbox."
        )
    from mantlet.sandbox.servers.sandbox import NotStarted, ServerSandbox

    settings, limit = config.settings.servers[name], config.settings.limits.message_bytes

    async def note(fields: Json) -> None:
        await engine.note("sandbox", {"server": name, **fields})

    sandbox = ServerSandbox(name, settings, note)
    stack.push_async_callback(sandbox.close)
    egress = None if settings.egress == () else _egress_guard(settings)
    opening = partial(
        sandbox.open, _folder(config), config.protected, egress, _recorder(name, engine)
    )
    # Opening begins the install, so for a changed command it waits for the first start.
    is_put_off = await engine.servers.is_withheld(name)
    if not is_put_off:
        await opening()
    background = Background(expected=(SetupError,))
    stack.push_async_callback(background.wait)
    stack.callback(background.cancel)
    opened_late = cache(lambda: background.spawn(opening()))

    async def connect(receiver: Receiver) -> Link:
        try:
            if is_put_off:
                await asyncio.shield(opened_late())
            started = await sandbox.start(_PATIENCE * settings.start_seconds)
        except NotStarted as failure:
            raise ServerFailure(name, str(failure)) from None
        except SetupError as error:
            log.error("%s Mend that, and restart Mantlet.", error)
            raise ServerFailure(name, "cannot be sandboxed. The log says why") from None
        return ProcessLink(
            receiver, name=name, child=started.child, limit=limit, clean_up=started.clean_up
        )

    return partial(DeferredLink, connect=connect)


async def proxied(
    name: str,
    settings: ServerSettings,
    env: Mapping[str, str],
    engine: Engine,
    stack: contextlib.AsyncExitStack,
) -> dict[str, str]:
    """Start an unsandboxed server's proxy, if it is to have one. Return what points it there."""
    if (guard := _egress_guard(settings)) is None:
        return {}
    from mantlet.egress import EgressProxy
    from mantlet.sandbox.servers.forwarder import PROXY_VARIABLES, proxy_variables

    if settings.egress is None and any(it.upper() in PROXY_VARIABLES for it in env):
        log.warning("%s has a proxy of its own, so its redirects are not checked.", name)
        return {}
    proxy = EgressProxy(guard, _recorder(name, engine))
    await proxy.start()
    stack.push_async_callback(proxy.close)
    return proxy_variables(proxy.url)


def _folder(config: Config) -> str:
    """Where a sandbox's sockets go. With the state in PostgreSQL, nothing else has made it."""
    folder = config.state_folder
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
    except OSError as error:
        raise SetupError(
            f"a sandbox needs the folder {folder}: {error.strerror}. Set XDG_STATE_HOME to a "
            "folder that Mantlet may write to."
        ) from None
    return folder


def _egress_guard(settings: ServerSettings) -> "UrlGuard | None":
    rules = profiles.egress_of(settings)
    if settings.egress is not None:
        rules = replace(rules or UrlArgument(), allow_hosts=settings.egress)
    return None if rules is None else rules.build(settings.egress)


def _recorder(name: str, engine: Engine) -> Callable[["EgressDecision"], Awaitable[None]]:
    async def record(decision: "EgressDecision") -> None:
        # A connection does not say whose call it serves, so the server stands as its caller.
        if found := decision.finding:
            server = Caller(f"server:{name}", f"server:{name}")
            refused = Refused(found.rule, found.message, found.detail)
            request = Request(server, name, "other", "", {}, method="egress")
            await engine.reject(request, refused, decision.resources)

    return record
