"""Checks, when a config is loaded, that each of its guards can be built."""

from msgspec.structs import replace

from mantlet.config import guards
from mantlet.config.expansion import existing, expand
from mantlet.config.mistakes import Key, Mistake
from mantlet.config.settings import (
    Argument,
    NameArgument,
    PathArgument,
    ServerSettings,
    ShellArgument,
    SqlArgument,
    ToolSettings,
    UrlArgument,
)
from mantlet.model import Refused

_BUILT_IN = {
    ("files", "read_project_file", "path"): "path",
    ("files", "list_directory", "path"): "path",
    ("sql", "query", "sql"): "sql",
    ("fetch", "fetch", "url"): "url",
}
"""The arguments of our own servers, and the guard that each must keep."""


def check_guards(written: ServerSettings, server: ServerSettings, key: Key) -> None:
    """Only the user's own: a profile's may lack what they need, and refuse calls meanwhile."""
    if server.egress is not None:
        _build(UrlArgument(), server, (*key, "egress"))
    for tool, settings in written.tools.items():
        for name, argument in settings.args.items():
            here = (*key, "tools", tool, "args", name)
            needed = _BUILT_IN.get((str(server.builtin), tool, name))
            if needed not in (None, argument.__struct_config__.tag):
                raise Mistake(
                    (*here, "guard"), f'a built-in server keeps its guard. Use "{needed}".'
                )
            if isinstance(argument, PathArgument) and not server.roots:
                raise Mistake(
                    here, 'a path guard needs roots. Add roots = ["FOLDER"] to the server.'
                )
            _build(argument, server, here)


def with_database(server: ServerSettings, folder: str, key: Key) -> ServerSettings:
    """The `sql` server, with its database found and a guard in that database's dialect."""
    if server.database is None:
        raise Mistake(key, 'names no database. Add database = "postgresql://..." or "FILE.db".')
    database = expand(server.database, (*key, "database"))
    if database.startswith(("postgresql://", "postgres://")):
        default = SqlArgument(dialect="postgres")
    elif "://" in database:
        raise Mistake(
            (*key, "database"), "not a postgresql:// URL. Name a SQLite file by its path."
        )
    else:
        default = SqlArgument(dialect="sqlite")
        database = existing("file", database, folder, (*key, "database"))
    query = server.tools.get("query", ToolSettings())
    argument = query.args.get("sql", default)
    if isinstance(argument, SqlArgument) and argument.dialect != default.dialect:
        here = (*key, "tools", "query", "args", "sql", "dialect")
        raise Mistake(here, f'is not the database\'s. Use "{default.dialect}".')
    tools = {**server.tools, "query": replace(query, args={**query.args, "sql": argument})}
    return replace(server, database=database, tools=tools)


def _build(argument: Argument, server: ServerSettings, key: Key) -> None:
    try:
        match argument:
            case PathArgument():
                guards.path(argument, server, ())
            case NameArgument():
                guards.name(argument)
            case ShellArgument():
                guards.shell(argument, server, ())
            case SqlArgument():
                guards.sql(argument)
            case UrlArgument():
                guards.url(argument, server)
    except (ValueError, Refused) as error:
        wrong = str(error).partition(". ")[0] if str(error).startswith("cannot lift") else ""
        at = [("lift", n) for n, rule in enumerate(argument.lift) if repr(rule) in wrong]
        raise Mistake((*key, *at[0]) if at else key, str(error)) from None
