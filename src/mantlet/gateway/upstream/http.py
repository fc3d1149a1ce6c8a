"""A server behind Streamable HTTP, in either generation."""

import asyncio
import contextlib
import logging
import re
from collections.abc import Mapping

import aiohttp

from mantlet import __version__
from mantlet.gateway.parsing import parsed
from mantlet.gateway.upstream.link import (
    Declined,
    Receiver,
    ServerFailure,
    SessionEnded,
    uncallable,
    unreadable,
)
from mantlet.identity.credential_source import CredentialSource, NoCredential, Rejection
from mantlet.model import Admission, Refused
from mantlet.protocol import batch, headers, jsonrpc, revisions, strict
from mantlet.protocol.framing import Events
from mantlet.protocol.jsonrpc import Id, Message, Response, RpcRequest
from mantlet.system.background import Background

log = logging.getLogger("mantlet")

_STREAM = "text/event-stream"
_SESSION_ID = re.compile(r"[!-~]+")
_SHORTEST_RETRY_SECONDS = 0.05
_IDLE_SECONDS = 4  # Node and uvicorn hang up after 5, and a POST that crosses that is lost
_NOTICE_SECONDS = 10
_NO_CREDENTIAL_SECONDS = 10  # a stream that only listens must not hammer a token endpoint
_NETWORK_ERRORS = (aiohttp.ClientError, OSError, TimeoutError)


