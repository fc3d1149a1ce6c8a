"""Bounds on connections, which anybody can open before showing a token."""

import asyncio
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from mantlet.relay.fronts.http_log import log

HEADER_SECONDS = 10.0


class Connections:
    """When all are taken, a newcomer replaces the one that has gone longest without an
    authenticated request. So holding connections open locks nobody out."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._spare: dict[Connection, None] = {}  # oldest first
        self._in_use: set[Connection] = set()

    def add(self, connection: "Connection") -> None:
        self._spare[connection] = None
        if len(self._spare) + len(self._in_use) > self._limit:
            log.warning("closed a connection, because %d are open", self._limit)
            oldest = next(iter(self._spare))
            self.remove(oldest)
            oldest.transport.abort()

    def remove(self, connection: "Connection") -> None:
        self._spare.pop(connection, None)
        self._in_use.discard(connection)

    def hold(self, connection: "Connection") -> None:
        if connection in self._spare:
            del self._spare[connection]
            self._in_use.add(connection)

    def release(self, connection: "Connection") -> None:
        if connection in self._in_use:
            self._in_use.remove(connection)
            self._spare[connection] = None


class Connection(H11Protocol):
    """uvicorn times only the silence after a response, and a single byte stops that clock."""

    def __init__(self, pool: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.logger = log  # it warns of every malformed request
        self.app_state = {"connection": self}
        self._pool = pool
        self._slow: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_clock()
        self._pool.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        self._pool.remove(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        # Between requests, these bytes are a part of a header or of a body that was refused unread.
        if self.cycle is None or self.cycle.response_complete:
            self._start_clock()
        else:
            self._stop_clock()

    def _start_clock(self) -> None:
        if self._slow is None:
            self._slow = self.loop.call_later(HEADER_SECONDS, self.transport.abort)

    def _stop_clock(self) -> None:
        if self._slow is not None:
            self._slow.cancel()
            self._slow = None
