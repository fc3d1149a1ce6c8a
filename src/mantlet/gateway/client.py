"""The client's side: what it has told us about itself, and how to reach it."""

import asyncio
import itertools
import secrets
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Protocol

from msgspec.structs import replace

from mantlet.model import Caller, Json, Refused, object_at
from mantlet.protocol import jsonrpc, revisions
from mantlet.protocol.jsonrpc import Id, Message, Notification, Response, RpcError, RpcRequest

Send = Callable[[Message], None]

MAX_RUNNING = 4096
_RANK = {level: rank for rank, level in enumerate(revisions.LOG_LEVELS)}


class McpClient:
    """A stateless client, as one request describes it."""

    stateless = True

    def __init__(
        self, key: str, caller: Caller, revision: str, capabilities: Json, info: Json
    ) -> None:
        self.key = key
        """Clients with one key use one connection to a server that is not shared."""
        self.caller = caller
        self.revision = revision
        self.capabilities = capabilities
        self.info = info
        self.log_level: str | None = None

    def wants_log(self, level: object) -> bool:
        return self.log_level is not None and _RANK.get(str(level), 0) >= _RANK[self.log_level]

    def set_log_level(self, level: object) -> None:
        if level not in revisions.LOG_LEVELS:
            levels = ", ".join(revisions.LOG_LEVELS)
            raise RpcError.of(jsonrpc.INVALID_PARAMS, f"The log level must be one of: {levels}.")
        self.log_level = str(level)

    def require_extension(self, extension: str) -> None:
        if extension not in object_at(self.capabilities, "extensions"):
            raise RpcError.of(
                jsonrpc.MISSING_CAPABILITY,
                f"Declare the extension {extension} in the request's capabilities.",
                {"requiredCapabilities": {"extensions": {extension: {}}}},
            )

    def can_answer(self, method: str, params: Json) -> bool:
        capability = revisions.INPUT_CAPABILITY.get(method)
        if capability is None:
            return not self.stateless
        modes = object_at(self.capabilities, capability)
        if params.get("mode") == "url":
            return "url" in modes
        if capability == "sampling" and (params.get("tools") or params.get("toolChoice")):
            return "tools" in modes
        if capability == "elicitation" and "url" in modes:
            return "form" in modes
        return self.capabilities.get(capability) is not None


class McpSession(McpClient):
    """A client that has shaken hands, and so can be sent requests."""

    stateless = False

    def __init__(self, key: str, caller: Caller, hello: Json, send: Send) -> None:
        asked = hello.get("protocolVersion")
        revision = asked if asked in revisions.HANDSHAKE else revisions.HANDSHAKE[0]
        capabilities, info = object_at(hello, "capabilities"), object_at(hello, "clientInfo")
        super().__init__(key, caller, str(revision), capabilities, info)
        self.log_level = "debug"
        self.hello = hello
        self.send = send
        """For messages that belong to no request."""
        self.ready = asyncio.Event()
        self._is_closed = False
        self._ids = itertools.count(1)
        self._prefix = f"mantlet-{secrets.token_hex(6)}"  # other replicas ask this client too
        self._asked: dict[Id, asyncio.Future[Response]] = {}

    async def ask(self, method: str, params: Json, send: Send | None = None) -> Response:
        if send is None:
            await self.ready.wait()
        if self._is_closed:
            return Response(None, error=_gone())
        request = RpcRequest(f"{self._prefix}-{next(self._ids)}", method, params)
        answer: asyncio.Future[Response] = asyncio.get_running_loop().create_future()
        self._asked[request.id] = answer
        try:
            (send or self.send)(request)
            return await answer
        except asyncio.CancelledError:
            self.send(Notification("notifications/cancelled", {"requestId": request.id}))
            raise
        finally:
            del self._asked[request.id]

    def answered(self, response: Response) -> bool:
        """Whether the question was asked here."""
        answer = None if response.id is None else self._asked.get(response.id)
        if answer is not None and not answer.done():
            answer.set_result(response)
        return answer is not None

    def close(self) -> None:
        self._is_closed = True
        self.ready.set()
        for request in self._asked:
            self.answered(Response(request, error=_gone()))


class ClientChannel(Protocol):
    """The client's end of one call."""

    @property
    def client(self) -> McpClient: ...

    def notify(self, method: str, params: Json) -> None: ...

    async def ask(self, method: str, params: Json) -> Response: ...


