"""Which tables a column could be of, decided without a catalog and erring towards more."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from mantlet.guards.sql.footprint import Table


@dataclass(eq=False)
class FromScope:
    """The sources of one FROM clause, and the columns that are named within its sight."""

    outer: list["FromScope"]
    """Where a name is looked up next. The body of a CTE has one for each place that uses it."""
    sources: dict[str, set[Table]] = field(default_factory=dict)
    """By alias. A subquery's or a CTE's set is empty: its own body reports what it reads."""
    columns: set[tuple[str, str]] = field(default_factory=set)
    """Qualifier (or nothing) and name."""

    def add(self, alias: str, tables: set[Table]) -> None:
        self.sources.setdefault(alias, set()).update(tables)

    def own(self, qualifier: str = "") -> set[Table]:
        """The tables under `qualifier`, or all of them if it names none."""
        named = self.sources.get(qualifier) if qualifier else None
        return named or set().union(*self.sources.values())

    def reads(self) -> Iterator[tuple[Table, str]]:
        """A name falls through to an outer table if the inner lacks it, so all of them count."""
        visible = FromScope([])
        for scope in self._chain():
            for alias, tables in scope.sources.items():
                visible.add(alias, tables)
        every = visible.own()
        for qualifier, name in self.columns:
            for table in visible.sources.get(qualifier, every) if qualifier else every:
                yield table, name

    def _chain(self) -> set["FromScope"]:
        seen, pending = {self}, [self]
        while pending:
            fresh = set(pending.pop().outer) - seen
            seen |= fresh
            pending += fresh
        return seen
