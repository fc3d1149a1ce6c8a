"""Gemini CLI hangs on a question when it is headless, and its events do not say whether it is."""

from collections.abc import Mapping
from typing import Any, ClassVar

from mantlet.hooks.event import Adapter, Event, Moment, as_text, common_event
from mantlet.model import Json, object_at


class Gemini(Adapter):
    """So it is never told to ask. It gives its calls no id."""

    caller_name = "gemini-cli-mcp-client"
    mcp_prefix = "mcp_"
    events: ClassVar[Mapping[str, Moment]] = {
        "BeforeTool": "before",
        "AfterTool": "after",
        "BeforeAgent": "prompt",
    }

    def read(self, moment: Moment, sent: Json) -> Event:
        response = object_at(sent, "tool_response")
        texts = [_text_of(response.get("llmContent"))]
        if error := response.get("error"):
            moment = "failed"
            texts.append(as_text(object_at(response, "error").get("message", error)))
        return common_event(moment, sent, output="\n".join(dict.fromkeys(texts)))

    def deny(self, reason: str) -> Json:
        return {"decision": "deny", "reason": reason, "systemMessage": reason}

    def rewrite(self, arguments: Json) -> Json:
        return {"hookSpecificOutput": {"hookEventName": "BeforeTool", "tool_input": arguments}}

    def mask(self, output: Any, notice: str) -> Json:
        return {"decision": "deny", "reason": f"{notice}\n\n{output}"}


def _text_of(content: Any) -> str:
    """A result is text, a part such as an image, or a list of both."""
    if type(content) is list:
        return "\n".join(map(_text_of, content))
    return as_text((content.get("text") if type(content) is dict else content) or "")
