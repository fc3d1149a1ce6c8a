"""Where a caller may send what it has read. Start at `stage.py`.

Where hooks name conversations, `conversations.py` has the labels of each, `announcements.py` tells
whose an MCP call is, and `urls.py` has the exemption for a plain GET.
"""

from mantlet.controls.flow.destinations import Addressing
from mantlet.controls.flow.stage import RULE, FlowStage
from mantlet.controls.flow.state import MAX_APPROVED, FlowState, approve, describe, reset

__all__ = [
    "MAX_APPROVED",
    "RULE",
    "Addressing",
    "FlowStage",
    "FlowState",
    "approve",
    "describe",
    "reset",
]
