"""Where a caller may send what it has read."""

from mantlet.flow.destinations import Addressing
from mantlet.flow.rule import RULE, Flow
from mantlet.flow.state import MAX_APPROVED, FlowState, approve, describe, reset

__all__ = [
    "MAX_APPROVED",
    "RULE",
    "Addressing",
    "Flow",
    "FlowState",
    "approve",
    "describe",
    "reset",
]
