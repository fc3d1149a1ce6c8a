"""One live connection to a server: matches what comes back to the request that is waiting."""

import asyncio
import contextlib
import itertools
from collections.abc import Coroutine, Sequence
from typing import Any, Protocol

from mantlet import __version__
from mantlet.gateway.client import McpClient
from mantlet.gateway.upstream.attribution import Attribution
from mantlet.gateway.upstream.link import LinkFactory, NotSignedIn, ServerFailure
from mantlet.gateway.upstream.pending_request import PendingRequest
from mantlet.model import Admission, Caller, Json, Refused, object_at
from mantlet.protocol import jsonrpc, revisions, translate
from mantlet.protocol.jsonrpc import Id, Message, Notification, Response, RpcError, RpcRequest
from mantlet.system.alarm import Alarm
from mantlet.system.background import Background

OUR_INFO = {"name": "mantlet", "version": __version__}
_OPEN_QUESTIONS = 256
_PING_SECONDS = 3
_UNHEEDED_SECONDS = 30


class ConnectionEvents(Protocol):
    """Takes what belongs to no request."""

    caller: Caller | None

    def noticed(self, notification: Notification) -> None: ...

    async def asked(self, request: RpcRequest) -> Response: ...

    def answers_itself(self, request: RpcRequest) -> bool: ...

    def wants_sign_in(self, failure: NotSignedIn) -> None: ...

    def lost(self, connection: "ServerConnection", cause: str) -> None: ...


