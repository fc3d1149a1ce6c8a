"""The SQL guard's keys in a config, and how it is fitted to a call."""

from typing import TYPE_CHECKING, Any, Literal

from mantlet.guards.contract import Check, Checked, GuardSettings, ServerScope, refusing
from mantlet.guards.totals import add_up
from mantlet.model import Json

if TYPE_CHECKING:
    from mantlet.guards.sql.guard import SqlGuard

TO_UNWRAP = (
    "To use it unprotected, run `mantlet init --undo` and then `mantlet init`, which leaves it "
    "out, or take `mantlet run` out of its entry."
)


class SqlArgument(GuardSettings, frozen=True, kw_only=True, tag="sql"):
    """The SQL guard checks what a statement does, and which tables and columns it uses."""

    dialect: Literal["postgres", "sqlite", "mysql"]
    """The kind of SQL that the database speaks."""
    mode: Literal["read", "write"] = "read"
    """With `"read"`, statements may only read. With `"write"`, they may also change rows."""
    allow_tables: tuple[str, ...] | None = None
    """The only tables that a statement may use. `*` and `?` are wildcards. By default it may use
    any table that is not denied."""
    deny_tables: tuple[str, ...] = ()
    """The tables that no statement may use. `*` and `?` are wildcards."""
    deny_columns: tuple[str, ...] = ()
    """The columns that no statement may use, such as `"users.ssn"`."""
    allow_functions: tuple[str, ...] = ()
    """The functions that a statement may call, beside those that Mantlet knows to be safe."""
    default_schema: str | None = None
    """The schema that a table is taken to be in when a statement names none."""

    def build(self) -> "SqlGuard":
        from mantlet.guards.sql.guard import SqlGuard

        return SqlGuard(
            self.dialect,
            mode=self.mode,
            allow_tables=self.allow_tables,
            deny_tables=self.deny_tables,
            deny_columns=self.deny_columns,
            allow_functions=self.allow_functions,
            default_schema=self.default_schema,
            lift=self.lift,
        )

    def validate(self, scope: ServerScope) -> None:
        self.build()

    def checker(self, scope: ServerScope) -> Check:
        from mantlet.guards.sql import rules

        try:
            guard = self.build()
        except ValueError as error:  # a profile's guard, whose parser this platform lacks
            way_out = f'{TO_UNWRAP} In a config, set profile = "none".'
            return refusing("sql.unavailable", f"{error} {way_out}")

        def check(text: Any, beside: Json) -> Checked:
            found = guard.check(text)
            columns = sum(resource.kind == "column" for resource in found)
            add_up("sql.too_large", "bytes", len(text.encode()), rules.MAX_BYTES)
            add_up("sql.too_large", "queries", 1, rules.MAX_STATEMENTS)
            add_up("sql.too_large", "columns", columns, rules.MAX_RESOURCES)
            return text, found

        return check
