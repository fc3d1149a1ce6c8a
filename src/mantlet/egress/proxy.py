"""An HTTP proxy that lets through what a `UrlGuard` allows, one request at a time."""

import asyncio
import base64
import contextlib
import hmac
import logging
import os
import re
import secrets
import socket
from collections.abc import Awaitable, Callable
from http import HTTPStatus

import h11
from msgspec import Struct

from mantlet.egress.channel import Channel, forward, header, tunnel
from mantlet.egress.dialling import Resolver, Unreachable, dial, system_resolver
from mantlet.guards.url.guard import Target, UrlGuard, parse
from mantlet.guards.url.rules import refusal
from mantlet.model import Finding, Refused, Resource

_FIRST_REQUEST_SECONDS = 10
_LINGER_SECONDS = 1
_AUTHORITY = re.compile(r"[^/\\?#@\s]+")
_HOST_AND_PORT = re.compile(r"[^/\\?#@\s]+:[0-9]+")
_BROKEN = (OSError, h11.ProtocolError)

_log = logging.getLogger("mantlet")


class EgressDecision(Struct, frozen=True):
    """The verdict on one request. It holds no path or query, which can be secrets."""

    method: str
    resources: list[Resource]
    """Empty if the URL itself was refused; the finding's detail then names any host."""
    port: int | None
    finding: Finding | None
    """Why the request was refused, or `None` if it is about to be connected."""


