"""Builds our own servers. Each enforces with the same guard that the engine checks it with."""

import contextlib
from typing import TYPE_CHECKING, Any, TypeVar

from mantlet.config import Config, sandbox
from mantlet.config.packages import WITHOUT_PACKAGES
from mantlet.config.settings import ServerSettings
from mantlet.engine import Engine
from mantlet.guards.path.settings import PathArgument
from mantlet.guards.sql.settings import SqlArgument
from mantlet.guards.url.settings import UrlArgument

if TYPE_CHECKING:
    from mantlet.gateway.builtin.server import BuiltinServer

A = TypeVar("A")

TIMEOUT_SECONDS = 30


async def build(name: str, config: Config, engine: Engine) -> "BuiltinServer":
    settings = config.settings.servers[name]
    if settings.builtin == "code":
        return await _code(name, settings, config)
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


def project_guards(settings: ServerSettings) -> dict[str, PathArgument]:
    """For each tool of a `code` server that may be given project files, their guard."""
    entries = {tool: own.args.get("project_files") for tool, own in settings.tools.items()}
    return {tool: guard for tool, guard in entries.items() if isinstance(guard, PathArgument)}


async def _code(name: str, settings: ServerSettings, config: Config) -> "BuiltinServer":
    from mantlet.gateway.builtin.code.links import Links
    from mantlet.gateway.builtin.code.server import CodeServer
    from mantlet.sandbox import pool
    from mantlet.sandbox.contract import Spec
    from mantlet.sandbox.packages.limits import limits_for
    from mantlet.sandbox.sessions import SessionLimits, Sessions

    tiers = sandbox.tiers_of(settings)
    limits: dict[str, Any] = sandbox.given_limits(settings)
    options = {settings.sandbox or sandbox.DEFAULT_TIER: settings.sandbox_options}
    capacity = pool.Capacity(
        workers=settings.workers, running=settings.running, queue=settings.queue
    )
    async with contextlib.AsyncExitStack() as stack:
        pools = {}
        for tier in dict.fromkeys(tiers.values()):
            packages = () if tier in WITHOUT_PACKAGES else settings.packages
            spec = Spec(
                limits=limits_for(packages, **limits),
                packages=packages,
                inputs=settings.inputs,
                python=None if tier == "wasm" else settings.python,
                protected=config.protected,
                options=options.get(tier, {}),
            )
            pools[tier] = pool.Pool(tier, spec, capacity, settings.require_limits)
            pools[tier].runs_python = tier in (tiers["run_python"], tiers["run_data_transform"])
            stack.push_async_callback(pools[tier].aclose)
            await pools[tier].begin()
        by_tool = {tool: pools[tier] for tool, tier in tiers.items()}
        scope, guards = settings.scope(config.protected), project_guards(settings)
        jails = {
            tool: guards[tool].build(scope, max_bytes=own.tier.spec.limits.disk_mb << 20)
            for tool, own in by_tool.items()
            if tool in guards and settings.roots
        }
        session_limits = SessionLimits(
            total=settings.sessions,
            per_owner=settings.sessions_per_caller,
            idle_seconds=settings.session_idle_seconds,
        )
        links = Links(name, megabytes=settings.links_mb, seconds=settings.link_seconds)
        sessions = Sessions(session_limits)
        return CodeServer(
            by_tool, jails, sessions, links, settings.withhold_binary, stack.pop_all()
        )


def _argument(settings: ServerSettings, tool: str, name: str, kind: type[A]) -> A:
    argument = settings.tools[tool].args[name]
    if not isinstance(argument, kind):  # the config's own checks rule this out
        raise TypeError(f"{tool}.{name} needs a {kind.__name__}")
    return argument
