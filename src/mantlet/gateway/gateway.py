"""Answers a client's requests: a table from each method of MCP to what we do with it."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence

from mantlet.engine import Engine
from mantlet.engine.reload import Reloader
from mantlet.gateway.client import Exchange, McpClient, McpSession
from mantlet.gateway.dispatch import Dispatcher
from mantlet.gateway.methods.initialize import answer_initialize, server_info, with_changing_tools
from mantlet.gateway.methods.lists import Lists
from mantlet.gateway.methods.notifications import Notifications
from mantlet.gateway.methods.request_state import RequestStates
from mantlet.gateway.methods.sign_in import SignInOffers
from mantlet.gateway.methods.subscriptions import Subscriptions
from mantlet.gateway.methods.tasks import Tasks
from mantlet.gateway.routing import Router
from mantlet.gateway.upstream.connection import OUR_INFO
from mantlet.gateway.upstream.link import ServerFailure
from mantlet.gateway.upstream.pool import ServerPool
from mantlet.gateway.upstream.supervisor import Server, Supervisor, Upstream
from mantlet.mcp_calls import new_request
from mantlet.model import Caller, Json, Refused, object_at
from mantlet.protocol import headers, jsonrpc, revisions, translate
from mantlet.protocol.jsonrpc import Notification, Response, RpcError, with_meta
from mantlet.system.background import Background

log = logging.getLogger("mantlet")

Handler = Callable[[Exchange], Awaitable[Json]]

_LEVEL_SECONDS = 5


class Gateway:
    """Serves MCP for the configured servers, whichever transport a client uses."""

    def __init__(self, reloader: Reloader, *, state_key: bytes, one_client: bool) -> None:
        """It has no servers until it is told to `serve` some."""
        self.engine = engine = reloader.current.engine
        self.store = reloader.store
        self._reloader = reloader
        self._background = Background()
        self._tasks = Tasks(None if one_client else engine.admissions)
        self.request_states = RequestStates(state_key)
        self._dispatcher = Dispatcher(self.request_states, self._tasks)
        self._notifications = Notifications(self._tasks, self._serves)
        self._pool = ServerPool((), self._notifications, one_client=one_client)
        self._router = Router(self._pool)
        self._sign_in_offers = SignInOffers(self._pool)
        self._subscriptions = subscriptions = Subscriptions(
            self._pool,
            self._router,
            self._dispatcher,
            self._tasks,
            self._notifications,
            reloads=reloader.follows_file,
        )
        lists = Lists(self._pool, self._dispatcher, self._tasks)
        self._handlers: dict[str, Handler] = {
            **dict.fromkeys(revisions.LISTS, lists.page),
            **dict.fromkeys(("initialize", "server/discover"), self._initialize),
            **{f"tasks/{verb}": self._task for verb in ("get", "result", "update", "cancel")},
            "ping": self._ping,
            "logging/setLevel": self._set_log_level,
            "tools/call": self._call_tool,
            "prompts/get": self._get_prompt,
            "resources/read": self._read_resource,
            "completion/complete": self._complete,
            "resources/subscribe": lambda asked: subscriptions.subscribe(asked, _subject(asked)),
            "resources/unsubscribe": lambda asked: subscriptions.unsubscribe(
                asked, _subject(asked)
            ),
            "subscriptions/listen": subscriptions.listen,
        }

    def serve(self, servers: Sequence[Server], engine: Engine) -> None:
        """Offer these servers from now on, and tell the clients that their lists have changed."""
        if engine is not self.engine or not self._pool.servers:
            engine.servers.on_change.append(self._notifications.announce_lists)
            engine.servers.on_stale.append(self._pool.forget_definitions)
        self.engine = engine
        self._pool.serve(servers)
        self._notifications.announce_lists()

    async def answer(self, exchange: Exchange) -> Response:
        """Raises nothing but cancellation."""
        request, client = exchange.request, exchange.client
        try:
            if self._reloader.is_behind():
                await self._reloader.catch_up()
            result = await self._dispatch(exchange)
            result = translate.result_for(client.revision, request.method, result)
            if isinstance(client, McpSession) and request.method == "initialize":
                self._subscriptions.hear_lists(client)
            return Response(request.id, self._signed(client, result))
        except RpcError as error:
            await self._record_unjudged(exchange, error)
            shown = translate.error_for(client.revision, translate.with_message(error.error))
            return Response(request.id, error=shown)
        except Exception:
            log.exception("%s failed", request.method[:64])
            failed = RpcError.of(jsonrpc.INTERNAL_ERROR, "Mantlet failed; its log says why.")
            return Response(request.id, error=failed.error)

    def notice(self, session: McpSession, notification: Notification) -> None:
        """A client's notification reaches only the connections that are its own."""
        if notification.method == "notifications/initialized":
            session.ready.set()
        elif notification.method in revisions.CLIENT_NOTICES:
            for supervisor in self._pool.owned_by(session):
                if supervisor.upstream is not None and not supervisor.upstream.connection.stateless:
                    supervisor.upstream.connection.link.send(notification)

    def unreadable(self, caller: Caller, refused: Refused) -> None:
        """A transport has refused a message that it could not parse."""
        self._background.spawn(self.engine.reject(new_request(caller, "", "", "", {}), refused))

    def connected(self) -> dict[str, bool]:
        """For each server that has been tried, whether any client has a connection to it."""
        found: dict[str, bool] = {}
        for supervisor in self._pool.supervisors():
            name, upstream = supervisor.server.name, supervisor.upstream
            found[name] = found.get(name) or (upstream is not None and not upstream.stands_in)
        return found

    def open_session(self, session: McpSession) -> None:
        self._subscriptions.open_session(session)

    def resume_session(self, session: McpSession) -> None:
        """Serve a session that shook hands with another process."""
        session.ready.set()
        self.open_session(session)
        self._subscriptions.hear_lists(session)

    async def connect(self, session: McpSession) -> None:
        """Open a session's connections to the servers, as its handshake would."""
        await self._pool.each(session, lambda _: asyncio.sleep(0))

    def close_session(self, session: McpSession) -> None:
        session.close()
        self._subscriptions.close_session(session)
        self._pool.release(session)

    def end_streams(self) -> None:
        """Let the requests end that otherwise never would."""
        self._subscriptions.end_streams()

    async def close(self) -> None:
        await self._background.wait()
        await self.request_states.close()
        self._notifications.close()
        await self._pool.close()

    async def _dispatch(self, exchange: Exchange) -> Json:
        method = exchange.request.method
        foreign = (
            revisions.HANDSHAKE_ONLY if exchange.client.stateless else revisions.STATELESS_ONLY
        )
        handler = None if method in foreign else self._handlers.get(method)
        if method not in self._handlers and self._servers_for(method):
            handler = None if method in foreign else self._extra
        if handler is None:
            raise RpcError.of(jsonrpc.METHOD_NOT_FOUND, f"Method not found: {method[:64]}")
        if self.request_states.is_resuming(exchange):
            handler = self.request_states.resume
        try:
            return await self._sign_in_offers.run(handler, exchange)
        except Refused as refused:
            raise RpcError.refusing(self.engine.contact.refusal(exchange.caller, refused)) from None
        except ServerFailure as failure:
            text = self.engine.contact.text(exchange.caller, str(failure))
            if method != "tools/call":
                raise RpcError.of(jsonrpc.INTERNAL_ERROR, text) from None
            await self._record_unjudged(exchange, failure)
            return {"isError": True, "content": [{"type": "text", "text": text}]}

    async def _record_unjudged(self, exchange: Exchange, error: RpcError | ServerFailure) -> None:
        """A call that never got as far as the engine belongs in the audit log all the same."""
        request = exchange.request
        if exchange.judged or request.method not in revisions.MAY_ASK:
            return
        data = object_at(error.error, "data") if isinstance(error, RpcError) else {}
        rule = object_at(data, jsonrpc.DECISION).get("rule", "wire.undeliverable")
        name = request.params.get(revisions.NAME_PARAMETER[request.method])
        call = new_request(
            exchange.caller, "", request.method, name if type(name) is str else "", {}
        )
        await self.engine.reject(call, Refused(rule, str(error)))

    def _signed(self, client: McpClient, result: Json) -> Json:
        """A stateless result names its server; among several, that is us."""
        only = self._pool.only
        if not client.stateless or (only and revisions.SERVER_INFO in result.get("_meta", ())):
            return result
        supervisor = self._pool.existing(only, client) if only else None
        upstream = supervisor.upstream if supervisor else None
        info = server_info(upstream.connection.initialize_result) if upstream else None
        return with_meta(result, {revisions.SERVER_INFO: info or OUR_INFO})

    def _serves(self, supervisor: Supervisor, client: McpClient) -> bool:
        return self._pool.existing(supervisor.server, client) is supervisor

    def _forward(
        self,
        exchange: Exchange,
        upstream: Upstream,
        name: str,
        definition: Json | None = None,
        own: Json | None = None,
    ) -> Awaitable[Json]:
        """`own` holds the parameters that the server knows under other values."""
        request = exchange.request
        params = {**request.params, **(own or {})}
        call = new_request(
            exchange.caller, upstream.server.name, request.method, name, params, definition
        )
        return self._dispatcher.forward(exchange, upstream, call)

    async def _initialize(self, exchange: Exchange) -> Json:
        result = await answer_initialize(exchange, self._pool, self._dispatcher)
        return with_changing_tools(result) if self._reloader.follows_file else result

    async def _ping(self, exchange: Exchange) -> Json:
        return {}

    async def _set_log_level(self, exchange: Exchange) -> Json:
        level = exchange.request.params.get("level")
        exchange.client.set_log_level(level)
        for supervisor in self._pool.owned_by(exchange.client):
            connection = supervisor.upstream.connection if supervisor.upstream else None
            if connection and not connection.stateless and "logging" in connection.capabilities:
                with contextlib.suppress(RpcError, ServerFailure):  # we filter by level as well
                    await connection.request("logging/setLevel", {"level": level}, _LEVEL_SECONDS)
        return {}

    async def _call_tool(self, exchange: Exchange) -> Json:
        upstream, name, tool = await self._router.named(exchange, "tools/list", _subject(exchange))
        if tool is not None and exchange.headers is not None:
            params, required = exchange.request.params, exchange.client.stateless
            try:
                headers.check_parameters(exchange.headers, params, tool, required=required)
            except Refused as refused:
                raise RpcError.refusing(refused, jsonrpc.HEADER_MISMATCH) from None
        result = await self._forward(exchange, upstream, name, tool, {"name": name})
        self._router.note_links(exchange, upstream.server, result)
        return result

    async def _get_prompt(self, exchange: Exchange) -> Json:
        upstream, name, prompt = await self._prompt(exchange, _subject(exchange))
        return await self._forward(exchange, upstream, name, prompt, {"name": name})

    async def _prompt(self, exchange: Exchange, asked: str) -> tuple[Upstream, str, Json]:
        upstream, name, prompt = await self._router.named(exchange, "prompts/list", asked)
        if prompt is None:
            raise RpcError.of(jsonrpc.INVALID_PARAMS, f"Unknown prompt {asked[:128]!r}.")
        return upstream, name, prompt

    async def _read_resource(self, exchange: Exchange) -> Json:
        uri = _subject(exchange)
        return await self._forward(exchange, await self._router.resource(exchange, uri), uri)

    async def _complete(self, exchange: Exchange) -> Json:
        ref = object_at(exchange.request.params, "ref")
        if ref.get("type") == "ref/prompt":
            upstream, name, prompt = await self._prompt(exchange, _string(ref, "name"))
            return await self._forward(
                exchange, upstream, name, prompt, {"ref": {**ref, "name": name}}
            )
        if ref.get("type") != "ref/resource":
            raise RpcError.of(jsonrpc.INVALID_PARAMS, '"ref" must be a ref/prompt or ref/resource.')
        uri = _string(ref, "uri")
        return await self._forward(exchange, await self._router.resource(exchange, uri), uri)

    async def _task(self, exchange: Exchange) -> Json:
        if exchange.client.stateless:
            exchange.client.require_extension(revisions.TASKS_EXTENSION)
        task_id = _subject(exchange)
        task = await self._tasks.of(exchange.client, task_id, self._pool)
        request, caller = exchange.request, exchange.caller
        server, params = task.call.request.server, request.params
        call = new_request(caller, server, request.method, task_id, params, origin=task.call)
        return await self._dispatcher.forward(exchange, await task.supervisor.open(caller), call)

    async def _extra(self, exchange: Exchange) -> Json:
        server = self._servers_for(exchange.request.method)[0]
        return await self._forward(exchange, await self._pool.open(server, exchange.client), "")

    def _servers_for(self, method: str) -> list[Server]:
        """Those that take this method from outside MCP."""
        return [one for one in self._pool.servers.values() if method in one.settings.methods]


def _subject(exchange: Exchange) -> str:
    request = exchange.request
    return _string(request.params, revisions.NAME_PARAMETER[request.method])


def _string(parent: Json, key: str) -> str:
    value = parent.get(key)
    if type(value) is not str:
        raise RpcError.of(jsonrpc.INVALID_PARAMS, f'"{key}" must be a string.')
    return value
