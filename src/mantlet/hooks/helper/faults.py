"""What each client is told when Mantlet has no answer: deny the call, or withhold its output.

This repeats a little of the adapters on purpose. It must work when they cannot be imported.
"""

import json
from collections.abc import Callable
from typing import Any

from mantlet.hooks.helper import Fault

Event = dict[str, Any]
Form = Callable[[Event, str], Event]

_SHAPE_KEYS = ("type", "mode", "status", "filePath")
"""In a tool's response, these say which shape it has, or repeat the call."""


def _deny(event: Event, reason: str) -> Event:
    decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}


def _replace_output(event: Event, reason: str) -> Event:
    output = {"updatedToolOutput": _blanked(event["tool_response"]), "additionalContext": reason}
    return {"hookSpecificOutput": {"hookEventName": "PostToolUse", **output}}


def _blanked(value: Any, key: str = "") -> Any:
    """The client ignores a replacement that lacks the shape of the response."""
    if isinstance(value, dict):
        return {key: _blanked(inner, key) for key, inner in value.items()}
    if isinstance(value, list):
        return [_blanked(inner) for inner in value]
    is_text = isinstance(value, str) and value and key not in _SHAPE_KEYS
    return "[withheld by Mantlet]" if is_text else value


def _decide(decision: str) -> Form:
    return lambda _, reason: {"decision": decision, "reason": reason}


def _deny_permission(event: Event, reason: str) -> Event:
    return {"permission": "deny", "user_message": reason, "agent_message": reason}


def _warn(event: Event, reason: str) -> Event:
    """A prompt or a session goes on, since the person may be asking for help."""
    return {"systemMessage": reason}


_FORMS: dict[str, dict[str, Form]] = {
    "claude-code": {
        "PreToolUse": _deny,
        "PostToolUse": _replace_output,
        # The output of a failed call cannot be replaced, so the turn ends before it is read.
        "PostToolUseFailure": lambda _, reason: {"continue": False, "stopReason": reason},
        "UserPromptSubmit": _warn,
        "SessionStart": _warn,
    },
    "codex": {
        "PreToolUse": _deny,
        "PostToolUse": _decide("block"),
        "UserPromptSubmit": _warn,
        "SessionStart": _warn,
    },
    "gemini": {"BeforeTool": _decide("deny"), "AfterTool": _decide("deny"), "BeforeAgent": _warn},
    "cursor": {
        "preToolUse": _deny_permission,
        "postToolUse": lambda *_: {},  # it has no way to withhold a result
        "postToolUseFailure": lambda *_: {},
        "beforeSubmitPrompt": lambda *_: {"continue": True},
    },
}


def answer(word: str, event: bytes, reason: str) -> bytes:
    """Raises if it cannot be told which event this is."""
    parsed = json.loads(event)
    return json.dumps(_FORMS[word][parsed["hook_event_name"]](parsed, reason)).encode()


def reason_for(error: BaseException) -> str:
    """The cause and the remedy. The text of an unforeseen error is left out: it may be secret."""
    if isinstance(error, Fault):
        cause = str(error)
    elif isinstance(error, OSError):
        cause = f"{error.filename or 'its helper'}: {error.strerror}."
    else:
        cause = f"internal error ({type(error).__name__})."
    cause = "".join(letter if letter.isprintable() else " " for letter in cause)
    return (
        f"Mantlet could not judge this, so it lets no call or output through: {cause} "
        "The user can run `mantlet doctor` to see more, or `mantlet init --undo` to take it out."
    )
