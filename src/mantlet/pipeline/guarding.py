"""Builds the guard that an argument's settings ask for."""

from typing import Any

from mantlet.config import Config
from mantlet.config.settings import Argument, PathArgument, ServerSettings
from mantlet.guards.path import PathJail
from mantlet.model import Refused, Resource
from mantlet.pipeline.arguments import Guard


def guard_for(argument: Argument, server: ServerSettings, config: Config) -> Guard:
    return _path_guard(argument, server, config)


def _path_guard(argument: PathArgument, server: ServerSettings, config: Config) -> Guard:
    if not server.roots:
        return _without_roots
    jail = PathJail(server.roots, protected=config.protected, lift=argument.lift)

    def guard(value: Any) -> tuple[Any, list[Resource]]:
        files = jail.check(value, argument.access)
        names = [file.name for file in files]
        return names if type(value) is list else names[0], files

    return guard


def _without_roots(value: Any) -> tuple[Any, list[Resource]]:
    raise Refused(
        "path.no_roots",
        "no folder has been opened to this server. The operator must name one, with --root DIR "
        "or with `roots` in the config.",
    )
