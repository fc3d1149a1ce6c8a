"""The SQL guard: which tables and columns does a statement touch, and may it?

A dialect's walker parses the text and judges its statements, constructs and functions. `access`
then judges the names that it found. Rule ids and limits are in `rules`.
"""

from collections.abc import Iterable
from typing import Literal

from mantlet.guards.contract import lifted
from mantlet.guards.sql import names, rules
from mantlet.guards.sql.access import DIALECTS, Lists
from mantlet.guards.sql.footprint import Options, Walker
from mantlet.guards.sql.rules import refusal
from mantlet.model import Resource


class SqlGuard:
    """Admits one statement that only reads, or with `mode="write"` one that changes data.

    List entries are SQL names, with `*` and `?` as wildcards. Without a schema, a denial holds in
    every schema and an allowance in `default_schema` only. A guard can be shared between threads.
    """

    def __init__(
        self,
        dialect: str,
        *,
        mode: Literal["read", "write"] = "read",
        allow_tables: Iterable[str] | None = None,
        deny_tables: Iterable[str] = (),
        deny_columns: Iterable[str] = (),
        allow_functions: Iterable[str] = (),
        default_schema: str | None = None,
        lift: Iterable[str] = (),
    ) -> None:
        if not isinstance(dialect, str) or dialect not in DIALECTS:
            raise ValueError(f'dialect must be "postgres", "sqlite" or "mysql", not {dialect!r}.')
        if mode not in ("read", "write"):
            raise ValueError(f'mode must be "read" or "write", not {mode!r}.')
        functions = names.entries("allow_functions", allow_functions)
        for entry in functions:
            names.split("allow_functions", entry, ("function", "schema.function"))
        options = Options(mode == "write", frozenset(functions), lifted(lift, rules.LIFTABLE))
        self._lists = Lists(
            DIALECTS[dialect],
            allow_tables=allow_tables,
            deny_tables=deny_tables,
            deny_columns=deny_columns,
            default_schema=default_schema,
            lifted=options.lifted,
        )
        self._walker = _walker(dialect, options)

    @property
    def default_schema(self) -> str:
        """The schema that a table is taken to be in when a statement names none."""
        return self._lists.default_schema

    def check(self, text: str) -> list[Resource]:
        """Return the tables and then the columns that `text` touches, or raise `Refused`."""
        if not isinstance(text, str):
            raise refusal("sql.syntax", "it is not a string")
        try:
            if len(text) > rules.MAX_BYTES or len(text.encode()) > rules.MAX_BYTES:
                raise refusal("sql.too_large")
        except UnicodeEncodeError:
            raise refusal("sql.syntax", "it holds a lone surrogate") from None
        if "\0" in text:  # a parser written in C would stop there
            raise refusal("sql.syntax", "it holds a NUL character")
        return self._lists.resources(self._walker.walk(text))


def _walker(dialect: str, options: Options) -> Walker:
    """Each parser loads on first use."""
    if dialect != "postgres":
        from mantlet.guards.sql.sqlite_mysql.walker import GlotWalker

        return GlotWalker("sqlite" if dialect == "sqlite" else "mysql", options)
    try:
        from mantlet.guards.sql.postgres.walker import PostgresWalker
    except ImportError as error:
        if not (error.name or "").startswith("pgparse"):
            raise
        reason = (
            "PostgreSQL's parser, the package pgparse, is not installed. It has wheels for Linux "
            "and for macOS on Apple silicon; elsewhere, run Mantlet in a Linux container or WSL"
        )
        raise ValueError(refusal("sql.unavailable", reason).message) from error
    return PostgresWalker(options)
