"""Tells the model something about a result, beside what the result says."""

from mantlet.model import Json, Result, object_at


def with_notice(message: Json, result: Result, text: str) -> Json:
    """`message` with one more item of text. One that has no list of such items stays as it is."""
    if member := result.tool_output:
        output = object_at(message, member)
        return {**message, member: with_notice(output, Result(output), text)}
    block = {"type": "text", "text": text}
    items = {
        "content": block,
        "contents": {"uri": "mantlet:notice", "mimeType": "text/plain", "text": text},
        "messages": {"role": "user", "content": block},
    }
    if result.status == "interim":
        return message
    if "structuredContent" in message:
        message = {"content": [], **message}
    for key, item in items.items():
        if type(message.get(key)) is list:
            return {**message, key: [*message[key], item]}
    return message
