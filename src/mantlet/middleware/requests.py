"""Takes each request through the engine to its handler, and the answer back through it."""

import contextlib
import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from mcp.server import MCPMessage, OutgoingMiddleware, SendNext
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared._middleware import dump_result
from mcp.shared.exceptions import MCPError
from mcp.shared.jsonrpc_dispatcher import handler_exception_to_error_data
from msgspec import structs

from mantlet.engine import Engine
from mantlet.mcp_calls import new_request, release_interim, run_call
from mantlet.mcp_calls.requests import kind_of, new_notice
from mantlet.mcp_calls.results import refusal
from mantlet.middleware.callers import caller_of
from mantlet.middleware.current import Serving, serving
from mantlet.middleware.definitions import Definitions
from mantlet.middleware.person import escape_state, person_at, unescape_state
from mantlet.middleware.refusals import noting_refusal, raise_refusal
from mantlet.middleware.runtime import Runtime
from mantlet.model import Admission, Caller, Json, Refused, Request, object_at
from mantlet.protocol import jsonrpc, revisions, strict
from mantlet.protocol.jsonrpc import RpcError

Context = ServerRequestContext[Any, Any]

_UNJUDGED = frozenset({"ping", "logging/setLevel", "resources/unsubscribe"})
"""These touch nothing, but still need a caller."""
_JUDGED = frozenset(
    {
        *("initialize", "server/discover", "completion/complete"),
        *("resources/subscribe", "subscriptions/listen"),
        *revisions.MAY_ASK,
        *revisions.LISTS,
    }
) - {"tasks/list"}
"""Any other method is unknown unless the config lists it. Tasks are too: nothing here tracks
who owns one."""
_NOBODY = Caller("", "")


