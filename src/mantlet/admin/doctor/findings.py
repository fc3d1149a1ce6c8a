"""One thing that the doctor has to say."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    from mantlet.admin.clients.coverage import Coverage

Level = Literal["fix", "note", "ok"]
"""It needs action; it is worth knowing; it is protected."""

RUN = "Run:"
"""The `fix` of a finding whose `lines` are a command that mends it, with nothing to do first."""
_NAMED = 6


class Diagnosis(Struct, frozen=True):
    """What the doctor says of a subject, with the fix if it needs one."""

    level: Level
    check: str
    """A stable id, such as `server.bypass`."""
    message: str
    fix: str = ""
    lines: tuple[str, ...] = ()
    """Commands or config lines that go with `fix`."""
    settings: tuple[tuple[tuple[str, ...], object], ...] = ()
    """The keys of the server's table that `--fix` may set, each with its value."""


class Subject(Struct):
    """A server, a whole file (with no `server`), or this host (with neither)."""

    file: str | None
    server: str | None
    findings: list[Diagnosis]
    is_wrapped: bool = False
    """It is a client's entry that starts Mantlet."""
    coverage: "Coverage | None" = None
    agent: str = ""
    """The name of the client whose file it is."""
    name_in_mantlet: str = ""
    """Of a server behind Mantlet. A client may call it otherwise."""


def some_of(names: Sequence[str], most: int = _NAMED) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
