"""One HTTP request and its response, over ASGI."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any

from mantlet.model import Refused
from mantlet.wire import framing, jsonrpc, strict
from mantlet.wire.jsonrpc import EDGE_BYTES, Id, Message, Notification, Response, RpcError

Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Transmit = Callable[[Event], Awaitable[None]]

STREAM = "text/event-stream"
_KEEP_ALIVE_SECONDS = 15
_BODY_SECONDS = 60
_QUEUED_NOTIFICATIONS = 10_000
_SINGLE = ("mcp-", "host", "origin", "authorization", "dpop", "content-type")


class HttpError(Exception):
    def __init__(self, status: int, error: RpcError, headers: Mapping[str, str] | None = None):
        self.status = status
        self.error = error
        self.headers = headers or {}

    @classmethod
    def refusing(
        cls,
        status: int,
        refused: Refused,
        code: int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> "HttpError":
        return cls(status, RpcError.refusing(refused, code), headers)


class TooLarge(HttpError):
    def __init__(self, limit: int, edges: bytes = b"") -> None:
        super().__init__(413, RpcError.refusing(strict.too_large(limit)))
        self.edges = edges
        """Both ends of what was read, where an id may be found."""


class ClientLeft(Exception):
    """There is nobody to answer."""


class Outbox:
    """Messages that wait for a response stream. Past a bound, notifications are dropped."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._waiting: deque[tuple[Message, bytes]] = deque()
        self._bytes = 0
        self._waiter: asyncio.Future[None] | None = None
        self.closed = False

    def put(self, message: Message) -> None:
        full = self._bytes > self._limit or len(self._waiting) >= _QUEUED_NOTIFICATIONS
        if not (self.closed or (full and isinstance(message, Notification))):
            data = jsonrpc.encode(message)
            self._waiting.append((message, data))
            self._bytes += len(data)
            self.wake()

    def close(self) -> None:
        self.closed = True
        self.wake()

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def take(self) -> tuple[Message, bytes] | None:
        if not self._waiting:
            return None
        item = self._waiting.popleft()
        self._bytes -= len(item[1])
        return item

    async def wait(self, timeout: float) -> None:
        if not (self._waiting or self.closed):
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = loop.call_later(timeout, self.wake)
            try:
                await self._waiter
            finally:
                timer.cancel()


class Http:
    def __init__(self, scope: Event, receive: Receive, transmit: Transmit) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.peer: str = (scope.get("client") or ["an unknown address"])[0]
        self.headers: dict[str, str] = {}
        self.response_headers: dict[str, str] = {}
        self.request_id: Id | None = None
        """The JSON-RPC id, once known, for an error to carry."""
        self._raw_headers: list[tuple[bytes, bytes]] = scope["headers"]
        self._receive = receive
        self._transmit = transmit
        self._streaming = False

    def read_headers(self) -> None:
        for raw_name, value in self._raw_headers:
            name = raw_name.decode("latin-1")
            if name in self.headers and name.startswith(_SINGLE):
                refused = Refused("wire.header_mismatch", f"{name} appears twice. Send it once.")
                raise HttpError.refusing(400, refused, jsonrpc.HEADER_MISMATCH)
            self.headers[name] = value.decode("latin-1").strip(" \t")

    @property
    def takes_stream(self) -> bool:
        accept = self.headers.get("accept", "*/*")
        return STREAM in accept or "*/*" in accept

    async def read_body(self, limit: int, *, to_the_end: bool) -> bytes:
        # A body that is somewhat too large is read to its end, or its sender may see only a reset.
        patience = math.inf if to_the_end else 2 * limit
        if int(self.headers.get("content-length", 0)) > patience:
            raise TooLarge(limit)
        body, size, more = bytearray(), 0, True
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while more and size <= patience:
                    event = await self._receive()
                    if event["type"] == "http.disconnect":
                        raise ClientLeft
                    size += len(event["body"])
                    more = event.get("more_body", False)
                    body += event["body"]
                    if size > limit:
                        del body[EDGE_BYTES:-EDGE_BYTES]
        except TimeoutError:
            refused = Refused("wire.slow", f"its body took over {_BODY_SECONDS} s. Send it again.")
            raise HttpError.refusing(408, refused) from None
        if size > limit:
            raise TooLarge(limit, bytes(body))
        return bytes(body)

    async def respond(self, status: int, body: bytes = b"", kind: str = "application/json") -> None:
        headers = {"content-type": kind} if body else {}
        if status != 204:
            headers["content-length"] = str(len(body))
        await self._start(status, headers)
        await self._transmit({"type": "http.response.body", "body": body})

    async def fail(self, failure: HttpError) -> None:
        self.response_headers.update(failure.headers)
        response = Response(self.request_id, error=failure.error.error)
        await self.respond(failure.status, jsonrpc.encode(response))

    async def deliver(
        self, outbox: Outbox, status_of: Callable[[Response], int], *, stream: bool = False
    ) -> None:
        """Send what arrives until a response has gone or the outbox closes.

        A response that comes first goes as plain JSON, and anything else opens a stream.
        """
        left = asyncio.create_task(self._hung_up())
        left.add_done_callback(lambda done: None if done.cancelled() else outbox.wake())
        try:
            if stream:
                await self._send_event(framing.KEEP_ALIVE)
            while not left.done():
                await outbox.wait(_KEEP_ALIVE_SECONDS)
                item = None if left.done() else outbox.take()
                if item is None and outbox.closed:
                    await self._send_event(b"", last=True)
                    return
                if item is None:
                    await self._send_event(framing.KEEP_ALIVE)
                elif not isinstance(response := item[0], Response):
                    await self._send_event(framing.event(item[1]))
                elif self._streaming:
                    await self._send_event(framing.event(item[1]), last=True)
                    return
                else:
                    await self.respond(status_of(response), item[1])
                    return
            raise ClientLeft
        finally:
            left.cancel()

    async def _hung_up(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass  # a GET's body, which nobody has read

    async def _send_event(self, data: bytes, *, last: bool = False) -> None:
        if not (self.takes_stream or last):
            return
        if not self._streaming:
            self._streaming = True
            await self._start(200, {"content-type": STREAM, "x-accel-buffering": "no"})
        await self._transmit({"type": "http.response.body", "body": data, "more_body": not last})

    async def _start(self, status: int, headers: dict[str, str]) -> None:
        fields = {"cache-control": "no-store", **self.response_headers, **headers}
        encoded = [(name.encode(), value.encode("latin-1")) for name, value in fields.items()]
        await self._transmit({"type": "http.response.start", "status": status, "headers": encoded})
