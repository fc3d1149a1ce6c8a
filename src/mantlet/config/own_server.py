"""The config of `protect`, whose server is this very program and so needs no command."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from mantlet.config import profiles, servers
from mantlet.config.command import legal_name
from mantlet.config.document import document
from mantlet.config.errors import ConfigError, dotted
from mantlet.config.hooks import is_user_config
from mantlet.config.loading import Config, from_tables
from mantlet.model import SetupError
from mantlet.system.text import printable

OwnConfig = str | os.PathLike[str] | Mapping[str, Any] | None
"""A file, the tables that a file would hold, or nothing for the defaults."""


def for_own_server(given: OwnConfig, name: str | None, own_name: str) -> Config:
    """`name` chooses a server's table. With no such table, the server goes by `own_name`."""
    default = name or legal_name(own_name)
    if given is None or isinstance(given, Mapping):
        try:
            # Without a file, a server with roots would be given the guesses of `run --root`.
            tables = _with_own(_as_toml(given or {}), default, profile=profiles.NONE)
            return from_tables(tables, None, name, needs_roots=True)
        except ConfigError as error:
            problem = f"protect(): {dotted(error.key)}: {error.problem}"
            raise SetupError(printable(problem)) from None
    file = os.path.expanduser(given)
    with document(file) as tables:
        # There, a table with no command belongs to a client's entry.
        tables = tables if is_user_config(file) else _with_own(tables, default)
        return from_tables(tables, file, name, needs_roots=True)


def _with_own(tables: dict[str, Any], default: str, **unless_set: str) -> dict[str, Any]:
    """A table that does not say what its server is stands for this program."""
    written = tables.get("servers", {})
    if not isinstance(written, dict):
        return tables
    filled = dict(written) or {default: {}}
    for name, table in filled.items():
        if isinstance(table, dict) and name != servers.EVERY_ENTRY and not servers.kind_of(table):
            filled[name] = {"command": [sys.executable], **unless_set, **table}
    return {**tables, "servers": filled}


def _as_toml(value: Any) -> Any:
    """Paths, tuples and other mappings, as a TOML file would have given them."""
    if isinstance(value, Mapping):
        return {str(key): _as_toml(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_as_toml(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
