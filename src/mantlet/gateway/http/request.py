"""One HTTP request and its response, over ASGI."""

import asyncio
import math
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mantlet.gateway.http.errors import ClientLeft, HttpError, TooLarge
from mantlet.model import Caller, Refused
from mantlet.protocol import jsonrpc
from mantlet.protocol.jsonrpc import EDGE_BYTES, Id, Response

if TYPE_CHECKING:
    from mantlet.gateway.http.connections import HttpConnection

Event = dict[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]

STREAM = "text/event-stream"
BODY_SECONDS = 60
_SINGLE = ("mcp-", "host", "origin", "authorization", "dpop", "content-type")
_UNWANTED = re.compile(r";\s*q=0(\.0*)?\s*(;|$)")


class HttpRequest:
    """Any task may add to the response without waiting. The app must `flush` before it returns."""

    def __init__(self, scope: Event, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self._query: bytes = scope["state"].get("query", b"")
        self.headers, self._repeated = _read_headers(scope)
        self.connection: HttpConnection = scope["state"]["connection"]
        self.connection.request = self
        self.response_headers = {"cache-control": "no-store"}
        self.request_id: Id | None = None
        """The JSON-RPC id, once known, for an error to carry."""
        self.source = self.connection.peer
        """The client's address, as far as trusted proxies tell it."""
        self.sender: Caller | None = None
        """Who sent it, once that is settled."""
        self.is_streaming = False
        self.is_over = self.connection.cycle.disconnected
        """The response is complete, or the client has gone."""
        self.on_left: Callable[[], object] | None = None
        self.on_quiet: Callable[[], object] | None = None
        self.quiet_since = time.monotonic()
        self._is_old = scope["http_version"] == "1.0"
        self._waits_to_be_asked = self.headers.get("expect", "").lower() == "100-continue"
        self._receive, self._send = receive, send
        self._unsent: deque[Event] = deque()
        self._flushing: asyncio.Task[None] | None = None

    def leave(self) -> None:
        on_left, self.is_over = self.on_left, True
        self.on_left = self.on_quiet = None
        if on_left is not None:
            on_left()

    # The request.

    def check_headers(self) -> None:
        if "host" not in self.headers and not self._is_old:
            raise HttpError.refusing(400, Refused("wire.host", "it has no Host. Send one."))
        for name in self._repeated:
            if name.startswith(_SINGLE):
                refused = Refused("wire.header_mismatch", f"{name} appears twice. Send it once.")
                raise HttpError.refusing(400, refused, jsonrpc.HEADER_MISMATCH)

    @property
    def query(self) -> str:
        return self._query.decode("latin-1")

    @cached_property
    def takes_stream(self) -> bool:
        """The most specific range in `Accept` decides."""
        accept = self.headers.get("accept", "*/*").lower()
        ranges = {part.partition(";")[0].strip(): part for part in accept.split(",")}
        found = ranges.get(STREAM) or ranges.get("text/*") or ranges.get("*/*")
        return found is not None and not _UNWANTED.search(found)

    async def read_body(self, limit: int, *, to_the_end: bool) -> bytes:
        """A body that is somewhat too large is read to its end, or its sender may see a reset."""
        patience = math.inf if to_the_end else limit if self._waits_to_be_asked else 2 * limit
        if int(self.headers.get("content-length", "").lstrip("0") or 0) > patience:
            raise TooLarge(limit)
        body, size, more, self._waits_to_be_asked = bytearray(), 0, True, False
        cycle = self.connection.cycle
        if not (cycle.more_body or self.is_over) and len(cycle.body) <= limit:  # as for most
            body, cycle.body = cycle.body, body
            return bytes(body)
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while more and size <= patience:
                    event = await self._receive()
                    if event["type"] != "http.request":
                        raise ClientLeft
                    body += event["body"]
                    size, more = size + len(event["body"]), event["more_body"]
                    if size > limit:
                        del body[EDGE_BYTES:-EDGE_BYTES]
        except TimeoutError:
            refused = Refused("wire.slow", f"its body took over {BODY_SECONDS} s. Send it again.")
            raise HttpError.refusing(408, refused, headers={"connection": "close"}) from None
        if size > limit:
            raise TooLarge(limit, bytes(body))
        return bytes(body)

    # The response. Once it is over, these do nothing.

    def respond(self, status: int, body: bytes = b"", kind: str = "application/json") -> None:
        if body:
            self.response_headers["content-type"] = kind
        if status != 204:
            self.response_headers["content-length"] = str(len(body))
        self._start(status)
        self._add(body, more=False)

    def fail(self, failure: HttpError) -> None:
        if self.is_streaming:
            self.end_stream()
            return
        self.response_headers.update(failure.headers)
        response = Response(self.request_id, error=failure.error.error)
        self.respond(failure.status, jsonrpc.encode(response))

    def stream(self, data: bytes, *, more: bool = True) -> None:
        """Send a piece of an event stream, after its head if this is the first."""
        if not (self._unsent or self.is_over):
            self._flushing = asyncio.create_task(self.flush())
        if not self.is_streaming:
            self.is_streaming = True
            self.response_headers |= {"content-type": STREAM, "x-accel-buffering": "no"}
            self._start(200)
        self._add(data, more=more)
        self.quiet_since = time.monotonic()

    def end_stream(self, data: bytes = b"") -> None:
        self.stream(data, more=False)

    async def flush(self) -> None:
        while self._unsent:
            event = self._unsent.popleft()
            if self._is_old and self.is_streaming:  # uvicorn would send chunks, which 1.0 lacks
                cycle = self.connection.cycle
                cycle.chunked_encoding = False
                cycle.expected_content_length = len(event.get("body", b""))
            self.connection.holds_head = "status" in event and self.method != "HEAD"
            await self._send(event)

    def _start(self, status: int) -> None:
        if self._waits_to_be_asked:  # it may now send either its body or a new request
            self.response_headers["connection"] = "close"
        fields = self.response_headers
        if "\n" in (values := "".join(fields.values())) or "\r" in values:
            raise ValueError("a header holds a line break")  # uvicorn would say so too late for 500
        if not self.is_over:
            lines = [(name.encode(), value.encode("latin-1")) for name, value in fields.items()]
            self._unsent.append({"type": "http.response.start", "status": status, "headers": lines})

    def _add(self, body: bytes, *, more: bool) -> None:
        if not self.is_over:
            self._unsent.append({"type": "http.response.body", "body": body, "more_body": more})
        if not more:
            self.is_over, self.on_left, self.on_quiet = True, None, None


def _read_headers(scope: Event) -> tuple[dict[str, str], dict[str, list[str]]]:
    """By name, with the values of a repeated one joined by commas; and the repeated ones."""
    fields: dict[str, str] = {}
    repeated: dict[str, list[str]] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        if name in fields:
            repeated.setdefault(name, [fields[name]]).append(value)
        fields[name] = value
    for name, values in repeated.items():
        fields[name] = ", ".join(values)
    if "host" in scope["state"]:  # the target was a whole URL
        fields["host"] = scope["state"]["host"]
    return fields, repeated
