"""The Streamable HTTP endpoint, for both generations of client."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from functools import partial

from mantlet.gateway import client as clients
from mantlet.gateway.client import Exchange
from mantlet.gateway.gateway import Gateway
from mantlet.gateway.http.auth import Identify, at_expiry
from mantlet.gateway.http.capacity import HttpCapacity
from mantlet.gateway.http.errors import HttpError, TooLarge, state_unavailable
from mantlet.gateway.http.log import log
from mantlet.gateway.http.mailbox import Mailbox
from mantlet.gateway.http.reply import Reply, answer_batch
from mantlet.gateway.http.request import HttpRequest
from mantlet.gateway.http.session import HttpSession
from mantlet.gateway.http.sessions import Sessions
from mantlet.gateway.http.suspended_calls import SuspendedCalls
from mantlet.gateway.parsing import parsed
from mantlet.model import Caller, Refused, object_at
from mantlet.protocol import batch, headers, jsonrpc, revisions
from mantlet.protocol.batch import Batch
from mantlet.protocol.jsonrpc import Message, Response, RpcError, RpcRequest
from mantlet.store import StoreError

_LISTEN = "subscriptions/listen"
_EXPIRED = Refused("auth.expired", "the token that opened this stream has expired. Listen again.")
_STOPPING = Refused("wire.stopping", "this gateway is stopping, and did nothing. Send it again.")
_LINGER_SECONDS = 0.5
"""A replica refuses requests for at least this long before it closes its port. A load balancer then
stops using it in time, whereas it cannot safely send again what was cut off."""
_DRAIN_LOOK_SECONDS = 0.02
_STATELESS_STATUS = {
    jsonrpc.METHOD_NOT_FOUND: 404,
    jsonrpc.INVALID_PARAMS: 400,
    jsonrpc.INVALID_REQUEST: 400,
    jsonrpc.HEADER_MISMATCH: 400,
    jsonrpc.MISSING_CAPABILITY: 400,
    jsonrpc.UNSUPPORTED_VERSION: 400,
}


class McpEndpoint:
    """Answers POST, GET and DELETE at `/mcp`, for a sender who is already authenticated."""

    def __init__(
        self,
        gateway: Gateway,
        limit: int,
        capacity: HttpCapacity,
        on_unreadable: Callable[[Caller, str, Refused], None],
    ) -> None:
        """`on_unreadable` is told who sent a message that cannot be parsed, and from where."""
        self._gateway = gateway
        self._on_unreadable = on_unreadable
        self._limit = limit
        self._mailbox = Mailbox(gateway.store)
        self._sessions = Sessions(gateway, self._mailbox, limit, capacity.sessions)
        self._suspended = SuspendedCalls(gateway, self._mailbox)
        self._calls = capacity.calls
        self._under_way: set[asyncio.Task[None]] = set()
        self._closed = False
        self.draining = False

    async def handle(self, http: HttpRequest, identify: Identify) -> None:
        try:
            if http.method == "POST":
                await self._post(http, identify)
            elif http.method == "GET" and headers.SESSION in http.headers:
                self._require_running()
                await self._sessions.load(http.headers[headers.SESSION], identify)
                await self._stream(http, self._session(http, identify))
            elif http.method == "DELETE" and headers.SESSION in http.headers:
                await self._sessions.load(http.headers[headers.SESSION], identify)
                await self._sessions.end(self._session(http, identify))
                http.respond(200)
            else:
                allowed = "GET, POST, DELETE" if headers.SESSION in http.headers else "POST"
                refused = Refused("wire.method", "use POST, or in a session also GET and DELETE.")
                raise HttpError.refusing(405, refused, headers={"allow": allowed})
        except Refused as refused:
            log.info("refused a message (%s): %s", refused.rule, refused)
            mismatch = refused.rule == "wire.header_mismatch"
            code = jsonrpc.HEADER_MISMATCH if mismatch else None
            raise HttpError.refusing(400, refused, code) from None
        except RpcError as error:
            raise HttpError(400, error) from None
        except StoreError as error:
            raise state_unavailable(error) from None

    async def drain(self, seconds: float) -> None:
        """Take no new request, and wait for those under way. Their questions can be answered."""
        self.draining = True
        self._gateway.end_streams()
        self._sessions.end_streams()
        began = time.monotonic()
        linger = _LINGER_SECONDS if self._gateway.store.spans_hosts else 0
        while (waited := time.monotonic() - began) < seconds:
            if not (self._under_way or self._suspended.are_waiting or waited < linger):
                break
            await asyncio.sleep(_DRAIN_LOOK_SECONDS)

    async def close(self) -> None:
        self._closed = True
        self._sessions.close_all()
        for task in self._under_way:
            if not task.cancelling():
                task.cancel()
        if self._under_way:
            await asyncio.wait(self._under_way)
        await self._suspended.close()
        await self._mailbox.close()

    async def _post(self, http: HttpRequest, identify: Identify) -> None:
        def unreadable(refused: Refused) -> None:
            self._on_unreadable(identify(""), http.source, refused)

        session_id = http.headers.get(headers.SESSION)
        found = await self._sessions.load(session_id, identify) if session_id else None
        message = await self._read_message(http, found, unreadable)
        if isinstance(message, list):
            self._session(http, identify)
            take = partial(self._take, http, identify)
            await answer_batch(http, message, self._limit, take, unreadable)
            return
        if isinstance(message, RpcRequest) and self.draining and not self._suspended.has(message):
            self._require_running()
        revision = http.headers.get(headers.VERSION)
        stateless = revision is not None and revision not in revisions.HANDSHAKE
        if revision not in (None, *revisions.ALL) and not _names_own_revision(message):
            raise clients.unsupported(revision)
        if not isinstance(message, RpcRequest):
            if not stateless or headers.SESSION in http.headers:
                await self._sessions.pass_on(self._session(http, identify), message)
            http.respond(202)
        elif clients.is_stateless(message) or (stateless and message.method != "initialize"):
            await self._answer_stateless(http, identify, message)
        else:
            reply = Reply(http, self._limit, _session_status)
            await self._answer_in_session(http, identify, message, reply)

    async def _take(
        self, http: HttpRequest, identify: Identify, message: Message, reply: Reply
    ) -> None:
        """One element of a batch."""
        try:
            if isinstance(message, RpcRequest):
                self._require_running()
                await self._answer_in_session(http, identify, message, reply)
            else:
                await self._sessions.pass_on(self._session(http, identify), message)
        except StoreError as error:
            raise state_unavailable(error) from None

    async def _answer_stateless(
        self, http: HttpRequest, identify: Identify, request: RpcRequest
    ) -> None:
        envelope = clients.read_envelope(request)
        if http.headers.get(headers.VERSION) != envelope[revisions.PROTOCOL_VERSION]:
            raise headers.mismatch(f"the header {headers.VERSION} is missing or differs from _meta")
        caller = identify(clients.client_name(object_at(envelope, revisions.CLIENT_INFO)))
        # A person may have allowed one OAuth client to use their account, and not another.
        key = f"caller:{caller.id} {caller.token.client_id if caller.token else ''}"
        client = clients.stateless_client(envelope, key, caller)
        headers.check_standard(http.headers, request, required=True)
        endless = request.method == _LISTEN
        if endless:
            _require_stream(http, _LISTEN)
        if http.is_over:
            return
        reply, task = Reply(http, self._limit, _stateless_status), _this_task()
        http.on_left = task.cancel  # hanging up is how this generation cancels

        def expire() -> None:
            reply.put(Response(request.id, error=RpcError.refusing(_EXPIRED).error))
            task.cancel()

        exchange = Exchange(client, caller, request, reply.put, http.headers)
        if endless:
            with at_expiry(caller, expire):
                await self._answer(self._gateway.answer, exchange, reply, task)
        else:  # it is judged while its token is good, and is then owed its answer
            await self._answer(self._suspended.answer, exchange, reply, task)

    async def _answer_in_session(
        self, http: HttpRequest, identify: Identify, request: RpcRequest, reply: Reply
    ) -> None:
        """Here, hanging up cancels nothing."""
        headers.check_standard(http.headers, request, required=False)
        if request.method == "initialize":
            caller = identify(clients.client_name(object_at(request.params, "clientInfo")))
            self._calls.check(caller.subject)  # or the session would open, and its handshake fail
            found = await self._sessions.open(caller, request.params)
            http.response_headers[headers.SESSION] = found.session.key
        else:
            found = self._session(http, identify)
            caller = found.session.caller
        found.running.check_room(request.id)

        def send(message: Message) -> None:
            # A question must find a way even if this response has ended or cannot stream.
            may_be_lost = not reply.can_carry_more or http.connection.is_half_closed
            if isinstance(message, RpcRequest) and may_be_lost:
                found.send(message)
            else:
                reply.put(message)

        exchange = Exchange(found.session, caller, request, send, http.headers)
        found.running.add(request.id, task := _this_task())
        try:
            await self._answer(partial(self._sessions.answer, found), exchange, reply, task)
        finally:
            found.running.remove(request.id)

    async def _answer(
        self,
        answer: Callable[[Exchange], Awaitable[Response]],
        exchange: Exchange,
        reply: Reply,
        task: asyncio.Task[None],
    ) -> None:
        subject = exchange.caller.subject
        self._calls.take(subject)
        self._under_way.add(task)
        try:
            reply.put(await answer(exchange))
        except asyncio.CancelledError:
            if self._closed:  # any other cancellation was the client's wish, and gets no answer
                text = "Mantlet was stopped before the server answered. The outcome is unknown."
                error = RpcError.of(jsonrpc.INTERNAL_ERROR, text)
                reply.put(Response(exchange.request.id, error=error.error))
            reply.close()
            raise
        finally:
            self._under_way.discard(task)
            self._calls.give_back(subject)

    async def _stream(self, http: HttpRequest, found: HttpSession) -> None:
        _require_stream(http, "a GET")
        await self._sessions.claim_stream(found)
        self._require_running()
        if not http.is_over:
            ended = asyncio.Event()
            http.on_left = ended.set
            with at_expiry(found.session.caller, ended.set):
                await found.stream(Reply(http, self._limit, _session_status), ended)

    def _require_running(self) -> None:
        if self.draining:
            again = {"retry-after": "1", "connection": "close"}
            raise HttpError.refusing(503, _STOPPING, headers=again)

    def _session(self, http: HttpRequest, identify: Identify) -> HttpSession:
        """The request's session, whose caller is from now on that of this request's token."""
        session_id = http.headers.get(headers.SESSION)
        if session_id is None:
            raise Refused("wire.no_session", "it has no Mcp-Session-Id. Send initialize first.")
        if http.headers.get(headers.VERSION, revisions.HANDSHAKE[0]) not in revisions.HANDSHAKE:
            raise headers.mismatch(f"the header {headers.VERSION} is not the session's revision")
        found = self._sessions.find(session_id, identify)
        found.session.caller = identify(found.session.caller.client)
        return found

    async def _read_message(
        self,
        http: HttpRequest,
        found: HttpSession | None,
        on_unreadable: Callable[[Refused], None],
    ) -> Message | Batch:
        kind = http.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind != "application/json":
            refused = Refused("wire.content_type", "its Content-Type must be application/json.")
            raise HttpError.refusing(415, refused)
        if http.headers.get("content-encoding", "").lower() not in ("", "identity"):
            refused = Refused(
                "wire.content_type", "it has a Content-Encoding. Send it uncompressed."
            )
            raise HttpError.refusing(415, refused, headers={"accept-encoding": "identity"})
        try:
            # A running call may be waiting for this very message, whose id may come last.
            body = await http.read_body(self._limit, to_the_end=bool(found and found.may_be_asked))
        except TooLarge as failure:
            await self._leave_nobody_waiting(http, found, failure.edges, failure.error)
            raise
        try:
            batches = found is not None and found.session.revision == batch.REVISION
            message = await parsed(body, self._limit, batches=batches)
        except Refused as refused:
            on_unreadable(refused)
            await self._leave_nobody_waiting(http, found, body, RpcError.refusing(refused))
            raise
        if isinstance(message, RpcRequest):
            http.request_id = message.id
        return message

    async def _leave_nobody_waiting(
        self, http: HttpRequest, found: HttpSession | None, edges: bytes, error: RpcError
    ) -> None:
        """A message that we cannot read may be the answer to a question."""
        http.request_id = jsonrpc.salvage_id(edges)
        if found is not None and jsonrpc.looks_like_response(edges):
            with contextlib.suppress(StoreError):
                await self._sessions.pass_on(found, Response(http.request_id, error=error.error))


def _this_task() -> asyncio.Task[None]:
    return asyncio.current_task()  # type: ignore[return-value]


def _require_stream(http: HttpRequest, what: str) -> None:
    if not http.takes_stream:
        refused = Refused("wire.accept", f"{what} must accept text/event-stream.")
        raise HttpError.refusing(406, refused)


def _names_own_revision(message: Message) -> bool:
    return isinstance(message, RpcRequest) and (
        message.method == "initialize" or clients.is_stateless(message)
    )


def _stateless_status(response: Response) -> int:
    return _STATELESS_STATUS.get(response.error["code"], 200) if response.error else 200


def _session_status(response: Response) -> int:
    return 400 if response.error and response.error["code"] == jsonrpc.HEADER_MISMATCH else 200
