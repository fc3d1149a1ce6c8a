"""Guards: each parses an argument into the resources that it touches, or raises `Refused`.

Start reading at `registry.py`, which lists the guards and says how to add one. A larger guard keeps
its rule ids and limits in a `rules.py`, and its config keys in a `settings.py`. `schema/` is not in
the registry, because it checks every tool's arguments without being named in a config.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mantlet.guards.path.guard import PathJail
    from mantlet.guards.shell.guard import ShellGuard
    from mantlet.guards.sql.guard import SqlGuard
    from mantlet.guards.url.guard import UrlGuard

__all__ = ["PathJail", "ShellGuard", "SqlGuard", "UrlGuard"]

# A guard's module loads on first use, so that nobody pays for a parser they do not need.
_FOLDERS = {"PathJail": "path", "ShellGuard": "shell", "SqlGuard": "sql", "UrlGuard": "url"}

if not TYPE_CHECKING:  # seen by a type checker, this would make every misspelt name valid

    def __getattr__(name: str) -> object:
        if name not in _FOLDERS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_FOLDERS[name]}.guard"), name)
