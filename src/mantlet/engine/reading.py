"""What a caller has read once a message is released to it."""

import asyncio

from mantlet.model import Answer, Call, Finding, Json
from mantlet.protocol import revisions
from mantlet.scan import planted

_INLINE_BYTES = 32 * 1024
_PINNED = ("tools/list", "prompts/list")
"""Their definitions are scanned when they are pinned."""
_READ = frozenset({"untrusted", "private"})


def look(
    call: Call, message: Json, data: bytes, *, is_error: bool
) -> Finding | asyncio.Future[Finding | None] | None:
    """For planted instructions. A large message is read in a thread, beside the other checks."""
    if call.method in _PINNED and not is_error:
        return None
    if len(data) > _INLINE_BYTES:
        return asyncio.get_running_loop().run_in_executor(None, planted, message, data)
    return planted(message, data)


def answer_of(
    call: Call, message: Json, data: bytes, found: Finding | None, *, is_error: bool
) -> Answer:
    labels = (call.origin or call).carries & _READ
    if call.method in revisions.ROUTINE and not (message.get("resources") or message.get("tasks")):
        labels = frozenset()  # it holds nothing of the server's content
    if found is not None:
        labels |= {"untrusted"}
        if found not in call.findings:
            call.findings.append(found)
    return Answer(message, data, is_error or message.get("isError") is True, labels)
