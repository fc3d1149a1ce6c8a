"""Where a tool's result stands in a message: on its own, or inside a task."""

from mantlet.model import Call, Json, object_at


def tool_result(call: Call, message: Json, *, final: bool) -> Json | None:
    if final and call.method in ("tools/call", "tasks/result"):
        unfinished = message.get("resultType", "complete") != "complete" or "task" in message
        if not unfinished or "content" in message or "structuredContent" in message:
            return message
    if call.origin is not None or message.get("resultType") == "task":
        return object_at(message, "result") or None
    return None


def with_tool_result(message: Json, old: Json, new: Json) -> Json:
    return new if old is message else {**message, "result": new}
