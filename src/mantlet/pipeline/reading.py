"""What a caller has read once a message is released to it."""

import asyncio

from mantlet.model import Answer, Call, Json
from mantlet.scan import planted
from mantlet.wire import revisions, strict

_INLINE_BYTES = 32 * 1024
_PINNED = ("tools/list", "prompts/list")
"""Their definitions are scanned when they are pinned."""
_READ = frozenset({"untrusted", "private"})


async def answer_of(call: Call, message: Json, *, is_error: bool) -> Answer:
    data = strict.dumps(message)
    if call.method in _PINNED and not is_error:
        return Answer(message, data, is_error, frozenset())
    labels = (call.origin or call).carries & _READ
    if call.method in revisions.ROUTINE and not (message.get("resources") or message.get("tasks")):
        labels = frozenset()  # it holds nothing of the server's content
    large = len(data) > _INLINE_BYTES
    found = await asyncio.to_thread(planted, message, data) if large else planted(message, data)
    if found is not None:
        labels |= {"untrusted"}
        if found not in call.findings:
            call.findings.append(found)
    return Answer(message, data, is_error or message.get("isError") is True, labels)