class Exchange:
    """One request from a client, and the way back for what belongs to it."""

    __slots__ = ("caller", "client", "headers", "judged", "request", "send")

    def __init__(
        self,
        client: McpClient,
        caller: Caller,
        request: RpcRequest,
        send: Send,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.client = client
        self.caller = _versioned(caller, str(client.info.get("version", ""))[:64])
        self.request = request
        self.send = send
        self.headers = headers
        self.judged = False
        """Whether it has reached the engine."""

    def notify(self, method: str, params: Json) -> None:
        self.send(Notification(method, params))

    async def ask(self, method: str, params: Json) -> Response:
        if not isinstance(self.client, McpSession):
            raise cannot_answer(method)
        return await self.client.ask(method, params, self.send)


class RequestsInFlight:
    """One client's requests that are under way, so that it can cancel them by id."""

    def __init__(self) -> None:
        self._by_id: dict[Id, asyncio.Task[None]] = {}

    def __len__(self) -> int:
        return len(self._by_id)

    def check_room(self, request: Id) -> None:
        if request in self._by_id:
            refused = Refused("wire.duplicate_id", "its id is still in use. Choose a new one.")
            raise RpcError.refusing(refused)
        if len(self._by_id) >= MAX_RUNNING:
            refused = Refused(
                "limit.running", f"{MAX_RUNNING} requests are under way. Wait for an answer."
            )
            raise RpcError.refusing(refused)

    def add(self, request: Id, task: asyncio.Task[None]) -> None:
        self._by_id[request] = task

    def remove(self, request: Id) -> None:
        """Its own task calls this. If that was cancelled, the id may be another's by now."""
        if self._by_id.get(request) is asyncio.current_task():
            del self._by_id[request]

    def cancel_one(self, params: Json) -> bool:
        """Whether the request was under way here."""
        request: Any = params.get("requestId")
        task = self._by_id.pop(request, None) if type(request) in (int, str) else None
        if task is not None:
            reason = params.get("reason")
            task.cancel(reason if type(reason) is str else None)
        return task is not None

    def cancel(self) -> None:
        while self._by_id:
            self._by_id.popitem()[1].cancel()


@lru_cache(4096)
def _versioned(caller: Caller, version: str) -> Caller:
    """One object for one caller, which the policy's caches find at a glance."""
    return replace(caller, client_version=version)


def _gone() -> Json:
    return RpcError.of(jsonrpc.INTERNAL_ERROR, "The client has left.").error


def cannot_answer(method: str) -> RpcError:
    return RpcError.of(jsonrpc.METHOD_NOT_FOUND, f"The client cannot answer {method} here.")


def is_stateless(request: RpcRequest) -> bool:
    revision = request.params.get("_meta", {}).get(revisions.PROTOCOL_VERSION)
    return revision is not None and revision not in revisions.HANDSHAKE


def client_name(info: Json) -> str:
    return str(info.get("name", ""))[:128]


def read_envelope(request: RpcRequest) -> Json:
    """The `_meta` of a request that comes without a session."""
    meta: Json = request.params.get("_meta", {})
    if (
        type(meta.get(revisions.PROTOCOL_VERSION)) is not str
        or type(meta.get(revisions.CLIENT_CAPABILITIES)) is not dict
    ):
        refused = Refused(
            "wire.no_session",
            f"send initialize first, or put {revisions.PROTOCOL_VERSION} and "
            f"{revisions.CLIENT_CAPABILITIES} in each request's _meta.",
        )
        raise RpcError.refusing(refused, jsonrpc.INVALID_PARAMS)
    return meta


def stateless_client(envelope: Json, key: str, caller: Caller) -> McpClient:
    revision = envelope[revisions.PROTOCOL_VERSION]
    if revision != revisions.STATELESS:
        raise unsupported(revision)
    info = object_at(envelope, revisions.CLIENT_INFO)
    client = McpClient(key, caller, revision, envelope[revisions.CLIENT_CAPABILITIES], info)
    if (level := envelope.get(revisions.LOG_LEVEL)) is not None:
        client.set_log_level(level)
    return client


def already_initialized() -> RpcError:
    refused = Refused("wire.initialized", "this session has had its initialize. Open a new one.")
    return RpcError.refusing(refused)


def unsupported(revision: str | None) -> RpcError:
    return RpcError.of(
        jsonrpc.UNSUPPORTED_VERSION,
        f"Unsupported protocol version. Use {revisions.STATELESS}, or send initialize.",
        {"supported": list(revisions.ALL), "requested": revision},
    )
