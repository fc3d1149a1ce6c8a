"""Held calls, and what a person has decided about them."""

from mantlet.approvals.approval import Approval
from mantlet.approvals.ledger import Approvals

__all__ = ["Approval", "Approvals"]
