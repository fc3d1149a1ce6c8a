"""What is stored in the clear beside a held call."""

from typing import Literal

import msgspec
from msgspec import Struct, field

from mantlet.controls.approvals.denials import Denial
from mantlet.model import Json
from mantlet.store import StoreError
from mantlet.system.clock import Clock

_LOGGED = ("caller", "server", "method", "rules", "tool")


class Ruling(Struct, frozen=True, omit_defaults=True):
    """What one person has decided about a held call."""

    status: Literal["approved", "denied", "endorsed", "revoked"]
    """It is "endorsed" if they approve, and another team has yet to."""
    by: str
    comment: str = ""
    teams: tuple[str, ...] = ()
    """Those of the call's teams for which they approve."""

    def __str__(self) -> str:
        teams = f" for {', '.join(self.teams)}" if self.teams else ""
        verb = "Approved" if self.status == "endorsed" else self.status.title()
        return f"{verb}{teams} by {self.by}" + (f": {self.comment}" if self.comment else ".")


class ApprovalFacts(Struct, omit_defaults=True):
    """The column `about`. Earlier versions wrote nothing from `calls` on, and may drop that."""

    caller: dict[str, str]
    server: str
    method: str
    rules: list[str]
    tool: str | None = None
    calls: list[str] = []
    clock: Clock = field(default_factory=Clock)
    teams: tuple[str, ...] = ()
    """Someone from each of these must approve."""
    actor: str = ""
    """Who has made the call on the caller's behalf, if the token names anyone."""
    rulings: tuple[Ruling, ...] = ()

    @property
    def missing_teams(self) -> tuple[str, ...]:
        """Those for which nobody has approved yet."""
        given = {team for ruling in self.rulings for team in ruling.teams}
        return tuple(team for team in self.teams if team not in given)

    @staticmethod
    def parse(text: str) -> "ApprovalFacts":
        """Read the column, or raise `StoreError`."""
        try:
            return msgspec.json.decode(text, type=ApprovalFacts)
        except msgspec.DecodeError:
            raise StoreError("a row of the table approvals is damaged. Delete it.") from None

    def text(self) -> str:
        """What to store in the column."""
        return msgspec.json.encode(self).decode()

    def for_the_log(self) -> Json:
        """The fields of the audit record of a decision."""
        fields: Json = msgspec.to_builtins(self)
        return {key: value for key, value in fields.items() if key in _LOGGED}

    def corrected(self, expires: int, status: str) -> int:
        """Read the clock, and give the row's `expires` by what it now says."""
        if jump := self.clock.read():
            expires += round(1000 * (jump.restrictions if status == "denied" else jump.permissions))
        return expires


def denial(text: str, digest: str, expires: int) -> Denial:
    """From the columns `about`, `digest` and `expires` of a denied call."""
    about = ApprovalFacts.parse(text)
    return Denial(about.corrected(expires, "denied") / 1000, about.calls, digest, about.rules)
