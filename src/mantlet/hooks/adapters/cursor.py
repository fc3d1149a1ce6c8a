"""Cursor, from its documentation. Its hook for all tools can neither ask nor replace a result."""

from collections.abc import Mapping
from typing import ClassVar

from mantlet.hooks.event import Adapter, Event, Moment, common_event
from mantlet.model import Json


class Cursor(Adapter):
    """It takes an empty answer for a fault."""

    caller_name = "cursor-vscode"
    mcp_prefix = "MCP:"
    silence = b"{}"
    events: ClassVar[Mapping[str, Moment]] = {
        "preToolUse": "before",
        "postToolUse": "after",
        "postToolUseFailure": "failed",
        "beforeSubmitPrompt": "prompt",
    }

    def read(self, moment: Moment, sent: Json) -> Event:
        roots = tuple(map(str, sent.get("workspace_roots") or ()))
        cwd = sent.get("cwd") or next(iter(roots), "/")
        sent = {**sent, "cwd": cwd, "session_id": sent.get("conversation_id")}
        output = sent.get("error_message" if moment == "failed" else "tool_output")
        return common_event(moment, sent, roots=roots, output=output, can_mask=False)

    def deny(self, reason: str) -> Json:
        return {"permission": "deny", "user_message": reason, "agent_message": reason}
