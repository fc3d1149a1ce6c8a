"""The table of docs/limits.md, and the rows that try it.

A row's probe takes a number, and sends input of exactly that size. It returns whether all of that
got through, or raises `Refused`. The values and the rules are written in the page alone.
"""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.support.programs import ROOT

GROUPS = (
    "messages",
    "serving",
    "relay",
    "callers",
    "schemas",
    "guards",
    "data",
    "servers",
    "operating",
)
PASSES, STOPPED = "passes", "stopped"
_UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20}


@dataclass
class Stated:
    value: float | None
    key: str
    past: str
    """The rule that refuses, or `STOPPED` where the page names none."""


@dataclass
class Row:
    what: str
    source: str | None
    """`MODULE:EXPRESSION` in `mantlet`. A figure without a name there is held by its probe."""
    probe: Callable | None = None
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
        return eval(self.source.partition(":")[2], dict(vars(self.module)))


def row(what, source=None, **options):
    return lambda probe: Row(what, source, probe, **options)


def rows_in(module_name):
    module = importlib.import_module(f"tests.bounds.{module_name}")
    named = [it for it in vars(module).values() if isinstance(it, Row)]
    return named + getattr(module, "ROWS", [])


def table():
    lines = (ROOT / "docs/limits.md").read_text().splitlines()
    first = lines.index("| Where | What | Limit | Key | Past it |") + 2
    stated = {}
    for line in lines[first : lines.index("", first)]:
        _, what, value, key, past = (cell.strip() for cell in line[1:-1].split("|"))
        assert what not in stated, f"{what!r} is in the table twice"
        rule = re.match(r"`([a-z]+\.[a-z_]+)`", past)
        stated[what] = Stated(_number(value), key.strip("`"), rule[1] if rule else STOPPED)
    return stated


def _number(text):
    if text == "None":
        return None
    digits, _, unit = text.replace(",", "").partition(" ")
    return (float(digits) if "." in digits else int(digits)) * _UNITS[unit]
