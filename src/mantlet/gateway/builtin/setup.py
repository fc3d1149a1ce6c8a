"""Builds our own servers. Each enforces with the same guard that the engine checks it with."""

import contextlib
from typing import TYPE_CHECKING, Any, TypeVar

from mantlet.config import Config, sandbox
from mantlet.config.settings import ServerSettings
from mantlet.engine import Engine
from mantlet.guards.path.settings import PathArgument
from mantlet.guards.sql.settings import SqlArgument
from mantlet.guards.url.settings import UrlArgument

if TYPE_CHECKING:
    from mantlet.gateway.builtin.server import BuiltinServer

A = TypeVar("A")

TIMEOUT_SECONDS = 30


async def build(settings: ServerSettings, config: Config, engine: Engine) -> "BuiltinServer":
    if settings.builtin == "code":
        return await _code(settings, config)
    builder = {"files": _files, "sql": _sql, "fetch": _fetch}[str(settings.builtin)]
    return builder(settings, config, engine)


def _files(settings: ServerSettings, config: Config, engine: Engine) -> "BuiltinServer":
    from mantlet.gateway.builtin.files import files_server

    # The server's own jail must not take back what the config has lifted for one of its tools.
    arguments = [argument for tool in settings.tools.values() for argument in tool.args.values()]
    lifted = PathArgument(
        lift=tuple(rule for argument in arguments for rule in getattr(argument, "lift", ())),
        allow_paths=tuple(path for one in arguments for path in getattr(one, "allow_paths", ())),
    )
    return files_server(lifted.build(settings.scope(config.protected)))


def _sql(settings: ServerSettings, config: Config, engine: Engine) -> "BuiltinServer":
    from mantlet.gateway.builtin.sql.role import Role
    from mantlet.gateway.builtin.sql.server import SqlServer

    argument = _argument(settings, "query", "sql", SqlArgument)
    return SqlServer(
        str(settings.database),
        argument.build(),
        writes=argument.mode == "write",
        max_rows=settings.max_rows,
        max_bytes=settings.max_bytes or 1024 * 1024,
        timeout_seconds=settings.timeout_seconds or TIMEOUT_SECONDS,
        may_read=engine.may_know_of,
        role=None if settings.role is None else Role(settings.role, argument.allow_functions),
    )


def _fetch(settings: ServerSettings, config: Config, engine: Engine) -> "BuiltinServer":
    from mantlet.gateway.builtin.fetch.server import fetch_server

    return fetch_server(
        _argument(settings, "fetch", "url", UrlArgument).build(settings.egress),
        max_bytes=settings.max_bytes or 5 * 1024 * 1024,
        timeout_seconds=settings.timeout_seconds or TIMEOUT_SECONDS,
        authorize=engine.extend,
    )


async def _code(settings: ServerSettings, config: Config) -> "BuiltinServer":
    from mantlet.gateway.builtin.code import CodeServer
    from mantlet.sandbox import pool
    from mantlet.sandbox.contract import Limits, Spec

    tiers = sandbox.tiers_of(settings)
    limits: dict[str, Any] = sandbox.given_limits(settings)
    options = {settings.sandbox or sandbox.DEFAULT_TIER: settings.sandbox_options}
    capacity = pool.Capacity(
        workers=settings.workers, running=settings.running, queue=settings.queue
    )
    async with contextlib.AsyncExitStack() as stack:
        pools = {}
        for tier in dict.fromkeys(tiers.values()):
            spec = Spec(
                limits=Limits(**limits),
                inputs=settings.inputs,
                python=None if tier == "wasm" else settings.python,
                protected=config.protected,
                options=options.get(tier, {}),
            )
            pools[tier] = pool.Pool(tier, spec, capacity, settings.require_limits)
            stack.push_async_callback(pools[tier].aclose)
            await pools[tier].begin()
        return CodeServer({tool: pools[tier] for tool, tier in tiers.items()}, stack.pop_all())


def _argument(settings: ServerSettings, tool: str, name: str, kind: type[A]) -> A:
    argument = settings.tools[tool].args[name]
    if not isinstance(argument, kind):  # the config's own checks rule this out
        raise TypeError(f"{tool}.{name} needs a {kind.__name__}")
    return argument
