"""The `requestState` that a stateless client holds between the rounds of one call.

It is always ours: a server's state under our seal, the key to a `SuspendedCall`, or an approval.
All are bound to the caller, because the server sees one credential and cannot tell callers apart.
"""

import asyncio
import hmac
import itertools
import secrets
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec.structs import replace

from mantlet.gateway.client import Exchange, McpClient
from mantlet.gateway.upstream.link import ServerFailure
from mantlet.mcp_calls.elicitation import APPROVAL_STATE
from mantlet.model import Json, Refused, Request, object_at
from mantlet.protocol import jsonrpc, strict, translate
from mantlet.protocol.jsonrpc import Response, RpcError
from mantlet.system.background import Background

_SEALED, _SUSPENDED = "s.", "b."
_ANSWER_SECONDS = 600
_MAX_SUSPENDED = 4096


class SuspendedCall:
    """Keeps a handshake server's call open while a stateless client goes away to answer it."""

    def __init__(self, exchange: Exchange) -> None:
        self.binding = _binding(exchange)
        self._client = exchange.client
        self._exchange: Exchange | None = exchange
        self._keys = itertools.count(1)
        self._open: dict[str, tuple[Json, asyncio.Future[Response]]] = {}
        self._changed = asyncio.Event()
        self._work: asyncio.Task[Json]

    @property
    def client(self) -> McpClient:
        return self._client

    def notify(self, method: str, params: Json) -> None:
        if self._exchange is None:
            return
        if "progressToken" in params:  # each round brings its own
            token = self._exchange.request.params["_meta"].get("progressToken")
            if token is None:
                return
            params = {**params, "progressToken": token}
        self._exchange.notify(method, params)

    async def ask(self, method: str, params: Json) -> Response:
        key = f"input-{next(self._keys)}"
        answer: asyncio.Future[Response] = asyncio.get_running_loop().create_future()
        self._open[key] = translate.input_request(method, params), answer
        self._changed.set()
        try:
            return await answer
        finally:
            self._open.pop(key, None)

    def begin(self, work: asyncio.Task[Json]) -> None:
        self._work = work
        work.add_done_callback(lambda _: self._changed.set())

    def resume(self, exchange: Exchange) -> None:
        self._exchange = exchange
        for key, answer in object_at(exchange.request.params, "inputResponses").items():
            if key in self._open and type(answer) is dict:
                waiting = self._open.pop(key)[1]
                if not waiting.done():
                    waiting.set_result(Response(None, answer))

    def cancel(self, reason: object = None) -> None:
        self._work.cancel(reason)
        for _, answer in self._open.values():
            answer.cancel()

    async def wait(self) -> tuple[Json | None, Json]:
        """The call's result, or else the questions that are open."""
        while not (self._work.done() or self._open):
            self._changed.clear()
            await self._changed.wait()
        if not self._open:  # an open question comes first: it may be a neighbouring call's
            return self._work.result(), {}
        self._exchange = None
        return None, {key: question for key, (question, _) in self._open.items()}


class RequestStates:
    """Seals and checks each `requestState`, and keeps the calls that wait for input."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._suspended: dict[str, tuple[SuspendedCall, asyncio.TimerHandle, asyncio.Event]] = {}
        self._background = Background(expected=(RpcError, ServerFailure))

    def seal(self, call: Request, result: Json) -> Json:
        state = result.get("requestState")
        if type(state) is not str:
            return result
        return {**result, "requestState": f"{_SEALED}{self._seal(call, state)}.{state}"}

    def unsealed(self, call: Request) -> Request:
        """The request with the server's own state in place of ours."""
        sealed = call.params.get("requestState")
        if sealed is None or str(sealed).startswith(APPROVAL_STATE):  # `run_call` takes that out
            return call
        seal, _, state = str(sealed).removeprefix(_SEALED).partition(".")
        if not hmac.compare_digest(seal.encode(), self._seal(call, state).encode()):
            raise _unknown_state()
        if state.startswith(APPROVAL_STATE):  # a server's form must not pass for ours
            raise _unknown_state()
        return replace(call, params={**call.params, "requestState": state})

    async def run_suspendable(
        self, exchange: Exchange, work: Callable[[SuspendedCall], Coroutine[Any, Any, Json]]
    ) -> Json:
        call = SuspendedCall(exchange)
        call.begin(self._background.spawn(work(call)))
        return await self._wait(call)

    def is_resuming(self, exchange: Exchange) -> bool:
        state = exchange.request.params.get("requestState")
        return type(state) is str and state.startswith(_SUSPENDED)

    def end_of(self, state: object) -> asyncio.Event | None:
        """If a call waits here under this state, an event for when it is resumed or expires."""
        waiting = self._suspended.get(state) if type(state) is str else None
        return waiting[2] if waiting else None

    async def resume(self, exchange: Exchange) -> Json:
        state = exchange.request.params["requestState"]
        if state not in self._suspended or self._suspended[state][0].binding != _binding(exchange):
            raise _unknown_state()
        call = self._take(state)
        exchange.judged = True
        call.resume(exchange)
        return await self._wait(call)

    async def close(self) -> None:
        self._background.cancel()
        await self._background.wait()

    async def _wait(self, call: SuspendedCall) -> Json:
        try:
            result, questions = await call.wait()
        except asyncio.CancelledError as cancelled:
            call.cancel(*cancelled.args[:1])
            raise
        if result is not None:
            return result
        if len(self._suspended) >= _MAX_SUSPENDED:
            call.cancel()
            raise RpcError.of(jsonrpc.INTERNAL_ERROR, "Too many calls are waiting for input.")
        state = _SUSPENDED + secrets.token_urlsafe(24)
        expiry = asyncio.get_running_loop().call_later(_ANSWER_SECONDS, self._expire, state)
        self._suspended[state] = call, expiry, asyncio.Event()
        return {"resultType": "input_required", "inputRequests": questions, "requestState": state}

    def _expire(self, state: str) -> None:
        self._take(state).cancel("The client did not come back.")

    def _take(self, state: str) -> SuspendedCall:
        call, expiry, ended = self._suspended.pop(state)
        expiry.cancel()
        ended.set()
        return call

    def _seal(self, call: Request, state: str) -> str:
        sealed = strict.dumps([call.caller.id, call.server, call.method, call.name, state])
        return hmac.digest(self._key, sealed, "sha256").hex()


def _binding(exchange: Exchange) -> tuple[object, ...]:
    params = exchange.request.params
    about = params.get("name"), params.get("uri"), params.get("arguments") or {}
    return exchange.caller.id, exchange.request.method, *about


def _unknown_state() -> RpcError:
    refused = Refused(
        "wire.request_state",
        "its requestState is unknown, used, expired or for another call. Start the call again.",
    )
    return RpcError.refusing(refused, jsonrpc.INVALID_PARAMS)
