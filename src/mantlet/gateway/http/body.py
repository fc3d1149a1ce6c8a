"""The message in a POST."""

from collections.abc import Callable

from mantlet.gateway.http.errors import HttpError, TooLarge
from mantlet.gateway.http.request import Http
from mantlet.gateway.http.sessions import HttpSession
from mantlet.gateway.parsing import parsed
from mantlet.model import Refused
from mantlet.protocol import batch, jsonrpc
from mantlet.protocol.batch import Batch
from mantlet.protocol.jsonrpc import Message, Response, RpcError, RpcRequest


async def read_message(
    http: Http, found: HttpSession | None, limit: int, on_unreadable: Callable[[Refused], None]
) -> Message | Batch:
    kind = http.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/json":
        refused = Refused("wire.content_type", "its Content-Type must be application/json.")
        raise HttpError.refusing(415, refused)
    if http.headers.get("content-encoding", "").lower() not in ("", "identity"):
        refused = Refused("wire.content_type", "it has a Content-Encoding. Send it uncompressed.")
        raise HttpError.refusing(415, refused, headers={"accept-encoding": "identity"})
    try:
        # A running call may be waiting for this very message, whose id may come last.
        body = await http.read_body(limit, to_the_end=bool(found and found.running))
    except TooLarge as failure:
        _leave_nobody_waiting(http, found, failure.edges, failure.error)
        raise
    try:
        batches = found is not None and found.session.revision == batch.REVISION
        message = await parsed(body, limit, batches=batches)
    except Refused as refused:
        on_unreadable(refused)
        _leave_nobody_waiting(http, found, body, RpcError.refusing(refused))
        raise
    if isinstance(message, RpcRequest):
        http.request_id = message.id
    return message


def _leave_nobody_waiting(
    http: Http, found: HttpSession | None, edges: bytes, error: RpcError
) -> None:
    """A message that we cannot read may be the answer to a question."""
    http.request_id = jsonrpc.salvage_id(edges)
    if found is not None and jsonrpc.looks_like_response(edges):
        found.session.answered(Response(http.request_id, error=error.error))
