"""Turns a tool's entries in the config into the guarded arguments that the engine checks."""

from collections.abc import Mapping, Sequence

from mantlet.config.settings import PlainArgument, ServerSettings
from mantlet.engine.arguments import GuardedArgument
from mantlet.guards.contract import GuardSettings
from mantlet.guards.fitting import fit
from mantlet.model import Json


def guarded_arguments(
    entries: Mapping[str, GuardSettings | PlainArgument],
    schema: Json,
    server: ServerSettings,
    protected: Sequence[str],
) -> list[GuardedArgument]:
    """A tool's guarded arguments, in the order to check them."""
    guards = {name: entry for name, entry in entries.items() if isinstance(entry, GuardSettings)}
    return [
        GuardedArgument(name, schema, check, optional=settings.optional, hold=hold)
        for name, settings, check, hold in fit(guards, server.scope(protected))
    ]
