"""Reads a config that will not be run, so its servers' variables need not be set."""

import os
import re
from collections.abc import Iterator

from mantlet.config import Config, load
from mantlet.config.decoding import decode
from mantlet.config.document import document
from mantlet.config.expansion import absolute
from mantlet.config.hooks import is_user_config, user_config
from mantlet.config.settings import Settings
from mantlet.controls.pins import ConfigPlace, place_of
from mantlet.model import SetupError, object_at

_REQUIRED = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_CONNECTION = ("command", "env", "url", "headers", "oauth")


def settings_named(file: str | None) -> Settings:
    """With no file, the user's own settings. If those are broken, the defaults."""
    if file is None:
        try:
            return settings_named(user_config())
        except SetupError:
            return Settings()
    with document(os.path.expanduser(file)) as tables:
        return decode(tables, Settings)


def scope_named(file: str | None) -> ConfigPlace | None:
    """Whose pins are meant, which the file's place decides. `None` is everyone's."""
    if file is None:
        return None
    path = absolute(os.path.expanduser(file), os.getcwd())
    if is_user_config(path) and _tunes_entries(settings_named(None)):
        return None  # each entry has pins of its own
    return place_of(Config(settings=Settings(), file=path, state="", protected=()))


def load_unstarted(file: str, server: str) -> tuple[Config, list[str]]:
    """The config, which must never be run, and the variables missing from the server's command.

    Those matter where a profile takes the roots from the command.
    """
    with document(os.path.expanduser(file)) as tables:
        table = object_at(object_at(tables, "servers"), server)
    stand_ins = dict(_references([table.get(key) for key in _CONNECTION]))
    # The start of `database` sets the SQL dialect, so only what comes later can be made up.
    stand_ins |= {name: value for name, value in _references(table.get("database")) if value == "1"}
    # Lookups are real, so a made-up value must never reach one.
    needed = dict(_references({**tables, "servers": None}))
    unset = stand_ins.keys() - needed.keys() - os.environ.keys()
    os.environ.update({name: stand_ins[name] for name in unset})
    try:
        config = load(file, only=server, with_entries=True)
    finally:
        for name in unset:
            del os.environ[name]
    return config, sorted(unset & dict(_references(table.get("command"))).keys())


def _tunes_entries(settings: Settings) -> bool:
    return not settings.servers or any(one.is_for_entry for one in settings.servers.values())


def _references(value: object) -> Iterator[tuple[str, str]]:
    """Each variable, with a value that is well-formed where it stands."""
    if isinstance(value, str):
        for found in _REQUIRED.finditer(value):
            yield found[1], "1" if found.start() else "https://unset.invalid"
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item)
