"""Tells the model something about a result, beside what the result says."""

import re
from collections.abc import Callable, Collection
from itertools import islice

from mantlet.model import Json, Result, object_at

_NAMED_ZEROS = 20
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,39}")
"""A server chooses its fields' names, and must not speak in our voice through them."""


def about_zeros(zeroed: Collection[tuple[str, str]], is_private: Callable[[str], bool]) -> str:
    """Says which zeros are not real. `zeroed` holds the field and the stand-in of each."""
    named = [
        f'{token} in "{field}"' if _PLAIN_NAME.fullmatch(field) and not is_private(field) else token
        for field, token in islice(zeroed, _NAMED_ZEROS)
    ]
    more = f", and {len(zeroed) - len(named)} more" if len(zeroed) > len(named) else ""
    return (
        "Mantlet: private numbers in this result were replaced by 0, because the tool's output "
        "schema allows no text there. Do not use those zeros as values. In order, they stand "
        f"for: {', '.join(named)}{more}."
    )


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
