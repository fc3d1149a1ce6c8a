"""Every guard that a config can name.

To add one, write a subclass of `GuardSettings` (`record.py` is the shortest example) and add it
here. The config, its JSON Schema, the engine and the commands all work from this list. Give
each new rule id a cause and a remedy in `mantlet/rules.toml`, and generate the JSON Schema and the
reference again, as CONTRIBUTING.md describes.
"""

from mantlet.guards.command.settings import CommandArgument
from mantlet.guards.contract import GuardSettings
from mantlet.guards.name import NameArgument
from mantlet.guards.path.settings import PathArgument
from mantlet.guards.record import RecordArgument
from mantlet.guards.script import ScriptArgument
from mantlet.guards.shell.settings import ShellArgument
from mantlet.guards.sql.settings import SqlArgument
from mantlet.guards.sql.statement.settings import StatementArgument
from mantlet.guards.url.settings import UrlArgument

GUARDS: list[type[GuardSettings]] = [
    PathArgument,
    NameArgument,
    ShellArgument,
    CommandArgument,
    SqlArgument,
    StatementArgument,
    UrlArgument,
    ScriptArgument,
    RecordArgument,
]
