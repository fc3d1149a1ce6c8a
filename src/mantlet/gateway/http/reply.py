"""Sends the answer to a JSON-RPC message, or to a batch of them, as an HTTP response."""

import asyncio
from collections.abc import Awaitable, Callable

from mantlet.gateway.http.errors import HttpError
from mantlet.gateway.http.request import HttpRequest
from mantlet.model import Refused
from mantlet.protocol import batch, framing, headers, jsonrpc
from mantlet.protocol.batch import Batch, Unreadable
from mantlet.protocol.jsonrpc import Message, Notification, Response, RpcError, RpcRequest


class Reply:
    """A response that comes first goes as plain JSON, and anything else opens a stream."""

    def __init__(self, http: HttpRequest, limit: int, status_of: Callable[[Response], int]) -> None:
        self._http = http
        self._limit = limit
        self._status_of = status_of
        http.on_quiet = self.keep_alive

    @property
    def can_carry_more(self) -> bool:
        """Whether a message that is no response would reach the client."""
        return not self._http.is_over and self._http.takes_stream

    def put(self, message: Message) -> None:
        http = self._http
        if not isinstance(message, Response):
            transport = http.connection.transport
            behind = self.can_carry_more and transport.get_write_buffer_size() > self._limit
            if self.can_carry_more and not (behind and isinstance(message, Notification)):
                http.stream(framing.event(jsonrpc.encode(message)))
        elif http.is_streaming:
            http.end_stream(framing.event(jsonrpc.encode(message)))
        else:
            http.respond(self._status_of(message), jsonrpc.encode(message))

    def keep_alive(self) -> None:
        if self.can_carry_more:
            self._http.stream(framing.KEEP_ALIVE)

    def close(self) -> None:
        if not self._http.is_over:
            self._http.end_stream()


class _Gathering(Reply):
    """Keeps responses back, and lets everything else through."""

    def __init__(self, http: HttpRequest, limit: int) -> None:
        super().__init__(http, limit, lambda _: 200)
        self.responses = batch.Responses(limit)

    def put(self, message: Message) -> None:
        if isinstance(message, Response):
            self.responses.add(message)
        else:
            super().put(message)

    def close(self) -> None:
        """One request was cancelled. The others go on."""


async def answer_batch(
    http: HttpRequest,
    elements: Batch,
    limit: int,
    on_message: Callable[[Message, Reply], Awaitable[None]],
    on_unreadable: Callable[[Refused], None],
) -> None:
    """Send one response. Each element takes the way of a message that came alone."""
    requests = [element for element in elements if isinstance(element, RpcRequest)]
    for request in requests:  # before any of them runs
        headers.check_standard(http.headers, request, required=False)
    reply = _Gathering(http, limit)

    async def take(element: Message | Unreadable) -> None:
        if isinstance(element, Unreadable):
            on_unreadable(element.refused)
            error = RpcError.refusing(element.refused).error
            is_answer = jsonrpc.looks_like_response(element.data)
            element = Response(jsonrpc.salvage_id(element.data), error=error)
            if not is_answer:
                reply.put(element)
                return
        try:
            await on_message(element, reply)
        except (HttpError, RpcError) as failure:
            if isinstance(element, RpcRequest):
                cause = failure.error if isinstance(failure, HttpError) else failure
                reply.put(Response(element.id, error=cause.error))
            elif not requests:  # after a 503 the whole batch is sent again, so none may have run
                raise

    # A task each, so that one can be cancelled alone.
    for outcome in await asyncio.gather(*map(take, elements), return_exceptions=True):
        if isinstance(outcome, Exception):
            raise outcome
    responses = reply.responses
    if http.is_streaming or (requests and not responses.each):
        # The official client reads an array in a body, but not in an event.
        http.end_stream(b"".join(map(framing.event, responses.each)))
    elif responses.each:
        http.respond(200, responses.encode())
    else:
        http.respond(202)
