"""What a changed config means for a process that is already running."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from mantlet.config.errors import ConfigError, dotted
from mantlet.config.loading import Config, check_together
from mantlet.config.settings import Settings
from mantlet.model import SetupError
from mantlet.system.stamps import stamp_of

NEEDS_RESTART = (
    "state",
    "auth",
    "console",
    "audit",
    "telemetry",
    "http",
    "limits.message_bytes",
    "dlp.ttl_seconds",
    "dlp.vault",
    "dlp.key_file",
    "dlp.vault_url",
    "dlp.vault_token",
    "dlp.vault_mount",
    "state_key_file",
)
"""The keys and tables that are read only at the start. A change to any other is taken up."""


class ConfigSource:
    """A config, with the way to read it again. `file` need not exist."""

    def __init__(self, file: str | None, read: Callable[[], Config]) -> None:
        self.file, self.read = file, read
        self.stamp = stamp_of(file)  # before reading, so that no change can fall in between
        self.config = read()


def without_restart(running: Config, new: Config) -> tuple[Config, list[str]]:
    """`new` with the running value of each key that needs a restart, and the keys that differ."""
    settings, waiting = new.settings, []
    for key in NEEDS_RESTART:
        if (value := attrgetter(key)(running.settings)) != attrgetter(key)(settings):
            settings = _with(settings, key, value)
            waiting.append(key)
    try:
        check_together(settings)  # above all, that a running [auth] keeps its policy
    except ConfigError as error:
        raise SetupError(
            f"{new.source}: until a restart changes {', '.join(waiting)}, "
            f"{dotted(error.key)}: {error.problem}"
        ) from None
    protected = tuple(dict.fromkeys((*running.protected, *new.protected)))
    if "auth" in waiting:  # or a `forbid` could test for a claim that no token is read for
        new = replace(new, declared=replace(new.declared, claims=running.declared.claims))
    return replace(new, settings=settings, state=running.state, protected=protected), waiting


def changed_keys(old: Settings, new: Settings) -> list[str]:
    """The top-level keys and the servers that differ. No value is named: it may be a secret."""
    words = [word for word in new.__struct_fields__ if word != "servers"]
    names = old.servers | new.servers
    return [
        *(word for word in words if getattr(old, word) != getattr(new, word)),
        *(f"servers.{name}" for name in names if old.servers.get(name) != new.servers.get(name)),
    ]


def _with(table: Any, key: str, value: object) -> Any:
    word, _, rest = key.partition(".")
    return replace(table, **{word: _with(getattr(table, word), rest, value) if rest else value})
