"""Codex runs the tool when it is told to ask, and rewrites input only together with "allow"."""

from collections.abc import Mapping
from typing import Any, ClassVar

from mantlet.hooks.event import Adapter, Event, Moment, as_text, common_event
from mantlet.model import Json


class Codex(Adapter):
    """So it is never told to do either."""

    caller_name = "codex-mcp-client"
    mcp_prefix = "mcp__"
    events: ClassVar[Mapping[str, Moment]] = {
        "PreToolUse": "before",
        "PostToolUse": "after",
        "UserPromptSubmit": "prompt",
        "SessionStart": "start",
    }

    def read(self, moment: Moment, sent: Json) -> Event:
        return common_event(moment, sent, output=sent.get("tool_response"))

    def deny(self, reason: str) -> Json:
        decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}

    def mask(self, output: Any, notice: str) -> Json:
        return {"decision": "block", "reason": f"{notice}\n\n{as_text(output)}"}