class EgressProxy:
    """Serves absolute-form requests and CONNECT, on a loopback port or the Unix socket `path`.

    Every local user can reach a loopback port, so there it asks for the password in `url`. The
    Unix socket is open to its owner alone, and asks for none.

    `on_decision`, plain or async, hears of a request before it is connected or refused. If it
    raises, nothing is connected; a `Refused` is answered like any other. By then the host's name
    has been looked up, which tells it to the name's owner. `on_target` can refuse before that.
    """

    def __init__(
        self,
        guard: UrlGuard,
        on_decision: Callable[[EgressDecision], Awaitable[None] | None] | None = None,
        *,
        path: str | os.PathLike[str] | None = None,
        resolver: Resolver = system_resolver,
        max_connections: int = 128,
        idle_seconds: float = 300,
        on_target: Callable[[Target], Awaitable[None]] | None = None,
    ) -> None:
        if max_connections < 1 or idle_seconds <= 0:
            raise ValueError("max_connections and idle_seconds must be above 0.")
        self._guard = guard
        self._on_decision = on_decision
        self._on_target = on_target
        self._path = None if path is None else os.path.abspath(path)
        self._resolver = resolver
        self._max_connections = max_connections
        self._idle_seconds = idle_seconds
        self._login = f"mantlet:{secrets.token_hex(16)}"
        self._server: asyncio.Server | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        # Those yet to log in are counted apart, oldest first, so they cannot crowd out the rest.
        self._strangers: dict[Channel, None] = {}
        self._members: set[Channel] = set()
        self._exception: Callable[[], Awaitable[UrlGuard | None]] | None = None
        self._excepted: set[Channel] = set()

    def also_allow(self, exception: Callable[[], Awaitable[UrlGuard | None]]) -> None:
        """Until `end_exception`, what our guard refuses is put to the guard that this returns."""
        self._exception = exception

    def end_exception(self) -> None:
        """Go back to our guard alone, and cut the connections that the other one allowed."""
        self._exception = None
        for client in list(self._excepted):
            self._drop(client)

    @property
    def url(self) -> str:
        """The value for HTTP_PROXY and HTTPS_PROXY, which is a secret; or `unix:PATH`."""
        if self._server is None:
            raise RuntimeError("the proxy is not running. Await start() first.")
        if self._path:
            return f"unix:{self._path}"
        return f"http://{self._login}@127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def start(self) -> None:
        """Begin to listen. From here on `url` is known."""
        if self._server is not None:
            raise RuntimeError("the proxy is already running.")
        if self._path:
            self._server = await asyncio.start_unix_server(self._accept, sock=_bind(self._path))
        else:
            self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)

    async def close(self) -> None:
        """Stop listening, and cut every connection."""
        server, self._server = self._server, None
        if server is None:
            return
        server.close()
        if self._path:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = Channel(h11.SERVER, reader, writer)
        if self._server is None:
            client.abort()
            return
        if len(self._strangers) >= self._max_connections:
            self._drop(next(iter(self._strangers)))
        self._strangers[client] = None
        task = asyncio.create_task(self._serve(client))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self._drop(client))

    def _drop(self, client: Channel) -> None:
        self._strangers.pop(client, None)
        self._members.discard(client)
        self._excepted.discard(client)
        client.abort()

    async def _serve(self, client: Channel) -> None:
        loop = asyncio.get_running_loop()
        clock = asyncio.timeout(min(_FIRST_REQUEST_SECONDS, self._idle_seconds))

        def on_progress() -> None:
            if not clock.expired():
                clock.reschedule(loop.time() + self._idle_seconds)

        client.on_progress = on_progress
        try:
            async with clock:
                await self._answer(client)
                while client.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                    client.http.start_next_cycle()
                    await self._answer(client)
                await client.finish()
            # Closing with input unread would reset the connection, and lose our answer.
            async with asyncio.timeout(_LINGER_SECONDS):
                await client.discard_input()
        except* _BROKEN:  # a timeout is an OSError
            pass
        except* Exception:
            _log.exception("The egress proxy dropped a connection after an error.")

    async def _answer(self, client: Channel) -> None:
        try:
            request = await client.receive()
        except h11.RemoteProtocolError as error:
            await _reject(client, error.error_status_hint, "The request is malformed or too large.")
            return
        if not isinstance(request, h11.Request):
            return
        if not self._is_logged_in(request):
            await _reject(
                client, 407, "Use the user name and password in the proxy's URL.", request
            )
        elif not self._find_room(client):
            await _reject(client, 503, "Too many connections are open. Close some.", request)
        elif header(request, b"content-length") and header(request, b"transfer-encoding"):
            await _reject(client, 400, "Send Content-Length or Transfer-Encoding.", request)
        else:
            client.on_progress()
            try:
                await self._carry(request, client)
            except Refused as refused:
                text = f"Mantlet refused this request ({refused.rule}): {refused.message}"
                await _reject(client, 403, text, request)
            except Unreachable as error:
                await _reject(client, 502, str(error), request)

    def _is_logged_in(self, request: h11.Request) -> bool:
        scheme, _, given = (header(request, b"proxy-authorization") or b"").partition(b" ")
        expected = base64.b64encode(self._login.encode())
        return self._path is not None or (
            scheme.lower() == b"basic" and hmac.compare_digest(given.strip(), expected)
        )

    def _find_room(self, client: Channel) -> bool:
        if len(self._members) < self._max_connections:
            self._strangers.pop(client, None)
            self._members.add(client)
        return client in self._members

    async def _carry(self, request: h11.Request, client: Channel) -> None:
        target, server = await self._connect(request, client)
        try:
            if request.method == b"CONNECT":
                await tunnel(client, server)
            else:
                await forward(request, target, client, server)
        except* _BROKEN:
            if client.http.our_state is not h11.SEND_RESPONSE:
                raise
            await _reject(client, 502, "The exchange broke off, or was not valid HTTP.", request)
        finally:
            server.abort()

    async def _connect(self, request: h11.Request, client: Channel) -> tuple[Target, Channel]:
        target = None

        async def by(guard: UrlGuard) -> tuple[Target, Channel]:
            nonlocal target
            target = self._target_of(request, guard)
            if self._on_target:
                await self._on_target(target)
            streams = await dial(
                guard,
                target,
                tls=target.scheme == "https" and request.method != b"CONNECT",
                resolver=self._resolver,
                before_connecting=lambda: self._report(request, target, None),
            )
            return target, Channel(h11.CLIENT, *streams, client.on_progress)

        try:
            return await by(self._guard)
        except Refused as refused:
            if self._exception:
                self._excepted.add(client)
                # The exception may end while we wait for its guard.
                if (guard := await self._exception()) and client in self._excepted:
                    with contextlib.suppress(Refused):
                        return await by(guard)
                self._excepted.discard(client)
            await self._report(request, target, refused.finding)
            raise

    def _target_of(self, request: h11.Request, guard: UrlGuard) -> Target:
        text = request.target.decode("latin-1")
        if request.method == b"CONNECT":  # its headers go no further, Host included
            if not _HOST_AND_PORT.fullmatch(text):
                raise refusal("url.invalid")
            return guard.target(f"https://{text}/")
        target = guard.target(text)
        if (value := header(request, b"host")) is not None:  # HTTP/1.0 needs none
            host = value.decode("latin-1")
            if not _AUTHORITY.fullmatch(host) or (
                parse(f"{target.scheme}://{host}/").host != target.authority
            ):
                raise refusal("url.host_mismatch", f"{host} for {target.authority}")
        return target

    async def _report(
        self, request: h11.Request, target: Target | None, finding: Finding | None
    ) -> None:
        if self._on_decision is None:
            return
        resources, port = (target.resources, target.port) if target else ([], None)
        decision = EgressDecision(request.method[:32].decode(), resources, port, finding)
        if (pending := self._on_decision(decision)) is not None:
            await pending


async def _reject(
    client: Channel, status: int, text: str, request: h11.Request | None = None
) -> None:
    body = f"{text}\n".encode()
    headers = [
        ("Content-Type", "text/plain; charset=utf-8"),
        ("Content-Length", str(len(body))),
        ("Connection", "close"),
    ]
    if status == 407:
        headers.append(("Proxy-Authenticate", 'Basic realm="mantlet"'))
    head = h11.Response(status_code=status, headers=headers, reason=HTTPStatus(status).phrase)
    data = [] if request and request.method == b"HEAD" else [h11.Data(body)]
    await client.send(head, *data, h11.EndOfMessage())


def _bind(path: str) -> socket.socket:
    """Nobody can connect before `listen`, so the mode is in place in time."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(path)
        os.chmod(path, 0o600)
    except BaseException:
        listener.close()
        raise
    return listener
