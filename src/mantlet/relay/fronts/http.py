"""The HTTP server: its routes, and what every request must pass before it reaches one."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import cast

import uvicorn

from mantlet.config.settings import Settings
from mantlet.identity.bearer import Authenticator
from mantlet.model import Refused
from mantlet.relay.fronts.http_auth import authenticate
from mantlet.relay.fronts.http_connections import Connection, Connections
from mantlet.relay.fronts.http_mcp import McpEndpoint
from mantlet.relay.fronts.http_metrics import metrics
from mantlet.relay.fronts.http_reply import ClientLeft, Event, Http, HttpError, Receive, Transmit
from mantlet.relay.fronts.http_room import Room, claim_descriptors
from mantlet.relay.fronts.origin import OriginCheck, served_hosts
from mantlet.relay.gateway import Gateway
from mantlet.wire import headers, strict

_HEADER_BYTES = 128 * 1024
_FAREWELL_SECONDS = 0.5
_KEEP_ALIVE_SECONDS = 75  # longer than clients and load balancers keep an idle connection


class HttpFront:
    def __init__(
        self,
        gateway: Gateway,
        settings: Settings,
        auth: Authenticator | None,
        is_ready: Callable[[], Awaitable[bool]],
    ) -> None:
        self._room = Room(claim_descriptors(), many_subjects=auth is not None)
        self._connections = Connections(self._room.connections)
        self._endpoint = McpEndpoint(gateway, settings.limits.message_bytes, self._room)
        self._origins = OriginCheck(served_hosts(settings), settings.http.allowed_origins)
        self._auth = auth
        self._documents = (
            dict.fromkeys(auth.metadata_paths, strict.dumps(auth.metadata)) if auth else {}
        )
        self._is_ready = is_ready
        self._pipeline = gateway.pipeline
        self._drain_seconds = settings.http.drain_seconds

    async def serve(self, listener: socket.socket) -> None:
        """Serve until cancelled, and then give running requests `drain_seconds` to finish."""
        config = uvicorn.Config(
            self,
            interface="asgi3",
            # Under httptools, headers have no bound, trailers pass for headers, and a request that
            # offers HTTP/2 loses its body.
            http=cast("type[asyncio.Protocol]", partial(Connection, self._connections)),
            h11_max_incomplete_event_size=_HEADER_BYTES,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        server = _Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            await asyncio.shield(serving)
        finally:
            deadline = time.monotonic() + self._drain_seconds
            await self._endpoint.drain(self._drain_seconds)
            server.should_exit = True
            await asyncio.wait([serving], timeout=max(0, deadline - time.monotonic()))
            await self._endpoint.close()
            await asyncio.wait([serving], timeout=_FAREWELL_SECONDS)
            server.hang_up()  # on clients that neither finish a request nor read its answer
            await serving

    async def __call__(self, scope: Event, receive: Receive, transmit: Transmit) -> None:
        http = Http(scope, receive, transmit)
        try:
            await self._route(http, scope["state"]["connection"])
        except HttpError as failure:
            await http.fail(failure)
        except ClientLeft:
            pass

    async def _route(self, http: Http, connection: Connection) -> None:
        # Probes and scrapers come by the machine's own address, with no token.
        if http.path in ("/healthz", "/readyz"):
            trouble = await self._why_not_ready() if http.path == "/readyz" else None
            await http.respond(503 if trouble else 200, trouble or b"ok\n", "text/plain")
            return
        if http.path == "/metrics" and http.method == "GET":
            await metrics(http, self._pipeline)
            return
        http.read_headers()
        try:
            self._origins.check(http.headers)
        except Refused as refused:
            raise HttpError.refusing(403, refused) from None
        document = self._documents.get(http.path)
        if document is None and http.path not in ("/mcp", "/mcp/"):
            raise HttpError.refusing(404, Refused("wire.path", "the endpoint is /mcp."))
        if self._allow_page(http) and http.method == "OPTIONS":
            await http.respond(204)
        elif document is None:
            await self._admit(http, connection)
        elif http.method in ("GET", "HEAD"):
            await http.respond(200, document)
        else:
            unknown = Refused("wire.method", "the metadata is read with GET.")
            raise HttpError.refusing(405, unknown, headers={"allow": "GET, HEAD"})

    async def _why_not_ready(self) -> bytes | None:
        if self._endpoint.draining:
            return b"stopping\n"
        return None if await self._is_ready() else b"the state store is unavailable\n"

    async def _admit(self, http: Http, connection: Connection) -> None:
        """The only way to the endpoint."""
        identify = await authenticate(self._auth, http)
        subject = identify("").subject
        self._room.requests.take(subject)
        self._connections.hold(connection)
        try:
            await self._endpoint.handle(http, identify)
        finally:
            self._connections.release(connection)
            self._room.requests.give_back(subject)

    def _allow_page(self, http: Http) -> bool:
        """Let a browser hand our answer to a page that the operator has listed."""
        origin = http.headers.get("origin")
        if origin is None or not self._origins.is_listed(origin):
            return False
        http.response_headers |= {
            "access-control-allow-origin": origin,
            "access-control-allow-methods": "GET, POST, DELETE",
            "access-control-allow-headers": http.headers.get("access-control-request-headers", ""),
            "access-control-expose-headers": f"{headers.SESSION}, www-authenticate",
            "vary": "origin",
        }
        return True


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the command owns the signals

    def hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()
