"""Held calls, and what a person has decided about them."""

from mantlet.controls.approvals.approval import Approval
from mantlet.controls.approvals.ledger import Approvals

__all__ = ["Approval", "Approvals"]
