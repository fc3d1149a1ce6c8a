"""Whether a server's SQL can be checked here. PostgreSQL's parser has no wheel for some hosts."""

from mantlet.config import guards
from mantlet.config.settings import ServerSettings, SqlArgument

MISSING = (
    "PostgreSQL's parser, the package pgparse, is not installed (it has no wheel for Windows or "
    "Intel Macs)"
)
TO_GUARD = "To guard it, run Mantlet where pgparse installs, such as in WSL or a Linux container."
TO_UNWRAP = (
    "To use it unprotected, run `mantlet init --undo` and then `mantlet init`, which leaves it "
    "out, or take `mantlet run` out of its entry."
)


def is_missing() -> bool:
    """By building a guard, since a package that is there may yet fail to load."""
    try:
        guards.sql(SqlArgument(dialect="postgres"))
    except ValueError:
        return True
    return False


def is_missing_for(server: ServerSettings) -> bool:
    """`server` has had its profile applied."""
    arguments = (argument for tool in server.tools.values() for argument in tool.args.values())
    return any(map(is_needed_by, arguments)) and is_missing()


def is_needed_by(argument: object) -> bool:
    return isinstance(argument, SqlArgument) and argument.dialect == "postgres"
