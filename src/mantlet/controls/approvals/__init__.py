"""Held calls, and what a person has decided about them. Start at `stage.py`."""

from mantlet.controls.approvals.ledger import Approval, ApprovalLedger

__all__ = ["Approval", "ApprovalLedger"]
