"""Builds the guard that an argument's settings describe. A bad option raises `ValueError`.

Each guard is imported when it is first asked for, since the parsers are slow to load.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mantlet.config.settings import (
    NameArgument,
    PathArgument,
    ServerSettings,
    ShellArgument,
    SqlArgument,
    UrlArgument,
)

if TYPE_CHECKING:
    from mantlet.guards import ShellGuard, SqlGuard, UrlGuard
    from mantlet.guards.name import NameGuard
    from mantlet.guards.path.forward import ForwardingJail


def path(
    argument: PathArgument, server: ServerSettings, protected: Sequence[str]
) -> "ForwardingJail":
    from mantlet.guards.path.forward import ForwardingJail

    return ForwardingJail(server.roots, protected=protected, lift=argument.lift)


def name(argument: NameArgument) -> "NameGuard":
    from mantlet.guards.name import NameGuard

    return NameGuard(lift=argument.lift)


def shell(
    argument: ShellArgument, server: ServerSettings, protected: Sequence[str]
) -> "ShellGuard":
    from mantlet.guards.shell import ShellGuard

    return ShellGuard(
        argument.allow, roots=shell_roots(server), protected=protected, lift=argument.lift
    )


def shell_roots(server: ServerSettings) -> tuple[str, ...]:
    """Without roots, a command is held to the folder that its server runs in."""
    return server.roots or (server.cwd or ".",)


def sql(argument: SqlArgument) -> "SqlGuard":
    from mantlet.guards.sql import SqlGuard

    return SqlGuard(
        argument.dialect,
        mode=argument.mode,
        allow_tables=argument.allow_tables,
        deny_tables=argument.deny_tables,
        deny_columns=argument.deny_columns,
        allow_functions=argument.allow_functions,
        default_schema=argument.default_schema,
        lift=argument.lift,
    )


def url(argument: UrlArgument, server: ServerSettings) -> "UrlGuard":
    from mantlet.guards.url.guard import UrlGuard

    allowed = server.egress if argument.allow_hosts is None else argument.allow_hosts
    return UrlGuard(allow_hosts=allowed, deny_hosts=argument.deny_hosts, lift=argument.lift)