class ServerConnection:
    """Sends requests over a link, and sorts what the server sends back."""

    def __init__(
        self, name: str, connect: LinkFactory, events: ConnectionEvents, *, private: bool
    ) -> None:
        self.name = name
        self.stateless = False
        self.initialize_result: Json = {}
        """The server's answer to `initialize` or `server/discover`."""
        self.closed = False
        self._events = events
        self.is_private = private
        self._ids = itertools.count(1)
        self._waiting: dict[Id, PendingRequest] = {}
        self._by_token: dict[Id, PendingRequest] = {}
        self._questions: dict[Id, asyncio.Task[None] | None] = {}
        self._attribution = Attribution(self._waiting.values(), private=private)
        self._alarm = Alarm()
        self._background = Background()
        self.link = connect(self)

    @property
    def caller(self) -> Caller | None:
        return self._events.caller

    @property
    def capabilities(self) -> Json:
        return object_at(self.initialize_result, "capabilities")

    @property
    def busy(self) -> bool:
        return bool(self._attribution.candidates())

    # Towards the server.

    def start(
        self,
        method: str,
        params: Json,
        call: Admission | None = None,
        client: McpClient | None = None,
        *,
        stateless: bool | None = None,
        extensions: Sequence[str] = (),
    ) -> PendingRequest:
        """Send a request, under an id of ours. Whoever starts it must `finish` it.

        `extensions` are declared beside the client's capabilities, because we handle them.
        """
        if self.closed:
            raise ServerFailure(self.name, "has stopped")
        pending = PendingRequest(next(self._ids), method, call, client, self._alarm)
        self._waiting[pending.id] = pending
        if method.startswith("tasks/"):
            pending.task = params.get("taskId")
        if client is not None:
            self._attribution.started(client)
        if self.stateless if stateless is None else stateless:
            params = self._addressed(params, pending, _envelope(client, extensions))
        elif "_meta" in params:
            params = self._addressed(params, pending, {})
        self.link.send(RpcRequest(pending.id, method, params), call)
        return pending

    def finish(self, pending: PendingRequest, reason: str = "") -> None:
        """Stop waiting, and tell the server if it is still at work."""
        for request in pending.unread_requests():
            self.reply(request, _no_answer())
        if pending.answered or not self._forget(pending) or self.closed:
            return
        if pending.client is not None:
            self._attribution.abandoned(pending.client)
        params: Json = {"requestId": pending.id, **({"reason": reason} if reason else {})}
        notice = Notification("notifications/cancelled", params)
        self.link.cancel(pending.id, None if pending.method == "initialize" else notice)

    async def request(self, method: str, params: Json, timeout: float) -> Json:
        """A request of our own."""
        return await self.result(self.start(method, params), timeout)

    def request_unheeded(self, method: str, params: Json, extensions: Sequence[str] = ()) -> None:
        """A request of our own whose answer changes nothing."""

        async def request() -> None:
            with contextlib.suppress(RpcError, Refused, ServerFailure):
                pending = self.start(method, params, extensions=extensions)
                await self.result(pending, _UNHEEDED_SECONDS)

        self._background.spawn(request())

    async def result(self, pending: PendingRequest, timeout: float) -> Json:
        try:
            async with asyncio.timeout(timeout):
                while not isinstance(event := await pending.next(None), Response):
                    self.unclaimed(event)
            return event.unwrap()
        except TimeoutError:
            raise self.silent(timeout) from None
        finally:
            self.finish(pending)

    def silent(self, seconds: float) -> ServerFailure:
        """The failure of a request that timed out. A server that is stuck is then replaced."""
        if self.initialize_result:
            self._background.spawn(self._check_alive())
        return ServerFailure(self.name, f"did not answer within {seconds:g} seconds")

    def reply(
        self, request: RpcRequest, answer: Coroutine[Any, Any, Response]
    ) -> asyncio.Task[None]:
        """Answer a server's request in the background."""
        task = self._background.spawn(self._reply(request, answer))
        task.add_done_callback(lambda _: answer.close())  # if it was cancelled before it began
        if request.id in self._questions:
            self._questions[request.id] = task
        else:  # withdrawn while it waited its turn
            task.cancel()
        return task

    def unclaimed(self, message: Message | None) -> None:
        if isinstance(message, RpcRequest):
            self.reply(message, self._events.asked(message))
        elif isinstance(message, Notification):
            self._events.noticed(message)

    async def close(self, cause: str = "was stopped") -> None:
        self.closed = True
        self.failed(None, ServerFailure(self.name, cause))
        self._background.cancel()
        await self.link.close()

    def _addressed(self, params: Json, pending: PendingRequest, envelope: Json) -> Json:
        meta = {k: v for k, v in params.get("_meta", {}).items() if k not in revisions.ENVELOPE}
        token = meta.pop("progressToken", None)
        if type(token) in (int, str):
            # Clients choose their own tokens, so on a shared connection two may be the same.
            pending.token = token
            meta["progressToken"] = token if self.is_private else pending.id
            self._by_token[meta["progressToken"]] = pending
        params = {**params, "_meta": meta | envelope}
        if not params["_meta"]:
            del params["_meta"]
        return params

    def _forget(self, pending: PendingRequest) -> bool:
        if pending.token is not None:
            token = pending.token if self.is_private else pending.id
            if self._by_token.get(token) is pending:
                del self._by_token[token]
        return self._waiting.pop(pending.id, None) is not None

    async def _reply(self, request: RpcRequest, answer: Coroutine[Any, Any, Response]) -> None:
        response = await _no_answer()
        try:
            response = await answer
        except RpcError as error:
            response = Response(None, error=error.error)
        finally:
            if self._questions.pop(request.id, None) and not self.closed:
                self.link.send(Response(request.id, response.result, response.error))

    async def _check_alive(self) -> None:
        probe = "server/discover" if self.stateless else "ping"
        try:
            async with asyncio.timeout(_PING_SECONDS):
                with contextlib.suppress(RpcError, Refused):  # any answer is a sign of life
                    await self.request(probe, {}, 2 * _PING_SECONDS)
        except (TimeoutError, ServerFailure):
            self.lost("hung")

    # From the server: the link calls these.

    def received(self, message: Message, related: Id | None = None) -> None:
        if isinstance(message, Response):
            pending = None if message.id is None else self._waiting.get(message.id)
            if pending is not None:  # anything else is late or made up
                pending.answered = self._forget(pending)
                pending.put(message)
        elif isinstance(message, RpcRequest):
            self._on_request(message, related)
        elif message.method.startswith("notifications/"):
            self._on_notification(message, related)

    def failed(self, request: Id | None, error: Exception) -> None:
        if isinstance(error, NotSignedIn):
            self._events.wants_sign_in(error)
            asked = None if request is None else self._waiting.get(request)
            if asked and asked.method.startswith("tasks/"):  # its call has run, and is not repeated
                error = ServerFailure(self.name, error.cause)
        for pending in list(self._waiting.values()):
            if request in (None, pending.id):
                self._forget(pending)
                pending.put(error)

    def lost(self, cause: str) -> None:
        if not self.closed:
            self.closed = True
            self.failed(None, ServerFailure(self.name, f"{cause}; Mantlet will start it again"))
            self._events.lost(self, cause)

    def _on_notification(self, message: Notification, related: Id | None) -> None:
        method, params = message.method, message.params
        subscription = _identifier(params.get("_meta", {}), revisions.SUBSCRIPTION_ID)
        pending = None
        if method == "notifications/cancelled":
            cancelled = _identifier(params, "requestId")
            if self.stateless:  # it has torn down a subscription
                self.failed(cancelled, ServerFailure(self.name, "ended the request"))
            elif task := self._questions.pop(cancelled, None):
                task.cancel()
            return
        if method == "notifications/progress":
            pending = self._by_token.get(_identifier(params, "progressToken"))
            if pending is not None:
                message = Notification(method, {**params, "progressToken": pending.token})
            elif not related_task(params):  # only a task's progress outlasts its request
                return
        elif subscription != "":
            pending = self._waiting.get(subscription)
            if pending is None or pending.client is not None:
                return
        elif method in revisions.CHANGES:
            pass
        elif related is not None:
            pending = self._waiting.get(related)
        elif task_id := related_task(params):
            pending = self._waiting_on(task_id)
        else:
            pending = self._attribution.of_notification(stateless=self.stateless)
        if pending is None:
            self._events.noticed(message)
        else:
            pending.put(message)

    def _on_request(self, request: RpcRequest, related: Id | None) -> None:
        if request.method == "ping":
            self.link.send(Response(request.id, {}))
        elif self.stateless or len(self._questions) >= _OPEN_QUESTIONS:
            error = RpcError.of(jsonrpc.INVALID_REQUEST, "No request is accepted now.")
            self.link.send(Response(request.id, error=error.error))
        elif request.id not in self._questions:
            self._questions[request.id] = None
            if self._events.answers_itself(request):
                self._hand(request, None)
            elif related is not None:
                self._hand(request, self._waiting.get(related))
            elif task_id := related_task(request.params):
                self._hand(request, self._waiting_on(task_id))
            else:
                self._background.spawn(self._attribute(request, self._attribution.candidates()))

    async def _attribute(self, request: RpcRequest, candidates: list[PendingRequest]) -> None:
        self._hand(request, await self._attribution.of_request(candidates))

    def _hand(self, request: RpcRequest, pending: PendingRequest | None) -> None:
        if pending is None:
            self.unclaimed(request)
        else:
            pending.put(request)

    def _waiting_on(self, task: Id) -> PendingRequest | None:
        return next((t for t in self._waiting.values() if t.task == task), None)


async def _no_answer() -> Response:
    error = RpcError.of(jsonrpc.INTERNAL_ERROR, "The client did not answer.")
    return Response(None, error=error.error)


def related_task(params: Json) -> Id:
    return _identifier(object_at(params.get("_meta", {}), revisions.RELATED_TASK), "taskId")


def _identifier(parent: Json, key: str) -> Id:
    """An id that is safe to look up. Anything else gives "", which we never use as one."""
    value: Id = parent.get(key, "")
    return value if type(value) in (int, str) else ""


def _envelope(client: McpClient | None, extensions: Sequence[str]) -> Json:
    declared = translate.capabilities_for(
        revisions.STATELESS, client.capabilities if client else {}
    )
    if extensions:
        ours: Json = {extension: {} for extension in extensions}
        declared["extensions"] = {**object_at(declared, "extensions"), **ours}
    envelope: Json = {
        revisions.PROTOCOL_VERSION: revisions.STATELESS,
        revisions.CLIENT_INFO: client.info if client and client.info else OUR_INFO,
        revisions.CLIENT_CAPABILITIES: declared,
    }
    if client is not None and client.log_level is not None:
        envelope[revisions.LOG_LEVEL] = client.log_level
    return envelope