class EngineMiddleware:
    """An SDK `ServerMiddleware`. `decode` does to a tool's arguments what the server will."""

    def __init__(
        self, server: Server[Any], runtime: Runtime, decode: Callable[[str, Json], Json] | None
    ) -> None:
        self._server = server
        self._runtime = runtime
        self._decode = decode
        self._definitions = Definitions(server)
        self._methods = _JUDGED | set(runtime.settings.servers[runtime.name].methods)

    async def __call__(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        try:
            result = await self._answer(ctx, call_next)
        except RpcError as error:
            raise MCPError(error.code, str(error), error.error.get("data")) from None
        # The SDK adds no envelope to a result that middleware wrote, such as a refusal.
        if ctx.protocol_version >= revisions.STATELESS:
            result = {"resultType": "complete", **result}
        if "cacheScope" in result:
            result = {**result, "cacheScope": "private"}  # another caller may see less
        return result

    async def _answer(self, ctx: Context, call_next: CallNext) -> Json:
        engine = (await self._runtime.opened()).engine
        request = new_request(_NOBODY, self._runtime.name, ctx.method, "", {})
        try:
            caller = caller_of(ctx, tokens=self._runtime.settings.auth is not None)
            request = structs.replace(request, caller=caller)
            if ctx.request_id is None or ctx.method in _UNJUDGED:
                return dump_result(await call_next(ctx))
            if ctx.method not in self._methods:
                raise RpcError.of(jsonrpc.METHOD_NOT_FOUND, f"Method not found: {ctx.method[:64]}")
            request = await self._described(engine, caller, ctx, call_next)
        except Refused as refused:
            return refusal(request, await engine.reject(request, refused))
        handle = partial(self._handle, engine, ctx, call_next)
        return await run_call(engine, request, handle, lambda: person_at(ctx))

    async def _described(
        self, engine: Engine, caller: Caller, ctx: Context, call_next: CallNext
    ) -> Request:
        """What the engine is to judge."""
        method, params = ctx.method, dict(ctx.params or {})
        name = _subject(method, params)
        arguments = params.get("arguments")
        if method == "tools/call" and self._decode and type(arguments) is dict:
            params["arguments"] = self._decode(name, arguments)
        params = _exact(params, self._runtime.settings.limits.message_bytes)
        request, definition = new_request(caller, self._runtime.name, method, name, params), None
        if request.kind == "tool":
            definition = await self._definitions.tool(request, ctx, call_next)
        elif request.kind in ("prompt", "prompt_completion"):
            definition = await self._definitions.listed("prompts/list", name, ctx, call_next)
            if definition is None:
                raise RpcError.of(jsonrpc.INVALID_PARAMS, f"Unknown prompt {name[:128]!r}.")
        elif method == "tools/list":
            self._definitions.forget()
        elif method == "subscriptions/listen":
            params = {**params, "notifications": await _allowed_notifications(engine, request)}
        return structs.replace(request, params=params, definition=definition)

    async def _handle(
        self, engine: Engine, ctx: Context, call_next: CallNext, call: Admission
    ) -> Json:
        current = Serving(self._server, engine, call)
        outgoing = OutgoingMiddleware(partial(_interim, current))
        params = _inexact(unescape_state(call.request.params))
        try:
            with serving(current), noting_refusal():
                result = dump_result(await outgoing(replace(ctx, params=params), call_next))
        except Exception as error:
            await raise_refusal(current)
            if (data := handler_exception_to_error_data(error)) is not None:
                raise RpcError(data.model_dump(mode="json", exclude_none=True)) from None
            raise
        # A handler that caught the refusal and went on, as a filter does, keeps its own answer.
        if result.get("isError") is True:
            await raise_refusal(current)
        return escape_state(result)


async def _interim(current: Serving, message: MCPMessage, send: SendNext) -> Json:
    """Progress, logs and questions reach the client too, and its answers reach the handler."""
    engine, call = current.engine, current.call
    if message.method in revisions.CHANGES:  # which the caller must still be allowed to hear
        caller = call.request.caller
        if caller.token is not None and caller.token.expires < time.time():
            return {}
        call = engine.admit_notice(new_notice(caller, call.request.server, message.method))
    try:
        params = await release_interim(engine, call, dict(message.params))
    except Refused:
        if message.is_notification:
            return {}
        raise
    answer = await send(replace(message, params=params))
    if message.is_notification:
        return answer
    try:
        return _inexact(await engine.admit_input(call, answer))
    except Refused as refused:
        current.refused = refused
        raise


async def _allowed_notifications(engine: Engine, call: Request) -> Json:
    """Each resource is judged as a subscription of its own, and left out if refused."""

    async def nothing(_: Admission) -> Json:
        return {}

    wanted = dict(object_at(call.params, "notifications"))
    uris = wanted.pop("resourceSubscriptions", None) or []
    if type(uris) is not list or any(type(uri) is not str for uri in uris):
        raise RpcError.of(jsonrpc.INVALID_PARAMS, '"resourceSubscriptions" must list strings.')
    # Only known keys go on: a server may read another spelling as a resource or a task.
    wanted = {key: value for key, value in wanted.items() if key.endswith("ListChanged")}
    for uri in dict.fromkeys(uris):
        with contextlib.suppress(RpcError):
            single = new_request(call.caller, call.server, "resources/subscribe", uri, {"uri": uri})
            await run_call(engine, single, nothing)
            wanted.setdefault("resourceSubscriptions", []).append(uri)
    return wanted


def _subject(method: str, params: Json) -> str:
    key = revisions.NAME_PARAMETER.get(method)
    if method == "completion/complete":
        key = "name" if kind_of(method, params) == "prompt_completion" else "uri"
        params = object_at(params, "ref")
    name = params.get(key) if key else ""
    if type(name) is not str:
        raise RpcError.of(jsonrpc.INVALID_PARAMS, f'"{key}" must be a string.')
    return name


def _exact(params: Json, limit: int) -> Json:
    """Hold what the SDK has parsed to the gateway's rules on size, depth, numbers and text."""
    data = json.dumps(params, ensure_ascii=False).encode(errors="surrogatepass")
    if len(data) > limit:
        raise strict.too_large(limit)
    exact: Json = strict.loads(data)
    return exact


def _inexact(params: Json) -> Json:
    """Handlers expect floats, not decimals."""
    plain: Json = json.loads(strict.dumps(params))
    return plain
