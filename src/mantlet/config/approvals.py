"""The `[approvals]` table."""

from mantlet.config.section import Seconds, Section


class ApprovalSettings(Section, frozen=True, kw_only=True):
    """How calls wait for a person."""

    expire_seconds: Seconds = 900
    """How many seconds a held call can wait for approval before it expires."""
    elicit: bool = True
    """Whether to ask the person at the client, if the client can show a question. Otherwise only
    the operator can approve."""
