"""The arguments and claims that a config lets its policy read."""

from typing import Self

from msgspec import Struct

from mantlet.config.settings import Settings


class DeclaredArgument(Struct, frozen=True):
    """One `expose` key."""

    tool: str
    """As SERVER/TOOL."""
    name: str
    type: str


class Declared(Struct, frozen=True):
    """Of a whole config, since a gateway for one of its servers still loads the whole policy."""

    arguments: tuple[DeclaredArgument, ...] = ()
    claims: tuple[tuple[str, str], ...] = ()
    """The name and type of each."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        arguments = (
            DeclaredArgument(f"{server}/{tool}", name, entry.expose)
            for server, own in settings.servers.items()
            for tool, table in own.tools.items()
            for name, entry in table.args.items()
            if entry.expose
        )
        return cls(tuple(arguments), tuple(settings.auth.claims.items()) if settings.auth else ())


UNDECLARED = Declared()
