"""Checks, when a config is loaded, that each of its guards can be built."""

import logging

from msgspec.structs import replace

from mantlet.config import profiles, resources
from mantlet.config.errors import ConfigError, Key, unknown
from mantlet.config.expansion import existing, expand
from mantlet.config.settings import PlainArgument, ServerSettings, ToolSettings
from mantlet.guards.contract import GuardSettings
from mantlet.guards.path.settings import PathArgument
from mantlet.guards.shell.settings import ShellArgument
from mantlet.guards.sql.settings import SqlArgument
from mantlet.guards.url.settings import UrlArgument
from mantlet.model import Refused

log = logging.getLogger("mantlet")

BUILT_IN: dict[str, dict[str, dict[str, str]]] = {
    "files": {"read_project_file": {"path": "path"}, "list_directory": {"path": "path"}},
    "sql": {"query": {"sql": "sql"}, "list_tables": {}, "describe_table": {}},
    "fetch": {"fetch": {"url": "url"}},
    "code": {
        "run_python": {"project_files": "path"},
        "run_shell": {"command": "shell", "project_files": "path"},
        "run_data_transform": {},
    },
}
"""The tools of our own servers, and the guard that each argument must keep."""


def check_guards(written: ServerSettings, server: ServerSettings, key: Key) -> None:
    """Only the user's own: a profile's may lack what they need, and refuse calls meanwhile."""
    if server.infer and not server.pin:
        log.warning(
            "%s has pin = false, so between two starts it can change the definitions from which "
            "its guards are worked out. Remove that key, or write its guards in the config.",
            key[-1],
        )
    if server.egress is not None:
        _validate(UrlArgument(), server, (*key, "egress"))
    for tool, settings in written.tools.items():
        known = BUILT_IN.get(str(server.builtin), {tool: {}})
        if tool not in (*known, profiles.ANY_TOOL):
            raise unknown((*key, "tools", tool), "tool", tool, known)
        for name, argument in settings.args.items():
            here = (*key, "tools", tool, "args", name)
            if isinstance(argument, PlainArgument):
                continue
            if server.builtin is not None:
                _check_built_in(server, tool, name, argument, here)
            _validate(argument, server, here)
    for template, resource in written.resources.items():
        try:
            variables = resources.parsed(template).variables
        except ValueError as error:
            raise ConfigError((*key, "resources", template), str(error)) from None
        for name, argument in resource.args.items():
            here = (*key, "resources", template, "args", name)
            if name not in variables:
                raise unknown(here, "variable", name, variables)
            for word in ("restore", "expose"):
                if getattr(argument, word):
                    raise ConfigError(
                        (*here, word), "applies only to a tool's argument. Remove it."
                    )
            _validate(argument, server, here)


def _check_built_in(
    server: ServerSettings, tool: str, name: str, argument: GuardSettings, key: Key
) -> None:
    tools = BUILT_IN[str(server.builtin)]
    required = tools.get(tool, {name: tag for args in tools.values() for name, tag in args.items()})
    if not required:
        raise ConfigError(key, "no argument of this tool takes a guard. Remove it.")
    if name not in required:
        raise unknown(key, "argument", name, required)
    if argument.__struct_config__.tag != required[name]:
        raise ConfigError(
            (*key, "guard"), f'a built-in server keeps its guard. Use "{required[name]}".'
        )
    if isinstance(argument, UrlArgument) and None not in (argument.allow_hosts, server.egress):
        raise ConfigError((*key, "allow_hosts"), "says the same as the server's egress. Keep one.")


def with_database(server: ServerSettings, folder: str, key: Key) -> ServerSettings:
    """The `sql` server, with its database found and a guard in that database's dialect."""
    if server.database is None:
        raise ConfigError(key, 'names no database. Add database = "postgresql://..." or "FILE.db".')
    database = expand(server.database, (*key, "database"))
    if database.startswith(("postgresql://", "postgres://")):
        default = SqlArgument(dialect="postgres")
    elif "://" in database:
        raise ConfigError(
            (*key, "database"), "not a postgresql:// URL. Name a SQLite file by its path."
        )
    else:
        default = SqlArgument(dialect="sqlite")
        database = existing("file", database, folder, (*key, "database"))
    if server.role is not None and default.dialect != "postgres":
        raise ConfigError((*key, "role"), "only PostgreSQL has roles. Remove it.")
    query = server.tools.get("query", ToolSettings())
    argument = profiles.arguments_of(server, "query", ["sql"]).get("sql", default)
    if isinstance(argument, PlainArgument):
        argument = replace(default, restore=argument.restore, expose=argument.expose)
    if "sql.multiple_statements" in argument.lift:
        raise ConfigError(key, "runs one statement at a time. Do not lift sql.multiple_statements.")
    if isinstance(argument, SqlArgument) and argument.dialect != default.dialect:
        here = (*key, "tools", "query", "args", "sql", "dialect")
        raise ConfigError(here, f'is not the database\'s. Use "{default.dialect}".')
    tools = {**server.tools, "query": replace(query, args={**query.args, "sql": argument})}
    return replace(server, database=database, tools=tools)


def with_project_files(server: ServerSettings) -> ServerSettings:
    """The `code` server, with a path guard on the files that a run may be given from its roots."""
    entries = (entry for tool in server.tools.values() for entry in tool.args.values())
    # A shell guard's roots are folders inside the sandbox, such as /tmp, so they open nothing here.
    is_open = bool(server.roots) and not any(isinstance(entry, ShellArgument) for entry in entries)
    tools = dict(server.tools)
    for name in ("run_python", "run_shell"):
        given = profiles.arguments_of(server, name, ["project_files"]).get("project_files")
        if not isinstance(given, PathArgument):
            if not is_open:
                continue
            given = (
                PathArgument(restore=given.restore, expose=given.expose)
                if given
                else PathArgument()
            )
        guard = replace(given, access="read", optional=True, anywhere=False, cwd_argument="")
        own = tools.get(name, ToolSettings())
        tools[name] = replace(own, args={**own.args, "project_files": guard})
    return replace(server, tools=tools)


def _validate(argument: GuardSettings, server: ServerSettings, key: Key) -> None:
    try:
        argument.validate(server.scope())
    except (ValueError, Refused) as error:
        wrong = str(error).partition(". ")[0] if str(error).startswith("cannot lift") else ""
        at = [("lift", n) for n, rule in enumerate(argument.lift) if repr(rule) in wrong]
        raise ConfigError((*key, *at[0]) if at else key, str(error)) from None
