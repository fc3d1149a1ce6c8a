"""Every limit, as a row that says what it is and tries it. They make docs/reference/limits.md.

A row's probe takes a number, and sends input of exactly that size. It returns whether all of that
got through, or raises `Refused`.
"""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field

GROUPS = (
    "callers",
    "messages",
    "serving",
    "sessions",
    "relay",
    "schemas",
    "guards",
    "data",
    "servers",
    "operating",
)
PASSES, STOPPED = "passes", "stopped"


@dataclass
class Row:
    where: str
    """The heading that it stands under."""
    what: str
    source: str | int
    """`MODULE:EXPRESSION` in `mantlet`, or a figure that has no name there. Its probe holds it."""
    past: str
    """What happens past it. Where a rule refuses, this is its id, or starts with it as code."""
    probe: Callable | None = None
    key: str | None = None
    """The config key that changes it."""
    says: str | None = None
    """Words of the error that it stops with, where that is no `Refused`."""
    lowered: dict[str, int] = field(default_factory=dict)
    """Constants of that module, as they are set outside the soak run."""
    tested_by: str | None = None

    @property
    def module(self):
        return importlib.import_module("mantlet." + self.source.partition(":")[0])

    @property
    def value(self):
        if isinstance(self.source, int):
            return self.source
        return eval(self.source.partition(":")[2], dict(vars(self.module)))

    @property
    def rule(self):
        found = re.match(r"`?([a-z]+\.[a-z_]+)", self.past)
        return found and found[1]


def row(where, what, source, past, **options):
    return lambda probe: Row(where, what, source, past, probe, **options)


def rows_in(module_name):
    module = importlib.import_module(f"tests.bounds.{module_name}")
    named = [value for value in vars(module).values() if isinstance(value, Row)]
    return named + getattr(module, "ROWS", [])
