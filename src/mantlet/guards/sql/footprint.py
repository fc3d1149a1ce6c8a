"""What a statement touches: all that a dialect's walker tells the guard."""

from typing import Literal, Protocol

from msgspec import Struct

Access = Literal["read", "write"]

EVERY_COLUMN = "*"
"""Stands for `*`, a whole-row reference, or anything else that may expose any column."""


class Table(Struct, frozen=True, order=True):
    """A name as the database resolves it: unquoted, and folded where it ignores case."""

    schema: str
    """Empty if the statement leaves it out."""
    name: str


class Footprint(Struct):
    """The tables and columns that a statement reads or writes."""

    tables: set[tuple[Table, Access]] = set()
    columns: set[tuple[Table, str, Access]] = set()
    """We have no catalog, so a bare column is listed under every table that it could be of."""


class Options(Struct, frozen=True):
    """The guard's settings that a walker needs."""

    writes: bool
    """Whether statements may change data. They may never change the schema."""
    functions: frozenset[str]
    """What the operator has added, as written: `name`, `schema.name` or a glob such as `st_*`."""
    lifted: frozenset[str]


class Walker(Protocol):
    """One dialect. It is safe to share between threads."""

    def walk(self, text: str) -> Footprint:
        """Parse `text` and judge its statements, node types and functions, or raise `Refused`."""
