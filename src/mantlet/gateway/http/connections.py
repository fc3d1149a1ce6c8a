"""Connections, which anybody can open before showing a token, and the bounds on them.

uvicorn reads the requests and writes the responses. `HttpConnection` adds what it leaves out.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from itertools import chain
from wsgiref.handlers import format_date_time

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from mantlet.gateway.http.log import log
from mantlet.gateway.http.request import HttpRequest
from mantlet.model import Refused
from mantlet.protocol import jsonrpc
from mantlet.protocol.jsonrpc import Response, RpcError

MAX_HEAD_BYTES = 128 * 1024
HEADER_SECONDS = 10.0
IDLE_SECONDS = 75  # longer than clients and load balancers keep an idle connection
QUIET_SECONDS = 15
_HALF_CLOSED_QUIET_SECONDS = 0.25
_SWEEP_SECONDS = 0.5
_TOO_LARGE = f"its headers are larger than {MAX_HEAD_BYTES} bytes"


class HttpConnections:
    """When all are taken, a newcomer replaces the one that has gone longest without an
    authenticated request. So holding connections open locks nobody out."""

    def __init__(self, limit: int, app: Callable[..., Awaitable[None]]) -> None:
        self.config = uvicorn.Config(
            app,
            interface="asgi3",
            http="httptools",
            ws="none",
            workers=1,
            proxy_headers=False,
            log_config=None,
            log_level="error",
            access_log=False,
        )
        self.state = ServerState()
        self.on_malformed: Callable[[str, Refused], None] = lambda *_: None
        """Is told the address and the refusal of what was not HTTP, and so never reached `app`."""
        self._limit = limit
        self._spare: dict[HttpConnection, None] = {}  # oldest first
        self._in_use: dict[HttpConnection, int] = {}  # a handler may outlast its response

    def accept(self) -> "HttpConnection":
        return HttpConnection(self)

    def add(self, connection: "HttpConnection") -> None:
        self._spare[connection] = None
        if len(self._spare) + len(self._in_use) > self._limit:
            log.warning("closed a connection, because %d are open", self._limit)
            oldest = next(iter(self._spare))
            self.remove(oldest)
            oldest.abort()

    def remove(self, connection: "HttpConnection") -> None:
        self._spare.pop(connection, None)
        self._in_use.pop(connection, None)

    def hold(self, connection: "HttpConnection") -> None:
        if connection in self._spare or connection in self._in_use:
            self._spare.pop(connection, None)
            self._in_use[connection] = self._in_use.get(connection, 0) + 1

    def release(self, connection: "HttpConnection") -> None:
        if connection in self._in_use:
            self._in_use[connection] -= 1
            if not self._in_use[connection]:
                del self._in_use[connection]
                self._spare[connection] = None

    async def watch(self) -> None:
        """One clock for all is cheaper than a timer for each request."""
        while True:
            self.state.default_headers[:] = [(b"date", format_date_time(time.time()).encode())]
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            for connection in self._all():
                connection.check_clock(now)

    async def wind_down(self, seconds: float) -> None:
        """Close each connection once it has its response, and wait for that."""
        deadline = time.monotonic() + seconds
        for connection in self._all():
            connection.shutdown()
        while self._all() and time.monotonic() < deadline:  # noqa: ASYNC110 - once, at the end
            await asyncio.sleep(0.01)

    async def hang_up(self) -> None:
        for connection in self._all():
            connection.abort()
        for task in self.state.tasks:
            task.cancel()
        await asyncio.gather(*self.state.tasks, return_exceptions=True)

    def _all(self) -> list["HttpConnection"]:
        return [*self._spare, *self._in_use]


class HttpConnection(HttpToolsProtocol):
    """Serves one request at a time. One that is sent ahead of its turn closes the connection.

    The app finds it in its scope, as `state["connection"]`.
    """

    def __init__(self, pool: HttpConnections) -> None:
        super().__init__(pool.config, pool.state, {"connection": self})
        self.parser = httptools.HttpRequestParser(self)  # without uvicorn's leniency
        self.peer = "an unknown address"
        self.request: HttpRequest | None = None
        self.is_half_closed = False
        self.catching_up: asyncio.Event | None = None
        """While the client is behind with reading. It is set once it has caught up, or left."""
        self.holds_head = False
        """Whether the next write is a head, to be sent in one packet with the write after it."""
        self._head = b""
        self._pool = pool
        self._is_deaf = self._is_idle = self._is_in_body = False
        self._last_read = time.monotonic()
        self._cut_off = self._last_read + HEADER_SECONDS
        self._unsent = self._head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.peer = self.client[0] if self.client else self.peer
        self._pool.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._pool.remove(self)
        self.resume_writing()
        self._give_up()

    def eof_received(self) -> bool:  # type: ignore[override]
        """True keeps our half open. Only writing shows whether the client has in fact left."""
        self.is_half_closed = True
        is_endless = self._owes_response() and self.cycle.scope["method"] == "GET"
        if self._is_in_body or (is_endless and self.cycle.response_started):
            return False
        return self._owes_response()

    def check_clock(self, now: float) -> None:
        unsent, before = self.transport.get_write_buffer_size(), self._unsent
        self._unsent, request = unsent, self.request
        if not 0 < before <= unsent:
            self._last_read = now
            if before:  # it has only just read some of a large response
                self._cut_off = max(self._cut_off, now + IDLE_SECONDS)
        quiet = _HALF_CLOSED_QUIET_SECONDS if self.is_half_closed else QUIET_SECONDS
        if now >= (self._last_read + IDLE_SECONDS if unsent else self._cut_off):
            self.abort()
        elif request and request.on_quiet and now - request.quiet_since >= quiet:
            request.on_quiet()

    def abort(self) -> None:
        self._give_up()
        self.transport.abort()

    # Reading. The parser calls each `on_` method, and stops if one raises.

    def data_received(self, data: bytes) -> None:
        if self._is_idle:  # the clock starts once, so a trickle of bytes cannot put it off
            self._is_idle, self._cut_off = False, time.monotonic() + HEADER_SECONDS
        self._head_bytes += len(data)  # trailers and chunk extensions count too
        while data and not self._is_deaf:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as offer:
                # llhttp skips the body of an offer to upgrade, so a new parser reads that.
                names = b"content-length", b"transfer-encoding"
                lines = [b"%b: %b\r\n" % line for line in self.scope["headers"] if line[0] in names]
                data = b"POST / HTTP/1.1\r\n%b\r\n%b" % (b"".join(lines), data[offer.args[0] :])
                self.parser = httptools.HttpRequestParser(self)
            except httptools.HttpParserError as error:
                is_ours = isinstance(error.__context__, Refused)
                self._stop_reading(
                    str(error.__context__) if is_ours else "it is not valid HTTP/1.1"
                )
        if self._head_bytes > MAX_HEAD_BYTES and not self._is_deaf:
            self._stop_reading(_TOO_LARGE)

    def on_message_begin(self) -> None:
        if self._is_in_body:  # the head that stands in for an offer to upgrade
            return
        if self._owes_response() or (self.catching_up and self.transport.get_write_buffer_size()):
            raise Refused("wire.malformed", "it is out of turn")
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self._is_in_body:
            return
        self._check_head()
        self.url, _, self.scope["state"]["query"] = self.url.partition(b"?")
        if not self.url.startswith(b"/") and b"://" in self.url:  # as it is sent to a proxy
            host, _, path = self.url.partition(b"://")[2].partition(b"/")
            self.url, self.scope["state"]["host"] = b"/" + path, host.decode("latin-1")
        super().on_headers_complete()
        self.cycle.transport = self  # type: ignore[assignment]
        self.headers = []  # or uvicorn would add trailers to the request's headers
        self._is_in_body, self._is_idle, self._head_bytes, self._cut_off = True, False, 0, math.inf

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            self._is_in_body, self._head_bytes = False, 0
            self.flow.resume_reading()  # or we would not notice that the client has left
            if self.cycle.response_complete:
                self.on_response_complete()

    def _check_head(self) -> None:
        version, headers = self.parser.get_http_version(), self.headers
        codings = [value.lower() for name, value in headers if name == b"transfer-encoding"]
        if sum(map(len, chain([self.url], *headers))) + 4 * len(headers) > MAX_HEAD_BYTES:
            raise Refused("wire.malformed", _TOO_LARGE)
        if version not in ("1.0", "1.1") or self.parser.get_method() == b"CONNECT":
            raise Refused("wire.malformed", "it is not a request that an HTTP/1.1 server takes")
        if codings and (version, codings) != ("1.1", [b"chunked"]):
            raise Refused("wire.malformed", "its Transfer-Encoding is not HTTP/1.1's `chunked`")

    def _stop_reading(self, cause: str) -> None:
        self._is_deaf = True
        if self._owes_response() and not self._is_in_body:
            self.cycle.keep_alive = False
            return
        is_answered = self.cycle.response_started if self._is_in_body else self.catching_up
        if not is_answered:
            log.info("refused a request from %s (wire.malformed): %s", self.peer, cause)
            refused = Refused("wire.malformed", f"{cause}. Correct the request.")
            self._pool.on_malformed(self.peer, refused)
            body = jsonrpc.encode(Response(None, error=RpcError.refusing(refused).error))
            self.write(
                b"HTTP/1.1 400 Bad Request\r\ndate: %b\r\ncontent-type: application/json\r\n"
                b"content-length: %d\r\nconnection: close\r\n\r\n%b"
                % (format_date_time(time.time()).encode(), len(body), body)
            )
        self._give_up()
        self.close()

    def _owes_response(self) -> bool:
        return bool(self.cycle) and not self.cycle.response_complete

    def _give_up(self) -> None:
        if self._owes_response():
            self.cycle.disconnected = self.cycle.response_complete = True
            self.cycle.message_event.set()
        if request := self.request:
            self.request = None
            request.leave()

    # Writing. uvicorn's response has this object as its transport.

    def write(self, data: bytes) -> None:
        if self.holds_head:
            self.holds_head, self._head = False, data
        elif not self.transport.is_closing():
            self.transport.write(self._head + data)
            self._head = b""

    def is_closing(self) -> bool:
        return self.transport.is_closing()

    def close(self) -> None:
        """If the client may still be sending, close our half and drop what comes. To close a
        socket that has unread input resets it, and the client would never see the response."""
        if self.is_half_closed or self.is_closing() or not (self._is_deaf or self._is_in_body):
            self.transport.close()
            return
        self._is_deaf, self._cut_off = True, time.monotonic() + HEADER_SECONDS
        self.flow.resume_reading()
        with contextlib.suppress(OSError):
            self.transport.write_eof()

    def on_response_complete(self) -> None:
        self.request, self.scope["headers"], self.cycle.body = None, [], bytearray()
        if self.is_half_closed or self._is_deaf:
            self.close()
        elif not self.is_closing():  # what is left of its body is read and dropped, for a while
            self._is_idle = not self._is_in_body
            self._cut_off = time.monotonic() + (IDLE_SECONDS if self._is_idle else HEADER_SECONDS)
            self.flow.resume_reading()

    def pause_writing(self) -> None:
        """`send` never waits, so a client that does not read cannot hold up a cancelled call."""
        self.catching_up = self.catching_up or asyncio.Event()

    def resume_writing(self) -> None:
        if self.catching_up is not None:
            self.catching_up.set()
            self.catching_up = None
