"""The statement guard's keys in a config, and how it is fitted to a call."""

from collections.abc import Sequence
from typing import Any, Literal

from mantlet.guards.contract import (
    Check,
    Checked,
    GuardSettings,
    Hold,
    ServerScope,
    lifted,
    noted_hold,
    settle,
)
from mantlet.model import Json, Refused

LIFTABLE = frozenset({"sql.destructive", "sql.reaches_out", "sql.unreadable"})


class StatementArgument(GuardSettings, frozen=True, kw_only=True, tag="statement"):
    """The statement guard passes SQL that reads or makes ordinary changes. It holds a statement
    that destroys data, changes privileges, or reaches files or programs."""

    dialect: Literal["postgres", "mysql", "sqlite", "any"] = "any"
    """The kind of SQL that the database speaks. With `"any"`, the text is read as each would."""
    or_text: bool = False
    """Whether to pass a value that is not SQL, such as a search. Otherwise it is held."""
    approved: tuple[str, ...] = ()
    """The statements that are not held, each written exactly as it is sent."""

    def checker(self, scope: ServerScope) -> Check:
        from mantlet.guards.sql.statement import harms

        off = lifted(self.lift, LIFTABLE)

        def check(text: Any, beside: Json) -> Checked:
            if text in self.approved:
                return text, []
            if type(text) is str:
                found = harms.in_text(text, self.dialect, or_text=self.or_text)
                settle(harm for harm in found if harm.rule not in off)
            elif not self.or_text:
                raise Refused("sql.syntax", "a statement must be text. Send it as a string.")
            return text, []

        return check

    def hold(self, scope: ServerScope, siblings: Sequence[GuardSettings]) -> Hold:
        return noted_hold