class HttpLink:
    """Sends each message as a POST, and reads answers from bodies and event streams."""

    def __init__(
        self,
        receiver: Receiver,
        *,
        name: str,
        url: str,
        configured: Mapping[str, str],
        credentials: CredentialSource | None,
        limit: int,
    ) -> None:
        self._receiver = receiver
        self._name = name
        self._url = url
        self._credentials = credentials
        self._limit = limit
        self._headers = {
            "user-agent": f"mantlet/{__version__}",
            **{header.lower(): value for header, value in configured.items()},
            "accept": f"application/json, {_STREAM}",
            "content-type": "application/json",
        }
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, connect=30),
        )
        self._background = Background()
        self._running: dict[Id, asyncio.Task[None]] = {}
        self._initialized: asyncio.Task[None] | None = None

    def send(self, message: Message, call: Admission | None = None) -> None:
        if isinstance(message, RpcRequest):
            self._running[message.id] = self._background.spawn(self._request(message, call))
            return
        task = self._background.spawn(self._notify(message))
        if getattr(message, "method", "") == "notifications/initialized":
            self._initialized = task

    def cancel(self, request: Id, notice: Message | None) -> None:
        if task := self._running.pop(request, None):
            task.cancel()
        # Without a handshake, hanging up says it all.
        if notice is not None and headers.VERSION in self._headers:
            self.send(notice)

    def opened(self, revision: str) -> None:
        if revision != revisions.STATELESS:
            self._headers[headers.VERSION] = revision
            self._background.spawn(self._listen())

    async def close(self) -> None:
        self._background.cancel()
        await self._background.wait()
        if headers.SESSION in self._headers:
            with contextlib.suppress(NoCredential, *_NETWORK_ERRORS):
                async with asyncio.timeout(1), await self._open("DELETE", {}):
                    pass
        await self._http.close()

    async def _open(
        self,
        method: str,
        extra: Mapping[str, str],
        message: Message | None = None,
        call: Admission | None = None,
    ) -> aiohttp.ClientResponse:
        """Send under the server's own credential, and renew that once if it is turned away."""
        if self._credentials is None:
            return await self._send(method, extra, message)
        caller = call.request.caller if call else self._receiver.caller
        for is_repeat in (False, True):
            sent = await self._credentials.headers(caller)
            reply = await self._send(method, {**extra, **sent}, message)
            if reply.status not in (401, 403):
                break
            reply.release()  # the server did not act on it, so it is safe to send again
            challenge = ", ".join(reply.headers.getall("www-authenticate", ()))
            rejection = Rejection(reply.status, challenge, sent, is_repeat)
            if not await self._credentials.rejected(caller, rejection):
                break
        return reply

    async def _send(
        self, method: str, extra: Mapping[str, str], message: Message | None
    ) -> aiohttp.ClientResponse:
        # A redirect is not followed: it would take the credential to a host that nobody named.
        return await self._http.request(
            method,
            self._url,
            data=None if message is None else jsonrpc.encode(message),
            headers={**self._headers, **extra},
            allow_redirects=False,
        )

    async def _after_handshake(self) -> None:
        """Separate POSTs can overtake one another, and `initialized` must come first."""
        if self._initialized and not self._initialized.done():
            await asyncio.wait([self._initialized])

    async def _notify(self, message: Message) -> None:
        try:
            async with asyncio.timeout(_NOTICE_SECONDS), await self._open("POST", {}, message):
                pass
        except _NETWORK_ERRORS as error:
            log.warning("%s: a message was not delivered (%s)", self._name, _cause(error))
        except NoCredential as missing:
            log.warning("%s: a message was not delivered, because %s.", self._name, missing)

    async def _request(self, request: RpcRequest, call: Admission | None) -> None:
        try:
            await self._after_handshake()
            await self._exchange(request, call)
        except SessionEnded as ended:
            self._receiver.failed(request.id, ended)
            self._receiver.lost(ended.cause)
        except ServerFailure as failure:
            self._receiver.failed(request.id, failure)
        except NoCredential as missing:
            self._receiver.failed(request.id, uncallable(self._name, missing))
        except Refused as refused:
            self._receiver.failed(request.id, unreadable(refused))
        except _NETWORK_ERRORS as error:
            cause = f"could not be reached ({_cause(error)})"
            self._receiver.failed(request.id, ServerFailure(self._name, cause))
        except ValueError:  # such as a password in the URL beside an Authorization header
            cause = "cannot be sent a request. Check its url and headers"
            self._receiver.failed(request.id, ServerFailure(self._name, cause))
        finally:
            self._running.pop(request.id, None)

    async def _exchange(self, request: RpcRequest, call: Admission | None) -> None:
        extra: dict[str, str] = {}
        if revision := request.params.get("_meta", {}).get(revisions.PROTOCOL_VERSION):
            tool = call.request.definition if call and request.method == "tools/call" else None
            extra = {headers.VERSION: revision, **headers.mirror(request, tool)}
        events = Events(self._limit)
        async with await self._open("POST", extra, request, call) as reply:
            if reply.status == 404 and headers.SESSION in self._headers:
                del self._headers[headers.SESSION]
                raise SessionEnded(self._name, "ended our session")
            if request.method == "initialize" and headers.SESSION in reply.headers:
                if not _SESSION_ID.fullmatch(reply.headers[headers.SESSION]):
                    raise ServerFailure(self._name, "gave a session id that cannot be sent back")
                self._headers[headers.SESSION] = reply.headers[headers.SESSION]
            if not _is_stream(reply):
                self._receiver.received(await self._read_answer(reply, request))
                return
            if await self._read_stream(reply, events, request.id):
                return
        # A handshake server may hang up on purpose, for us to come back for the rest.
        # The request's timeout ends this loop, by cancelling it.
        while events.last_id and not revision:
            await asyncio.sleep(max(_SHORTEST_RETRY_SECONDS, events.retry_seconds))
            resume = {"last-event-id": events.last_id}
            async with await self._open("GET", resume, call=call) as reply:
                if not _is_stream(reply):
                    break
                events = events.resumed()
                if await self._read_stream(reply, events, request.id):
                    return
        raise ServerFailure(self._name, "closed the stream before it answered")

    async def _read_answer(self, reply: aiohttp.ClientResponse, request: RpcRequest) -> Response:
        if reply.status in (401, 403):
            where = "headers" if self._credentials is None else "oauth table"
            raise ServerFailure(
                self._name, f"refused Mantlet's credential (HTTP {reply.status}). Check its {where}"
            )
        if 300 <= reply.status < 400:
            raise ServerFailure(
                self._name, "sent a redirect, which Mantlet does not follow. Give its final URL"
            )
        body = bytearray()
        async for chunk in reply.content.iter_any():
            body += chunk
            if len(body) > self._limit:
                raise strict.too_large(self._limit)
        try:
            messages = await self._messages(bytes(body))
        except Refused:
            if reply.status == 200 and reply.content_type == "application/json":
                raise
            messages = []
        for answer in messages:
            if isinstance(answer, Response) and (answer.error or answer.id == request.id):
                return Response(request.id, answer.result, answer.error)
        failure = Declined if 400 <= reply.status < 500 else ServerFailure
        raise failure(self._name, f"gave no MCP answer (HTTP {reply.status}). Check its URL")

    async def _read_stream(
        self, reply: aiohttp.ClientResponse, events: Events, request: Id | None
    ) -> bool:
        """Whether the stream held the answer. A stream can answer only its own request."""
        answered = False
        while chunk := await _next_chunk(reply):
            for data in events.feed(chunk):
                for message in await self._messages(data):
                    if not isinstance(message, Response):
                        self._receiver.received(message, request)
                    elif request is not None and message.id in (request, None):
                        self._receiver.received(Response(request, message.result, message.error))
                        answered = True
            if answered:
                await _let_finish(reply)
                break
        return answered

    async def _messages(self, data: bytes) -> list[Message]:
        batches = self._headers.get(headers.VERSION) == batch.REVISION
        found = await parsed(data, self._limit, batches=batches)
        return batch.messages(found) if isinstance(found, list) else [found]

    async def _listen(self) -> None:
        """Keep open the stream on which a handshake server speaks outside any request."""
        events, had_stream = Events(self._limit), False
        await self._after_handshake()
        while True:
            resume = {"last-event-id": events.last_id} if events.last_id else {}
            try:
                async with await self._open("GET", resume) as reply:
                    if _is_stream(reply):
                        had_stream = True
                        await self._read_stream(reply, events, None)
                    elif reply.status < 500:
                        # A client that only listens sends no request that would find out.
                        if reply.status == 404 and had_stream and not self._running:
                            self._receiver.lost("ended our session")
                        return
            except NoCredential:  # the caller's next request may bring a new token
                await asyncio.sleep(_NO_CREDENTIAL_SECONDS)
            except (Refused, *_NETWORK_ERRORS):
                pass
            events = events.resumed()
            await asyncio.sleep(max(1, events.retry_seconds))


def _is_stream(reply: aiohttp.ClientResponse) -> bool:
    return reply.status == 200 and reply.content_type == _STREAM


async def _next_chunk(reply: aiohttp.ClientResponse) -> bytes:
    """A stream that breaks is like one that ends: either may be resumed."""
    try:
        return await reply.content.readany()
    except _NETWORK_ERRORS:
        return b""


async def _let_finish(reply: aiohttp.ClientResponse) -> None:
    """A connection can be used again only if its stream was read to the end."""
    with contextlib.suppress(*_NETWORK_ERRORS):
        async with asyncio.timeout(1):
            while await reply.content.readany():
                pass


def _cause(error: BaseException) -> str:
    """The library's own text holds the URL, which may hold a secret."""
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name is unknown"
    if isinstance(error, aiohttp.ClientConnectorError):
        return "it accepts no connection"
    return "timed out" if isinstance(error, TimeoutError) else "the connection broke"
