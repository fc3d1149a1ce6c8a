"""Builds the way to each configured server."""

import contextlib
import logging
import os
from functools import partial

from msgspec.structs import replace

from mantlet.app import builtins
from mantlet.config import Config, guards, profiles
from mantlet.config.settings import ServerSettings, UrlArgument
from mantlet.model import Call, Caller, Refused
from mantlet.pipeline import Pipeline
from mantlet.relay.links import LinkFactory
from mantlet.relay.links.local import LocalLink
from mantlet.relay.links.process import ProcessLink
from mantlet.system.children import minimal_environment

log = logging.getLogger("mantlet")

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


async def link_to(
    name: str, config: Config, pipeline: Pipeline, stack: contextlib.AsyncExitStack
) -> LinkFactory:
    settings = config.settings.servers[name]
    limit = config.settings.limits.message_bytes
    if settings.url is not None:
        from mantlet.identity.credentials import Credentials
        from mantlet.relay.links.http import HttpLink

        credentials = None
        if settings.oauth is not None:
            credentials = Credentials(settings.oauth, settings.url)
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
        builtin = builtins.build(settings, config, pipeline)
        stack.push_async_callback(builtin.close)
        return partial(LocalLink, name=name, handle=builtin.handle)
    # With no config file, we stand in the server's place, and the client set our variables for it.
    inherited = minimal_environment() if config.file else os.environ
    env = {**inherited, **settings.env}
    env |= await _egress(name, settings, env, pipeline, stack)
    return partial(
        ProcessLink, name=name, command=settings.command, env=env, cwd=settings.cwd, limit=limit
    )


async def _egress(
    name: str,
    settings: ServerSettings,
    env: dict[str, str],
    pipeline: Pipeline,
    stack: contextlib.AsyncExitStack,
) -> dict[str, str]:
    """Start the server's egress proxy, if it is to have one, and return what points it there."""
    rules = profiles.egress_of(settings)
    if settings.egress is not None:
        rules = replace(rules or UrlArgument(), allow_hosts=settings.egress)
    if rules is None:
        return {}
    if settings.egress is None and any(it.upper() in _PROXY_VARIABLES for it in env):
        log.warning("%s has a proxy of its own, so its redirects are not checked.", name)
        return {}
    from mantlet.egress import EgressDecision, EgressProxy

    async def record(decision: EgressDecision) -> None:
        # A connection does not say whose call it serves, so the server stands as its caller.
        if found := decision.finding:
            server = Caller(f"server:{name}", f"server:{name}")
            call = Call(server, name, "egress", "", {}, resources=decision.resources)
            await pipeline.reject(call, Refused(found.rule, found.message, found.detail))

    proxy = EgressProxy(guards.url(rules, settings), record)
    await proxy.start()
    stack.push_async_callback(proxy.close)
    variables = {**dict.fromkeys(_PROXY_VARIABLES, proxy.url), "NO_PROXY": ""}
    lower = {variable.lower(): value for variable, value in variables.items()}
    return {**variables, **lower, "NODE_USE_ENV_PROXY": "1"}
