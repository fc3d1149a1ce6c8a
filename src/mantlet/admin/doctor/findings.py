"""One thing that the doctor has to say."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

Level = Literal["fix", "note", "ok"]
"""It needs action; it is worth knowing; it is protected."""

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


class Subject(Struct, frozen=True):
    """A server, a whole file (with no `server`), or this host (with neither)."""

    file: str | None
    server: str | None
    findings: list[Diagnosis]


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
