"""Fits each kind of guard to the one shape that the pipeline calls."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from mantlet.config import guards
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
from mantlet.guards.path_steps import counted_together
from mantlet.guards.record import record
from mantlet.model import Json, Refused
from mantlet.pipeline.arguments import Checked, Guard, GuardedArgument
from mantlet.pipeline.shape import check_spelling

_MORE_WORDS = ("args", "argv")
"""Where a tool that takes a command may take the rest of it."""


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
            guard = _guard(folder, replace(server, roots=roots or server.roots), protected)
            if name not in configured and _only_runs_commands(name, configured):
                guard = _unreported(guard)
            folders[name] = GuardedArgument(name, schema, guard, optional=folder.optional)
    return [*folders.values()] + [
        GuardedArgument(name, schema, _guard(it, server, protected), optional=it.optional)
        for name, it in configured.items()
        if name not in folders
    ]


def _only_runs_commands(folder: str, arguments: Mapping[str, Argument]) -> bool:
    """Whether a shell guard is sure to see this working folder, and to say what is read in it."""
    return all(
        isinstance(it, ShellArgument) and not it.optional and "." not in name + folder
        for name, it in arguments.items()
        if isinstance(it, PathArgument | ShellArgument) and it.cwd_argument == folder
    )


def _unreported(guard: Guard) -> Guard:
    return lambda value, beside: (guard(value, beside)[0], [])


def _guard(argument: Argument, server: ServerSettings, protected: Sequence[str]) -> Guard:
    match argument:
        case PathArgument():
            return _each(_path(argument, server, protected))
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
            inspect = guards.url(argument, server).inspect
            return _each(lambda url, _: inspect(url))


def _path(argument: PathArgument, server: ServerSettings, protected: Sequence[str]) -> Guard:
    if not server.roots:
        return _refusing(
            "path.no_roots",
            "no folder has been opened to this server. The operator must name one, with --root DIR "
            "or with `roots` in the config.",
        )
    jail = guards.path(argument, server, protected)

    def guard(path: Any, beside: Json) -> Checked:
        folder = beside.get(argument.cwd_argument)
        if type(folder) is str and type(path) is str and path:
            path = os.path.join(folder, path)
        # Work inside a folder leaves the folder in place, even one that holds our own files.
        [file] = jail.check([path], "write" if argument.access == "write" else "read")
        return file.name, [replace(file, action="write" if "write" in argument.access else "read")]

    return guard


def _shell(argument: ShellArgument, server: ServerSettings, protected: Sequence[str]) -> Guard:
    check = guards.shell(argument, server, protected).check

    def guard(command: Any, beside: Json) -> Checked:
        check_spelling(beside, _MORE_WORDS)
        cwd = beside.get(argument.cwd_argument) or server.cwd
        more = [word for name in _MORE_WORDS for word in _listed(beside.get(name) or [])]
        if not more:
            return command, check(command, cwd=cwd)
        # We cannot tell whether the server passes these on as words or joins them for a shell.
        words = [*_listed(command), *more]
        found = check(words, cwd=cwd) + check(" ".join(words), cwd=cwd)
        return command, list(dict.fromkeys(found))

    return guard


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [value]


def _sql(argument: SqlArgument) -> Guard:
    try:
        check = guards.sql(argument).check
    except ValueError as error:  # a profile's guard, whose parser this platform lacks
        return _refusing("sql.unavailable", str(error))
    return lambda text, _: (text, check(text))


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
