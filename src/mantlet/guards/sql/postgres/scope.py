"""Which tables a name can mean at one place in a PostgreSQL statement."""

from collections.abc import Collection, Sequence

from mantlet.guards.sql.footprint import Table

Source = tuple[str, Sequence[Table]]
"""An item of FROM: the name that it goes by, and the tables whose columns show through it.

A subquery, CTE or function has none, because what it reads is recorded where it is defined.
"""


class PostgresScope:
    """The tables and CTEs in sight at one place."""

    __slots__ = ("ctes", "named", "own", "parent", "tables")

    def __init__(
        self,
        parent: "PostgresScope | None",
        sources: Sequence[Source] = (),
        ctes: Collection[str] = (),
    ) -> None:
        self.parent = parent
        self.ctes = ctes
        self.own: list[Table] = []
        """What `*` covers."""
        named: dict[str, Sequence[Table]] = {}
        for name, tables in sources:
            self.own += tables
            # Tables of two schemas may share a name.
            named[name] = [*named[name], *tables] if name in named else tables
        self.named: dict[str, Sequence[Table]] = parent.named | named if parent else named
        """An inner name hides an outer one."""
        self.tables: list[Table] = self.own + parent.tables if parent else self.own
        """What a bare column can be of: an inner table hides only the columns that it has."""

    def has_cte(self, name: str) -> bool:
        scope: PostgresScope | None = self
        while scope:
            if name in scope.ctes:
                return True
            scope = scope.parent
        return False
