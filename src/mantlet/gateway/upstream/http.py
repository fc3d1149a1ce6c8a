"""A server behind Streamable HTTP, in either generation, or else behind the old HTTP+SSE."""

import asyncio
import contextlib
import logging
import os
import re
from collections.abc import Mapping
from functools import partial

import aiohttp

from mantlet.gateway.parsing import parse_untidy, parsed
from mantlet.gateway.upstream.link import (
    Declined,
    Receiver,
    ServerFailure,
    SessionEnded,
    report_unreadable,
    uncallable,
    unreadable,
)
from mantlet.gateway.upstream.remote import Remote, is_stream, next_chunk
from mantlet.gateway.upstream.sse import SseStream
from mantlet.identity.credential_source import CredentialSource, NoCredential
from mantlet.model import Admission, Caller, Refused
from mantlet.protocol import batch, headers, jsonrpc, revisions, strict
from mantlet.protocol.framing import Events, Oversized
from mantlet.protocol.jsonrpc import Id, Message, Response, RpcRequest
from mantlet.system.background import Background
from mantlet.system.outgoing import NETWORK_ERRORS, cause_of

log = logging.getLogger("mantlet")

_SESSION_ID = re.compile(r"[!-~]+")
_SHORTEST_RETRY_SECONDS = 0.05
_NOTICE_SECONDS = 10
_NO_CREDENTIAL_SECONDS = 10  # a stream that only listens must not hammer a token endpoint
_ENDED = "ended our session"
_ABOUT_SESSION = re.compile(r"(?i)session|not initiali[sz]ed")
_MODERN_ERRORS = (jsonrpc.HEADER_MISMATCH, jsonrpc.MISSING_CAPABILITY, jsonrpc.UNSUPPORTED_VERSION)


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
        self._limit = limit
        self._parse = partial(parse_untidy, name)
        self._remote = Remote(url, configured, credentials)
        self._headers = self._remote.headers
        self._sse: SseStream | None = None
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
            if not self._sse:
                self._background.spawn(self._listen())

    async def close(self) -> None:
        self._background.cancel()
        await self._background.wait()
        if headers.SESSION in self._headers:
            with contextlib.suppress(NoCredential, *NETWORK_ERRORS):
                async with asyncio.timeout(1), await self._open("DELETE", {}):
                    pass
        await self._remote.close()

    async def _open(
        self,
        method: str,
        extra: Mapping[str, str],
        message: Message | None = None,
        call: Admission | None = None,
    ) -> aiohttp.ClientResponse:
        url = self._sse.endpoint if self._sse else None
        return await self._remote.open(method, self._caller(call), extra, message, url)

    def _caller(self, call: Admission | None) -> Caller | None:
        return call.request.caller if call else self._receiver.caller

    async def _after_handshake(self) -> None:
        """Separate POSTs can overtake one another, and `initialized` must come first."""
        if self._initialized and not self._initialized.done():
            await asyncio.wait([self._initialized])

    async def _notify(self, message: Message) -> None:
        try:
            async with asyncio.timeout(_NOTICE_SECONDS), await self._open("POST", {}, message):
                pass
        except NETWORK_ERRORS as error:
            log.warning("%s: a message was not delivered (%s)", self._name, cause_of(error))
        except NoCredential as missing:
            log.warning("%s: a message was not delivered, because %s.", self._name, missing)

    async def _request(self, request: RpcRequest, call: Admission | None) -> None:
        try:
            await self._after_handshake()
            await self._exchange(request, call)
        except SessionEnded as ended:
            self._receiver.failed(request.id, ended)
            self._end_session()
        except ServerFailure as failure:
            self._receiver.failed(request.id, failure)
        except NoCredential as missing:
            self._receiver.failed(request.id, uncallable(self._name, missing))
        except Refused as refused:
            self._receiver.failed(request.id, unreadable(refused))
        except NETWORK_ERRORS as error:
            cause = f"could not be reached ({cause_of(error)})"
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
        events, had_session = Events(self._limit), headers.SESSION in self._headers
        async with await self._open("POST", extra, request, call) as reply:
            if reply.status in (401, 403):
                raise self._remote.refusal(self._name, reply.status)
            if reply.status == 404 and self._sse:
                raise SessionEnded(self._name, _ENDED)
            if self._sse and 200 <= reply.status < 300:
                return  # the answer comes on the session's stream
            if request.method == "initialize" and reply.ok:
                self._note_session(reply)
            if not is_stream(reply):
                await self._take_answer(reply, request, had_session=had_session)
                return
            if await self._read_stream(reply, events, request.id):
                return
        if revision or not await self._resume(events, request, call):
            raise ServerFailure(self._name, "closed the stream before it answered")

    def _note_session(self, reply: aiohttp.ClientResponse) -> None:
        if (session := reply.headers.get(headers.SESSION)) is not None:
            if not _SESSION_ID.fullmatch(session):
                raise ServerFailure(self._name, "gave a session id that cannot be sent back")
            self._headers[headers.SESSION] = session
            self._remote.cookies.begin_session(self._caller(None))

    async def _resume(self, events: Events, request: RpcRequest, call: Admission | None) -> bool:
        """A handshake server may hang up on purpose, for us to come back for the rest."""
        while events.last_id:  # the request's timeout ends this loop, by cancelling it
            await asyncio.sleep(max(_SHORTEST_RETRY_SECONDS, events.retry_seconds))
            try:
                reply = await self._open("GET", {"last-event-id": events.last_id}, call=call)
            except NoCredential as missing:  # no sign-in may lead to a second call
                cause = f"may have run the call, but its answer is out of reach, because {missing}"
                raise ServerFailure(self._name, cause) from None
            async with reply:
                if not is_stream(reply):
                    break
                events = events.resumed()
                if await self._read_stream(reply, events, request.id):
                    return True
        return False

    async def _take_answer(
        self, reply: aiohttp.ClientResponse, request: RpcRequest, *, had_session: bool
    ) -> None:
        answer = await self._read_answer(reply, request)
        if request.method == "initialize" and not self._sse and _may_be_sse(reply.status, answer):
            self._sse = await SseStream.open(
                self._name, self._remote, self._caller(None), self._limit
            )
            if self._sse:
                self._background.spawn(self._follow(self._sse))
                await self._exchange(request, None)
                return
        is_unread = not _may_have_run(request, answer)
        has_ended = (
            had_session
            and reply.status in (400, 404)
            and ((reply.status == 404 and is_unread) or await self._is_forgotten())
        )
        if has_ended and is_unread:
            raise SessionEnded(self._name, _ENDED)
        if answer is None:
            failure = Declined if 400 <= reply.status < 500 else ServerFailure
            raise failure(self._name, f"gave no MCP answer (HTTP {reply.status}). Check its URL")
        self._receiver.received(Response(request.id, answer.result, answer.error))
        if has_ended:
            self._end_session()

    async def _is_forgotten(self) -> bool:
        """Many servers answer an unknown session with 400. A ping tells that from a bad request."""
        ping = RpcRequest(f"ping-{os.urandom(4).hex()}", "ping", {})
        with contextlib.suppress(NoCredential, Refused, ServerFailure, *NETWORK_ERRORS):
            async with (
                asyncio.timeout(_NOTICE_SECONDS),
                await self._open("POST", {}, ping) as reply,
            ):
                if reply.status in (400, 404):
                    answer = await self._read_answer(reply, ping)
                    return _error_code(answer) != jsonrpc.METHOD_NOT_FOUND
        return False

    def _end_session(self) -> None:
        self._headers.pop(headers.SESSION, None)
        self._receiver.lost(_ENDED)

    async def _read_answer(
        self, reply: aiohttp.ClientResponse, request: RpcRequest
    ) -> Response | None:
        if 300 <= reply.status < 400:
            raise ServerFailure(
                self._name,
                "sent a redirect that Mantlet does not follow: only a few of 307 or 308, within "
                "the origin. Give its final URL",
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
                return answer
        return None

    async def _read_stream(
        self, reply: aiohttp.ClientResponse, events: Events, request: Id | None
    ) -> bool:
        """Whether the stream held the answer. A stream can answer only its own request."""
        answered = False
        while chunk := await next_chunk(reply):
            for data in events.feed(chunk):
                for message in await self._event(data):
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
        found = await parsed(data, self._limit, batches=batches, parse=self._parse)
        return batch.messages(found) if isinstance(found, list) else [found]

    async def _event(self, data: bytes) -> list[Message]:
        """An unreadable event ends its stream's request only if it may have been the answer."""
        try:
            return await self._messages(data)
        except Refused as refused:
            if isinstance(data, Oversized) or b'"result"' in data or b'"error"' in data:
                raise
            report_unreadable(self._name, self._receiver, self.send, data, refused)
            return []

    async def _follow(self, stream: SseStream) -> None:
        async with contextlib.aclosing(stream.messages()) as events:
            async for data in events:
                try:
                    for message in await self._messages(data):
                        self._receiver.received(message)
                except Refused as refused:
                    report_unreadable(self._name, self._receiver, self.send, data, refused)
        self._end_session()

    async def _listen(self) -> None:
        """Keep open the stream on which a handshake server speaks outside any request."""
        events, had_stream = Events(self._limit), False
        await self._after_handshake()
        while True:
            resume = {"last-event-id": events.last_id} if events.last_id else {}
            try:
                async with await self._open("GET", resume) as reply:
                    if is_stream(reply):
                        had_stream = True
                        await self._read_stream(reply, events, None)
                    elif reply.status < 500:
                        # A client that only listens sends no request that would find out.
                        has_ended = had_stream and (
                            reply.status == 404
                            or (reply.status == 400 and await self._is_forgotten())
                        )
                        if has_ended and not self._running:
                            self._end_session()
                        return
            except NoCredential:  # the caller's next request may bring a new token
                await asyncio.sleep(_NO_CREDENTIAL_SECONDS)
            except (Refused, *NETWORK_ERRORS):
                pass
            events = events.resumed()
            await asyncio.sleep(max(1, events.retry_seconds))


def _error_code(answer: Response | None) -> int | None:
    return answer.error["code"] if answer and answer.error else None


def _may_be_sse(status: int, answer: Response | None) -> bool:
    """The specification's sign of the old transport, in the reply to `initialize`."""
    return status in (400, 404, 405) and _error_code(answer) not in _MODERN_ERRORS


def _may_have_run(request: RpcRequest, answer: Response | None) -> bool:
    """A 400 or 404 turns a request away unread, unless it holds this request's own outcome."""
    if answer is None or answer.id != request.id or request.method in revisions.LISTS:
        return False
    return not (answer.error and _ABOUT_SESSION.search(str(answer.error.get("message"))))


async def _let_finish(reply: aiohttp.ClientResponse) -> None:
    """A connection can be used again only if its stream was read to the end."""
    with contextlib.suppress(*NETWORK_ERRORS):
        async with asyncio.timeout(1):
            while await reply.content.readany():
                pass
