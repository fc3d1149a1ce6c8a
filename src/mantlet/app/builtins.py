"""Builds our own servers. Each enforces with the same guard that the pipeline checks it with."""

from typing import TYPE_CHECKING, TypeVar

from mantlet.config import Config, guards
from mantlet.config.settings import PathArgument, ServerSettings, SqlArgument, UrlArgument
from mantlet.pipeline import Pipeline

if TYPE_CHECKING:
    from mantlet.builtin.server import BuiltinServer

A = TypeVar("A")

TIMEOUT_SECONDS = 30


def build(settings: ServerSettings, config: Config, pipeline: Pipeline) -> "BuiltinServer":
    builder = {"files": _files, "sql": _sql, "fetch": _fetch}[str(settings.builtin)]
    return builder(settings, config, pipeline)


def _files(settings: ServerSettings, config: Config, pipeline: Pipeline) -> "BuiltinServer":
    from mantlet.builtin.files import files_server

    # The server's own jail must not take back what the config has lifted for one of its tools.
    arguments = [argument for tool in settings.tools.values() for argument in tool.args.values()]
    lifted = PathArgument(lift=tuple(rule for argument in arguments for rule in argument.lift))
    return files_server(guards.path(lifted, settings, config.protected))


def _sql(settings: ServerSettings, config: Config, pipeline: Pipeline) -> "BuiltinServer":
    from mantlet.builtin.sql import sql_server
    from mantlet.builtin.sql_role import Role

    argument = _argument(settings, "query", "sql", SqlArgument)
    return sql_server(
        str(settings.database),
        guards.sql(argument),
        writes=argument.mode == "write",
        max_rows=settings.max_rows,
        max_bytes=settings.max_bytes or 1024 * 1024,
        timeout_seconds=settings.timeout_seconds or TIMEOUT_SECONDS,
        may_read=pipeline.permits,
        role=None if settings.role is None else Role(settings.role, argument.allow_functions),
    )


def _fetch(settings: ServerSettings, config: Config, pipeline: Pipeline) -> "BuiltinServer":
    from mantlet.builtin.fetch import fetch_server

    return fetch_server(
        guards.url(_argument(settings, "fetch", "url", UrlArgument), settings),
        max_bytes=settings.max_bytes or 5 * 1024 * 1024,
        timeout_seconds=settings.timeout_seconds or TIMEOUT_SECONDS,
        authorize=pipeline.extend,
    )


def _argument(settings: ServerSettings, tool: str, name: str, kind: type[A]) -> A:
    argument = settings.tools[tool].args[name]
    if not isinstance(argument, kind):  # the config's own checks rule this out
        raise TypeError(f"{tool}.{name} needs a {kind.__name__}")
    return argument
