"""The HTTP server: its routes, and what every request must pass before it reaches one."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from weakref import WeakSet

from mantlet.config.settings import Settings
from mantlet.gateway.gateway import Gateway
from mantlet.gateway.http.auth import Identify, authenticate
from mantlet.gateway.http.capacity import HttpCapacity, claim_descriptors
from mantlet.gateway.http.connections import HttpConnections
from mantlet.gateway.http.endpoint import McpEndpoint
from mantlet.gateway.http.errors import ClientLeft, HttpError
from mantlet.gateway.http.log import log
from mantlet.gateway.http.metrics import answer_metrics
from mantlet.gateway.http.origin import OriginCheck, served_hosts
from mantlet.gateway.http.refusals import RefusalLog
from mantlet.gateway.http.request import Event, HttpRequest, Receive, Send
from mantlet.gateway.http.source import SourceFinder
from mantlet.identity.bearer import Authenticator
from mantlet.model import Caller, Json, Refused
from mantlet.protocol import headers, jsonrpc, strict
from mantlet.protocol.jsonrpc import RpcError

_BACKLOG = 2048
_FAREWELL_SECONDS = 0.5
_ORDINARY = ("wire.path", "wire.method", "wire.stopping")
"""Sound clients meet these as they find their way, so they are neither audited nor counted."""


class HttpServer:
    """What `mantlet serve` runs."""

    def __init__(
        self,
        gateway: Gateway,
        settings: Settings,
        auth: Authenticator | None,
        is_ready: Callable[[], Awaitable[bool]],
        pages: Callable[[HttpRequest], Awaitable[None]] | None = None,
    ) -> None:
        self._capacity = HttpCapacity(claim_descriptors(), many_subjects=auth is not None)
        self._connections = HttpConnections(self._capacity.connections, self._app)
        self._endpoint = McpEndpoint(
            gateway, settings.limits.message_bytes, self._capacity, self._audit_unreadable
        )
        self._origins = OriginCheck(served_hosts(settings), settings.http.allowed_origins)
        self._auth = auth
        self._documents = (
            dict.fromkeys(auth.metadata_paths, strict.dumps(auth.metadata)) if auth else {}
        )
        self._is_ready, self._pages = is_ready, pages
        self._gateway = gateway
        self._sources = SourceFinder(settings.http)
        self._refusals = RefusalLog(lambda event, fields: gateway.engine.note(event, fields))
        self._unreadable: WeakSet[Refused] = WeakSet()
        """These have been recorded or counted already."""
        self._connections.on_malformed = lambda peer, refused: self._audit(refused, peer, {})
        self._metrics_token = settings.http.metrics_token
        self._drain_seconds = settings.http.drain_seconds

    async def serve(self, listener: socket.socket) -> None:
        """Serve until cancelled, and then give running requests `drain_seconds` to finish."""
        connections = self._connections
        loop = asyncio.get_running_loop()
        server = await loop.create_server(connections.accept, sock=listener, backlog=_BACKLOG)
        watching = asyncio.create_task(connections.watch())
        try:
            await asyncio.shield(watching)
        finally:
            deadline = time.monotonic() + self._drain_seconds
            await self._endpoint.drain(self._drain_seconds)
            server.close()
            await connections.wind_down(deadline - time.monotonic())
            await self._endpoint.close()
            await connections.wind_down(_FAREWELL_SECONDS)
            await connections.hang_up()  # on those who neither finish a request nor read an answer
            watching.cancel()
            await self._refusals.close()

    async def _app(self, scope: Event, receive: Receive, send: Send) -> None:
        """The ASGI app."""
        http = HttpRequest(scope, receive, send)
        try:
            try:
                http.source = self._sources.find(http.source, http.headers)
                await self._route(http)
            except HttpError as failure:
                self._turn_away(http, failure)
        except (ClientLeft, asyncio.CancelledError):  # uvicorn would log either as a fault
            pass
        except Exception:
            log.exception("an HTTP request failed")
            failed = RpcError.of(jsonrpc.INTERNAL_ERROR, "Mantlet failed; its log says why.")
            http.response_headers = {"connection": "close"}
            http.fail(HttpError(500, failed))
        await http.flush()
        if not http.is_over:  # nobody will answer it now, and no clock is running
            http.connection.abort()

    def _turn_away(self, http: HttpRequest, failure: HttpError) -> None:
        refused = failure.refused or Refused("wire.undeliverable", str(failure.error))
        fields: Json = {"status": failure.status}
        if (sender := http.sender) is not None:
            fields["caller"] = {"subject": sender.subject}
            error = failure.error.error
            error["message"] = self._gateway.engine.contact.text(sender, error["message"])
        elif refused.rule.startswith("auth.") and self._auth is not None:
            failure.error.error["message"] += self._gateway.engine.contact.postscript
        if refused.rule not in _ORDINARY and refused not in self._unreadable:
            self._audit(refused, http.source, fields)
        http.fail(failure)

    def _audit(self, refused: Refused, source: str, fields: Json) -> None:
        self._gateway.engine.telemetry.meter.count_refused_request(refused.rule)
        cause = {"message": refused.message, "detail": refused.detail}
        self._refusals.add(refused.rule, source, fields | cause)

    def _audit_unreadable(self, caller: Caller, source: str, refused: Refused) -> None:
        self._unreadable.add(refused)
        if self._refusals.admits(refused.rule, source):
            self._gateway.unreadable(caller, refused)
        else:
            self._gateway.engine.telemetry.meter.count_refused_request(refused.rule)

    async def _route(self, http: HttpRequest) -> None:
        http.check_headers()
        # Probes and scrapers come by the machine's own address, with no token.
        if http.path in ("/healthz", "/readyz"):
            trouble = await self._why_not_ready() if http.path == "/readyz" else None
            http.respond(503 if trouble else 200, trouble or b"ok\n", "text/plain")
            return
        if http.path == "/metrics" and http.method in ("GET", "HEAD"):
            await answer_metrics(http, self._gateway, self._metrics_token)
            return
        try:
            self._origins.check(http.headers)
        except Refused as refused:
            raise HttpError.refusing(403, refused) from None
        if self._pages is not None and http.path.split("/")[1:2] == ["accounts"]:
            await self._pages(http)
            return
        document = self._documents.get(http.path)
        if document is None and http.path not in ("/mcp", "/mcp/"):
            raise HttpError.refusing(404, Refused("wire.path", "the endpoint is /mcp."))
        if self._allow_page(http) and http.method == "OPTIONS":
            http.respond(204)
        elif document is None:
            await self._admit(http)
        elif http.method in ("GET", "HEAD"):
            http.respond(200, document)
        else:
            unknown = Refused("wire.method", "the metadata is read with GET.")
            raise HttpError.refusing(405, unknown, headers={"allow": "GET, HEAD"})

    async def _why_not_ready(self) -> bytes | None:
        if self._endpoint.draining:
            return b"stopping\n"
        return None if await self._is_ready() else b"the state store is unavailable\n"

    async def _admit(self, http: HttpRequest) -> None:
        """The only way to the endpoint."""
        identify = await authenticate(self._auth, http)
        http.sender = identify("")
        try:
            await self._hand_over(http, identify, http.sender.subject)
        except HttpError as failure:
            # Nothing was done, and a load balancer sends the same headers to the next replica.
            if failure.status == 503 and self._auth is not None:
                await self._auth.give_back_proof(http.headers)
            raise

    async def _hand_over(self, http: HttpRequest, identify: Identify, subject: str) -> None:
        connection = http.connection
        self._capacity.requests.take(subject)
        self._connections.hold(connection)
        try:
            await self._endpoint.handle(http, identify)
            await http.flush()
            # Until a response has been read it takes memory, and its connection is not spare.
            if connection.catching_up is not None:
                await connection.catching_up.wait()
        finally:
            self._connections.release(connection)
            self._capacity.requests.give_back(subject)

    def _allow_page(self, http: HttpRequest) -> bool:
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
