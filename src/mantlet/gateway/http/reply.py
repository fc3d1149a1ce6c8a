"""Sends JSON-RPC messages as an HTTP response."""

from collections.abc import Callable

from mantlet.gateway.http.request import HttpRequest
from mantlet.protocol import framing, jsonrpc
from mantlet.protocol.jsonrpc import Message, Notification, Response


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
