"""Connections, which anybody can open before showing a token, and the bounds on them."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any, cast

from mantlet.model import Refused
from mantlet.relay.fronts.http_log import log
from mantlet.relay.fronts.http_request import Http
from mantlet.system.background import Background
from mantlet.wire import http, jsonrpc
from mantlet.wire.jsonrpc import Response, RpcError

HEADER_SECONDS = 10.0
IDLE_SECONDS = 75  # longer than clients and load balancers keep an idle connection
QUIET_SECONDS = 15
_SWEEP_SECONDS = 0.5

Handler = Callable[[Http, "Connection"], Coroutine[Any, Any, None]]


class Connections:
    """When all are taken, a newcomer replaces the one that has gone longest without an
    authenticated request. So holding connections open locks nobody out."""

    def __init__(self, limit: int, handle: Handler) -> None:
        self._limit = limit
        self._handle = handle
        self._spare: dict[Connection, None] = {}  # oldest first
        self._in_use: dict[Connection, int] = {}  # a handler may outlast its response
        self._handlers = Background()

    def accept(self) -> "Connection":
        return Connection(self)

    def add(self, connection: "Connection") -> None:
        self._spare[connection] = None
        if len(self._spare) + len(self._in_use) > self._limit:
            log.warning("closed a connection, because %d are open", self._limit)
            oldest = next(iter(self._spare))
            self.remove(oldest)
            oldest.transport.abort()

    def remove(self, connection: "Connection") -> None:
        self._spare.pop(connection, None)
        self._in_use.pop(connection, None)

    def hold(self, connection: "Connection") -> None:
        if connection in self._spare:
            del self._spare[connection]
            self._in_use[connection] = 1
        elif connection in self._in_use:
            self._in_use[connection] += 1

    def release(self, connection: "Connection") -> None:
        if connection in self._in_use:
            self._in_use[connection] -= 1
            if not self._in_use[connection]:
                del self._in_use[connection]
                self._spare[connection] = None

    def serve(self, request: Http, connection: "Connection") -> None:
        self._handlers.spawn(self._handle(request, connection))

    async def watch(self) -> None:
        """One clock for all is cheaper than a timer for each request."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            for connection in self._all():
                connection.check_clock(now)

    async def wind_down(self, seconds: float) -> None:
        """Close each connection once it has its response, and wait for that."""
        deadline = time.monotonic() + seconds
        for connection in self._all():
            connection.close_when_answered()
        while self._all() and time.monotonic() < deadline:  # noqa: ASYNC110 - once, at the end
            await asyncio.sleep(0.01)

    async def hang_up(self) -> None:
        for connection in self._all():
            connection.transport.abort()
        self._handlers.cancel()
        await self._handlers.wait()

    def _all(self) -> list["Connection"]:
        return [*self._spare, *self._in_use]


class Connection(asyncio.Protocol):
    """Serves one request at a time. One that is sent ahead of its turn closes the connection."""

    transport: asyncio.Transport

    def __init__(self, pool: Connections) -> None:
        self.peer = "an unknown address"
        self.catching_up: asyncio.Event | None = None
        """While the client is behind with reading. It is set once it has caught up, or left."""
        self._pool = pool
        self._requests = http.Requests()
        self._current: Http | None = None
        self._is_deaf = False
        self._is_idle = False
        self._deadline = time.monotonic() + HEADER_SECONDS
        self._unsent = 0
        self._last_read = time.monotonic()
        self._holds: set[str] = set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)
        self.peer = (transport.get_extra_info("peername") or [self.peer])[0]
        self._pool.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._pool.remove(self)
        self.resume_writing()
        if current := self._current:
            self._current = None
            current.leave()

    def data_received(self, data: bytes) -> None:
        if self._is_idle:  # the clock starts once, so a trickle of bytes cannot put it off
            self._is_idle, self._deadline = False, time.monotonic() + HEADER_SECONDS
        for event in () if self._is_deaf else self._requests.feed(data):
            current = self._current
            if isinstance(event, http.Head) and current is None:
                self._current, self._deadline = Http(event, self), math.inf
                self._pool.serve(self._current, self)
            elif current is None or current.is_whole or isinstance(event, http.Malformed):
                self._stop_listening(event)
                return
            elif isinstance(event, bytes):
                current.add_body(event)
            else:
                current.end_body()
                if current.is_over:
                    self._rest()

    def responded(self, *, keep_alive: bool) -> None:
        self.hold_input("body", False)
        if not self._is_deaf and self._current is not None and self._current.is_whole:
            self._rest()
            if not keep_alive:
                self.transport.close()
        elif keep_alive:  # the rest of its body is read and dropped, for a while
            self._deadline = time.monotonic() + HEADER_SECONDS
        else:
            self._linger()

    def close_when_answered(self) -> None:
        if self._current is None or self._current.is_over:
            self.transport.close()
        else:
            self._current.close_afterwards()

    def check_clock(self, now: float) -> None:
        unsent, before = self.transport.get_write_buffer_size(), self._unsent
        self._unsent, current = unsent, self._current
        if not 0 < before <= unsent:
            self._last_read = now
            if before:  # it has only just read some of a large response
                self._deadline = max(self._deadline, now + IDLE_SECONDS)
        if now >= (self._last_read + IDLE_SECONDS if unsent else self._deadline):
            self.transport.abort()
        elif current and current.on_quiet and now - current.quiet_since >= QUIET_SECONDS:
            current.on_quiet()

    def pause_writing(self) -> None:
        """A client that does not read gets no more work done, so memory stays bounded."""
        self.catching_up = self.catching_up or asyncio.Event()
        self.hold_input("output", True)

    def resume_writing(self) -> None:
        if self.catching_up is not None:
            self.catching_up.set()
            self.catching_up = None
        self.hold_input("output", False)

    def hold_input(self, reason: str, held: bool) -> None:
        if held == (reason in self._holds) or self.transport.is_closing():
            return
        self._holds ^= {reason}
        if not self._holds:
            self.transport.resume_reading()
        elif held and len(self._holds) == 1:
            self.transport.pause_reading()

    def _rest(self) -> None:
        self._current, self._is_idle = None, True
        self._deadline = time.monotonic() + IDLE_SECONDS

    def _linger(self) -> None:
        """Close our half, and drop what still comes. To close a socket that has unread input
        resets it, and a client that is still sending would never see the response."""
        self._is_deaf, self._deadline = True, time.monotonic() + HEADER_SECONDS
        self.hold_input("body", False)
        if not self.transport.is_closing():
            with contextlib.suppress(OSError):
                self.transport.write_eof()

    def _stop_listening(self, event: http.Event) -> None:
        self._is_deaf, current = True, self._current
        if current is not None and current.is_over:
            self._linger()
            return
        if current is not None and current.is_whole:
            current.close_afterwards()
            return
        cause = event.cause if isinstance(event, http.Malformed) else "it is out of turn"
        log.info("refused a request from %s (wire.malformed): %s", self.peer, cause)
        if current is None or not current.is_streaming:
            self.transport.write(_bad_request(cause))
        if current is not None:
            current.leave()
        self._linger()


def _bad_request(cause: str) -> bytes:
    error = RpcError.refusing(Refused("wire.malformed", f"{cause}. Correct the request."))
    body = jsonrpc.encode(Response(None, error=error.error))
    fields = {"content-type": "application/json", "content-length": str(len(body))}
    return http.response_head(400, {**fields, "connection": "close"}) + body
