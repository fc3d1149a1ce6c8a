"""Whether a server's SQL can be checked here. PostgreSQL's parser has no wheel for some hosts."""

from mantlet.config.settings import ServerSettings
from mantlet.guards.sql.settings import TO_UNWRAP as TO_UNWRAP
from mantlet.guards.sql.settings import SqlArgument

MISSING = (
    "PostgreSQL's parser, the package pgparse, is not installed (it has no wheel for Windows or "
    "Intel Macs)"
)
TO_GUARD = "To guard it, run Mantlet where pgparse installs, such as in WSL or a Linux container."


def is_missing() -> bool:
    """By building a guard, since a package that is there may yet fail to load."""
    try:
        SqlArgument(dialect="postgres").build()
    except ValueError:
        return True
    return False


def is_missing_for(server: ServerSettings) -> bool:
    """`server` has had its profile applied."""
    arguments = (argument for tool in server.tools.values() for argument in tool.args.values())
    return any(map(is_needed_by, arguments)) and is_missing()


def is_needed_by(argument: object) -> bool:
    return isinstance(argument, SqlArgument) and argument.dialect == "postgres"
