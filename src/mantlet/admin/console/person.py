"""Who is at the console, and what they may see and do."""

from enum import IntEnum
from typing import Self

from msgspec import Struct

from mantlet.audit.callers import caller_hash
from mantlet.audit.selection import Selection
from mantlet.config.console import ConsoleSettings
from mantlet.identity.local import local_caller
from mantlet.model import Caller


class Role(IntEnum):
    """Each role includes those before it."""

    MEMBER = 1
    """Sees their own calls, and changes nothing."""
    APPROVER = 2
    """Sees everyone's calls, and decides held ones."""
    ADMIN = 3
    """Also accepts tools, changes callers and verifies the log."""


class Person(Struct, frozen=True):
    """Someone who has signed in."""

    subject: str
    role: Role
    id: str | None = None
    """The id that their own calls have. `None` with the one-time link, which proves no identity."""
    teams: frozenset[str] = frozenset()

    @classmethod
    def with_the_link(cls) -> Self:
        """Whoever has the one-time link acts as the user who started the console."""
        return cls(local_caller("").subject, Role.ADMIN)

    @classmethod
    def of(cls, caller: Caller, settings: ConsoleSettings) -> Self | None:
        """The caller in the highest role that their teams give, or `None` if they give none."""
        for role, teams in (
            (Role.ADMIN, settings.admins),
            (Role.APPROVER, settings.approvers),
            (Role.MEMBER, settings.members),
        ):
            if teams is None or not caller.teams.isdisjoint(teams):
                return cls(caller.subject, role, caller.id, caller.teams)
        return None

    @property
    def name(self) -> str:
        """What the log calls them."""
        return f"{self.subject} at the console"

    @property
    def caller(self) -> Caller | None:
        """Who the identity provider says that they are, if it was asked."""
        return None if self.id is None else Caller(self.id, self.subject, teams=self.teams)

    @property
    def may_approve(self) -> bool:
        return self.role >= Role.APPROVER

    @property
    def is_admin(self) -> bool:
        return self.role >= Role.ADMIN

    @property
    def only_caller(self) -> str | None:
        """The `caller_hash` of the audit records that they may see. `None` if they may see all."""
        return None if self.may_approve else caller_hash(self.id or "")

    @property
    def view(self) -> Selection:
        """All that they may see of the audit log."""
        return Selection(only_caller=self.only_caller, sees_setup=self.is_admin)

    def sees(self, caller_id: str) -> bool:
        """Whether they may see that caller's held calls and state."""
        return self.may_approve or caller_id == self.id
