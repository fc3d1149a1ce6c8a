"""JSON-RPC batches, which one revision of MCP obliges us to receive.

A batch is only cut apart here. Each element is then read like a message that came alone.
"""

import re

import msgspec

from mantlet.model import Refused
from mantlet.protocol import jsonrpc, revisions, strict
from mantlet.protocol.jsonrpc import Message, Response, RpcError, RpcRequest

REVISION = "2025-03-26"
MAX_ELEMENTS = 64

starts = re.compile(rb"[ \t\r\n]*\[").match
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Unreadable(msgspec.Struct):
    """An element that is refused. The others are none the worse for it."""

    data: bytes
    refused: Refused


Batch = list[Message | Unreadable]


def parse(data: bytes) -> Batch:
    """Raises `Refused` if the batch as a whole is at fault."""
    try:
        elements = _split(data)
    except (msgspec.DecodeError, RecursionError):
        strict.loads(data)  # which names the cause
        elements = []
    if not 0 < len(elements) <= MAX_ELEMENTS:
        raise Refused("wire.batch", f"a batch must hold 1 to {MAX_ELEMENTS} messages.")
    return [_element(bytes(raw)) for raw in elements]


def _element(data: bytes) -> Message | Unreadable:
    try:
        message = jsonrpc.parse(data)
    except Refused as refused:
        return Unreadable(data, refused)
    if isinstance(message, RpcRequest) and (
        message.method == "initialize"
        or message.params.get("_meta", {}).get(revisions.PROTOCOL_VERSION, REVISION) != REVISION
    ):
        alone = "initialize and requests of other revisions cannot be in a batch. Send it alone."
        return Unreadable(data, Refused("wire.batch", alone))
    return message


def messages(elements: Batch) -> list[Message]:
    """Raises `Refused` if any element was."""
    for element in elements:
        if isinstance(element, Unreadable):
            raise element.refused
    return [element for element in elements if not isinstance(element, Unreadable)]


class Responses:
    """The answer to a batch. It is one message, and so has the bound of one."""

    def __init__(self, limit: int) -> None:
        self._limit = self._room = limit
        self.each: list[bytes] = []

    def add(self, response: Response) -> None:
        data = jsonrpc.encode(response)
        if len(data) > self._room:
            refused = Refused(
                "wire.too_large",
                f"it may have run, but the responses to its batch are over {self._limit} bytes. "
                "Send fewer requests at a time.",
            )
            data = jsonrpc.encode(Response(response.id, error=RpcError.refusing(refused).error))
        self._room -= len(data)
        self.each.append(data)

    def encode(self) -> bytes:
        return b"[%b]" % b",".join(self.each)
