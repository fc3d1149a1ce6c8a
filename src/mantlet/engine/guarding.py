"""Fits each kind of guard to the one shape that the engine calls."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from mantlet.config import guards, sql_parser
from mantlet.config.settings import (
    Argument,
    NameArgument,
    PathArgument,
    PlainArgument,
    RecordArgument,
    ServerSettings,
    ShellArgument,
    SqlArgument,
    UrlArgument,
)
from mantlet.engine.arguments import Checked, Guard, GuardedArgument, Hold
from mantlet.guards.path import client_files
from mantlet.guards.path import rules as path_rules
from mantlet.guards.path.steps import add_up, counted_together
from mantlet.guards.record import record
from mantlet.guards.spelling import check_spelling
from mantlet.model import Json, Refused, Resource

_MORE_WORDS = ("args", "argv")
"""Where a tool that takes a command may take the rest of it."""
_AFTER_HOST = re.compile(r"(?:/[\w.~%!$&'()*+,;=:@/?#\[\]-]*)?", re.ASCII)


def guarded_arguments(
    entries: Mapping[str, Argument | PlainArgument],
    schema: Json,
    server: ServerSettings,
    protected: Sequence[str],
) -> list[GuardedArgument]:
    """In the order to check them: a working folder comes before what is relative to it."""
    configured = {name: it for name, it in entries.items() if not isinstance(it, PlainArgument)}
    folders: dict[str, GuardedArgument] = {}
    for argument in configured.values():
        if isinstance(argument, PathArgument | ShellArgument) and (name := argument.cwd_argument):
            folder = configured.get(name, PathArgument(access="read", optional=True))
            roots = guards.shell_roots(server) if isinstance(argument, ShellArgument) else ()
            within = replace(server, roots=roots or server.roots)
            guard = _guard(folder, within, protected, is_start=True)
            if name not in configured and _only_runs_commands(name, configured):
                guard = _unreported(guard)
            folders[name] = GuardedArgument(name, schema, guard, optional=folder.optional)
    # A tool that needs two paths may well put the one in the other's place.
    has_two = (
        sum(
            isinstance(it, PathArgument) and not it.optional
            for name, it in configured.items()
            if name not in folders
        )
        > 1
    )
    return [*folders.values()] + [
        GuardedArgument(
            name,
            schema,
            _guard(it, server, protected),
            optional=it.optional,
            hold=_hold(it, server, has_two),
        )
        for name, it in configured.items()
        if name not in folders
    ]


def _hold(argument: Argument, server: ServerSettings, may_move: bool) -> Hold | None:
    if isinstance(argument, ShellArgument):
        return partial(client_files.hold, guards.shell_roots(server), False)
    if isinstance(argument, PathArgument) and "write" in argument.access:
        return partial(client_files.hold, server.roots, may_move and argument.access == "write")
    return None


def _only_runs_commands(folder: str, arguments: Mapping[str, Argument]) -> bool:
    """Whether a shell guard is sure to see this working folder, and to say what is read in it."""
    return all(
        isinstance(it, ShellArgument) and not it.optional and "." not in name + folder
        for name, it in arguments.items()
        if isinstance(it, PathArgument | ShellArgument) and it.cwd_argument == folder
    )


def _unreported(guard: Guard) -> Guard:
    return lambda value, beside: (guard(value, beside)[0], [])


def _guard(
    argument: Argument, server: ServerSettings, protected: Sequence[str], is_start: bool = False
) -> Guard:
    match argument:
        case PathArgument():
            return _each(_path(argument, server, protected, is_start))
        case NameArgument():
            check_name = guards.name(argument).check
            return _each(lambda name, _: (name, check_name(name)))
        case ShellArgument():  # here a list is one command's words
            return _shell(argument, server, protected)
        case SqlArgument():
            return _each(_sql(argument))
        case RecordArgument():
            return _each(lambda value, _: (value, [record(argument.type, value, argument.access)]))
        case UrlArgument():
            return _each(_url(argument, server))


def _path(
    argument: PathArgument, server: ServerSettings, protected: Sequence[str], is_start: bool
) -> Guard:
    if not server.roots:
        return _refusing(
            "path.no_roots",
            "no folder has been opened to this server. The operator must name one, with --root DIR "
            "or with `roots` in the config.",
        )
    jail = guards.path(argument, server, protected)
    forward_in = jail.forward_to_git if server.profile == "git" else jail.forward_in

    def guard(path: Any, beside: Json) -> Checked:
        add_up("path.invalid", "paths", 1, path_rules.MAX_PATHS)
        if is_start:
            path, files = jail.forward_start(path, argument.access)
        elif type(folder := beside.get(argument.cwd_argument)) is str:
            path, files = forward_in(folder, path, argument.access)
        else:
            path, files = jail.forward(path, argument.access)
        return path, [
            Resource("file", it, "write" if "write" in argument.access else "read") for it in files
        ]

    return guard


def _shell(argument: ShellArgument, server: ServerSettings, protected: Sequence[str]) -> Guard:
    from mantlet.guards.shell import rules

    check = guards.shell(argument, server, protected).check

    def guard(command: Any, beside: Json) -> Checked:
        check_spelling(beside, _MORE_WORDS)
        cwd = beside.get(argument.cwd_argument) or server.cwd
        more = [word for name in _MORE_WORDS for word in _listed(beside.get(name) or [])]
        words = [*_listed(command), *more]
        found = check(words if more else command, cwd=cwd)
        if more:  # the server may pass these on as words, or join them for a shell
            found = list(dict.fromkeys(found + check(" ".join(words), cwd=cwd)))
        programs = sum(it.kind == "program" for it in found)
        add_up("shell.too_large", "bytes", len("".join(words).encode()), rules.MAX_BYTES)
        add_up("shell.too_large", "programs", programs or 1, rules.MAX_COMMANDS)
        add_up("shell.too_large", "paths", len(found) - programs, rules.MAX_PATHS)
        return command, found

    return guard


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [value]


def _sql(argument: SqlArgument) -> Guard:
    try:
        check = guards.sql(argument).check
    except ValueError as error:  # a profile's guard, whose parser this platform lacks
        way_out = f'{sql_parser.TO_UNWRAP} In a config, set profile = "none".'
        return _refusing("sql.unavailable", f"{error} {way_out}")
    from mantlet.guards.sql import rules

    def guard(text: Any, beside: Json) -> Checked:
        found = check(text)
        columns = sum(it.kind == "column" for it in found)
        add_up("sql.too_large", "bytes", len(text.encode()), rules.MAX_BYTES)
        add_up("sql.too_large", "queries", 1, rules.MAX_STATEMENTS)
        add_up("sql.too_large", "columns", columns, rules.MAX_RESOURCES)
        return text, found

    return guard


def _url(argument: UrlArgument, server: ServerSettings) -> Guard:
    inspect = guards.url(argument, server).inspect

    def guard(url: Any, beside: Json) -> Checked:
        normal, found = inspect(url)
        # Where no parser could find another host in it, the caller's spelling goes on.
        origin = "/".join(normal.split("/", 3)[:3])
        is_plain = url.startswith(origin) and _AFTER_HOST.fullmatch(url, len(origin))
        return url if is_plain else normal, found

    return guard


def _refusing(rule: str, message: str) -> Guard:
    def guard(value: Any, beside: Json) -> Checked:
        raise Refused(rule, message)

    return guard


def _each(guard: Guard) -> Guard:
    def over_lists(value: Any, beside: Json) -> Checked:
        if type(value) is not list:
            return guard(value, beside)
        with counted_together():
            checked = [guard(item, beside) for item in value]
        return [item for item, _ in checked], [it for _, found in checked for it in found]

    return over_lists
