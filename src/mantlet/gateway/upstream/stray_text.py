"""Finds a server's message behind text that it printed without a newline, such as `Loading... `."""

import asyncio
from collections import deque
from collections.abc import Callable

from mantlet.gateway.parsing import parse_untidy
from mantlet.model import Refused
from mantlet.protocol import repair, revisions
from mantlet.protocol.batch import Batch
from mantlet.protocol.framing import Oversized
from mantlet.protocol.jsonrpc import EDGE_BYTES, Message, RpcRequest

_REMEMBERED = 16
_ASKED_BY_SERVERS = {"ping", *revisions.INPUT_CAPABILITY}


class OnlyText(Refused):
    """A line that quotes a message, and is none."""

    def __init__(self) -> None:
        super().__init__("wire.malformed", "the line is not a message.")


def without_text(line: bytes) -> bytes:
    """A refused line, from where its message begins."""
    if isinstance(line, Oversized):
        return Oversized(line[repair.message_start(line[:EDGE_BYTES]) :])
    return line[repair.message_start(line) :]


class StrayText:
    """Parses a server's lines. One that only logs a message of ours is not taken for its own."""

    def __init__(self, server: str, on_text: Callable[[bytes], None]) -> None:
        self._server = server
        self._on_text = on_text
        self._loop = asyncio.get_running_loop()
        self.sent: deque[Message] = deque(maxlen=_REMEMBERED)
        """Our latest responses and notifications. A request of ours is known by its method."""

    def parse(self, line: bytes, limit: int, batches: bool) -> Message | Batch:
        """Raises `Refused`. For a long line, this runs in a thread."""
        try:
            return parse_untidy(self._server, line, limit, batches)
        except Refused:
            if isinstance(line, Oversized) or not (start := repair.message_start(line)):
                raise
        try:
            message = parse_untidy(self._server, line[start:], limit, batches)
        except Refused as refused:
            if refused.rule == "wire.malformed" and not repair.is_complete(line[start:]):
                raise OnlyText from None
            raise
        if self._is_ours(message):
            raise OnlyText
        self._loop.call_soon_threadsafe(self._on_text, line[:start])
        return message

    def _is_ours(self, message: Message | Batch) -> bool:
        if isinstance(message, RpcRequest):
            return message.method not in _ASKED_BY_SERVERS
        return message in tuple(self.sent)
