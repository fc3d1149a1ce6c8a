"""Claude Code can ask its user, and takes a result back in the tool's own shape."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from mantlet.hooks.event import Adapter, Event, Moment, common_event
from mantlet.model import Json, object_at

_NOT_THE_USERS = re.compile(r"<(?:task-notification|teammate-message|channel)\b")
"""Marks a prompt that the client has written itself, and that may quote the model."""
_NOT_TEXT = ("image", "pdf")
_SHAPE_KEYS = ("type", "mode", "filePath")
"""A result in which one of these is changed may be rejected, and the original shown."""


class ClaudeCode(Adapter):
    """With nobody to ask, it takes a question for a denial."""

    caller_name = "claude-code"
    mcp_prefix = "mcp__"
    events: ClassVar[Mapping[str, Moment]] = {
        "PreToolUse": "before",
        "PostToolUse": "after",
        "PostToolUseFailure": "failed",
        "UserPromptSubmit": "prompt",
        "SessionStart": "start",
    }

    def read(self, moment: Moment, sent: Json) -> Event:
        if moment == "prompt" and _NOT_THE_USERS.search(str(sent.get("prompt"))):
            sent = {**sent, "prompt": ""}
        if moment == "failed":
            return common_event(moment, sent, output=sent.get("error"), can_mask=False)
        is_text = object_at(sent, "tool_response").get("type") not in _NOT_TEXT
        output = sent.get("tool_response") if is_text else None
        return common_event(moment, sent, output=output, can_ask=True)

    def deny(self, reason: str) -> Json:
        return _answer("PreToolUse", permissionDecision="deny", permissionDecisionReason=reason)

    def ask(self, reason: str, arguments: Json | None) -> Json:
        more = {"updatedInput": arguments} if arguments else {}
        return _answer(
            "PreToolUse", permissionDecision="ask", permissionDecisionReason=reason, **more
        )

    def rewrite(self, arguments: Json) -> Json:
        return _answer("PreToolUse", updatedInput=arguments)

    def mask(self, output: Any, notice: str) -> Json:
        return _answer("PostToolUse", updatedToolOutput=output, additionalContext=notice)

    def withhold(self, output: Any, reason: str) -> Json:
        return self.mask(_emptied(output), reason)


def _answer(event: str, **members: object) -> Json:
    return {"hookSpecificOutput": {"hookEventName": event, **members}}


def _emptied(value: Any) -> Any:
    if type(value) is dict:
        return {key: part if key in _SHAPE_KEYS else _emptied(part) for key, part in value.items()}
    return type(value)() if type(value) in (str, list) else value
