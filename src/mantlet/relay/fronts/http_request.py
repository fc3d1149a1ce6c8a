"""One HTTP request, and its response."""

import asyncio
import math
import re
import time
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

from mantlet.model import Refused
from mantlet.relay.fronts.http_errors import ClientLeft, HttpError, TooLarge
from mantlet.wire import http, jsonrpc
from mantlet.wire.jsonrpc import EDGE_BYTES, Id, Response

STREAM = "text/event-stream"
BODY_SECONDS = 60
_UNASKED_BYTES = 65536
"""Until a request is admitted, reading stops once this much of its body is in."""
_SINGLE = ("mcp-", "host", "origin", "authorization", "dpop", "content-type")
_UNWANTED = re.compile(r";\s*q=0(\.0*)?\s*(;|$)")


class Wire(Protocol):
    """A request's connection."""

    transport: asyncio.Transport
    peer: str

    def hold_input(self, reason: str, held: bool) -> None: ...

    def responded(self, *, keep_alive: bool) -> None: ...


class Http:
    def __init__(self, head: http.Head, wire: Wire) -> None:
        self.method, self.path, self.headers = head.method, head.path, head.fields
        self.wire = wire
        self.response_headers = {"cache-control": "no-store"}
        self.request_id: Id | None = None
        """The JSON-RPC id, once known, for an error to carry."""
        self.is_whole = False
        self.is_streaming = False
        self.is_over = False
        """The response has gone, or the client has."""
        self.on_left: Callable[[], object] | None = None
        self.on_quiet: Callable[[], object] | None = None
        self.quiet_since = time.monotonic()
        self._head = head
        self._body = bytearray()
        self._size = 0
        self._limit: int | None = None
        self._waiter: asyncio.Future[None] | None = None

    # The connection calls these.

    def add_body(self, piece: bytes) -> None:
        if self.is_over:
            return
        self._size += len(piece)
        self._body += piece
        if self._limit is None:
            if self._size > _UNASKED_BYTES:
                self.wire.hold_input("body", True)
        elif self._size > self._limit:
            del self._body[EDGE_BYTES:-EDGE_BYTES]
            self._wake()

    def end_body(self) -> None:
        self.is_whole = True
        if self._size > _UNASKED_BYTES:  # or we would not notice that the client has left
            self.wire.hold_input("body", False)
        self._wake()

    def leave(self) -> None:
        if not self.is_over:
            self.is_over = True
            self._wake()
            if self.on_left is not None:
                self.on_left()
        self.on_left = self.on_quiet = None

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    # The request.

    def check_headers(self) -> None:
        if "host" not in self.headers and not self._head.is_old:
            raise HttpError.refusing(400, Refused("wire.host", "it has no Host. Send one."))
        for name in self._head.repeated:
            if name.startswith(_SINGLE):
                refused = Refused("wire.header_mismatch", f"{name} appears twice. Send it once.")
                raise HttpError.refusing(400, refused, jsonrpc.HEADER_MISMATCH)

    @cached_property
    def takes_stream(self) -> bool:
        """The most specific range in `Accept` decides."""
        accept = self.headers.get("accept", "*/*").lower()
        ranges = {it.partition(";")[0].strip(): it for it in accept.split(",")}
        found = ranges.get(STREAM) or ranges.get("text/*") or ranges.get("*/*")
        return found is not None and not _UNWANTED.search(found)

    async def read_body(self, limit: int, *, to_the_end: bool) -> bytes:
        if not self.is_whole:
            await self._wait_for_body(limit, math.inf if to_the_end else 2 * limit)
        body, self._body = bytes(self._body), bytearray()
        if self._size > limit:
            raise TooLarge(limit, body[:EDGE_BYTES] + body[EDGE_BYTES:][-EDGE_BYTES:])
        return body

    async def _wait_for_body(self, limit: int, patience: float) -> None:
        """A body that is somewhat too large is read to its end, or its sender may see a reset."""
        if int(self.headers.get("content-length", "").lstrip("0") or 0) > patience:
            raise TooLarge(limit)
        self._limit = limit
        self.wire.hold_input("body", False)
        if self.headers.get("expect", "").lower() == "100-continue" and not self._head.is_old:
            self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while not self.is_whole and self._size <= patience:
                    if self.is_over:
                        raise ClientLeft
                    self._waiter = asyncio.get_running_loop().create_future()
                    await self._waiter
        except TimeoutError:
            refused = Refused("wire.slow", f"its body took over {BODY_SECONDS} s. Send it again.")
            raise HttpError.refusing(408, refused, headers={"connection": "close"}) from None

    # The response. Once it is over, these do nothing.

    def respond(self, status: int, body: bytes = b"", kind: str = "application/json") -> None:
        if body:
            self.response_headers["content-type"] = kind
        if status != 204:
            self.response_headers["content-length"] = str(len(body))
        self._end(self._response_head(status) + (b"" if self.method == "HEAD" else body))

    def fail(self, failure: HttpError) -> None:
        if self.is_streaming:
            self.end_stream()
            return
        self.response_headers.update(failure.headers)
        response = Response(self.request_id, error=failure.error.error)
        self.respond(failure.status, jsonrpc.encode(response))

    def stream(self, data: bytes) -> None:
        """Send a piece of an event stream, after its head if this is the first."""
        head, is_old = b"", self._head.is_old
        if not self.is_streaming:
            self.is_streaming = True
            self.response_headers |= {"content-type": STREAM, "x-accel-buffering": "no"}
            self.response_headers |= {} if is_old else {"transfer-encoding": "chunked"}
            head = self._response_head(200)
        self._write(head + (http.chunk(data) if data and not is_old else data))
        self.quiet_since = time.monotonic()

    def end_stream(self, data: bytes = b"") -> None:
        self.stream(data)
        self._end(b"" if self._head.is_old else http.chunk(b""))

    def close_afterwards(self) -> None:
        self.response_headers["connection"] = "close"

    def _response_head(self, status: int) -> bytes:
        # A client that waits to be asked for its body may now send either that or a new request.
        is_unsure = "expect" in self.headers and not self.is_whole and self._limit is None
        if is_unsure or not self._head.keep_alive:
            self.close_afterwards()
        return http.response_head(status, self.response_headers)

    def _write(self, data: bytes) -> None:
        if data and not (self.is_over or self.wire.transport.is_closing()):
            self.wire.transport.write(data)

    def _end(self, data: bytes) -> None:
        if not self.is_over:
            self._write(data)
            self.is_over = True
            self.on_left = self.on_quiet = None
            self.wire.responded(keep_alive="connection" not in self.response_headers)
