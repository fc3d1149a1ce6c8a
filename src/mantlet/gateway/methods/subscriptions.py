"""Clients' subscriptions, in both generations."""

import asyncio
import contextlib
from functools import partial

from mantlet.gateway.client import Exchange, Session
from mantlet.gateway.dispatch import Dispatcher
from mantlet.gateway.methods.listener import Listener
from mantlet.gateway.methods.notifications import Notifications
from mantlet.gateway.methods.tasks import Tasks
from mantlet.gateway.routing import Router
from mantlet.gateway.upstream.link import ServerFailure
from mantlet.gateway.upstream.pool import ServerPool
from mantlet.gateway.upstream.supervisor import Live
from mantlet.mcp_calls import new_request
from mantlet.model import Json, object_at
from mantlet.protocol import jsonrpc, revisions
from mantlet.protocol.jsonrpc import Message, RpcError

_RESOURCES, _TASKS = "resourceSubscriptions", "taskIds"


class Subscriptions:
    def __init__(
        self,
        pool: ServerPool,
        router: Router,
        dispatcher: Dispatcher,
        tasks: Tasks,
        notifications: Notifications,
    ) -> None:
        self._pool = pool
        self._router = router
        self._dispatcher = dispatcher
        self._tasks = tasks
        self._notifications = notifications
        self._sessions: dict[str, Listener] = {}
        self._ending = asyncio.Event()

    def open_session(self, session: Session) -> None:
        listener = Listener(session, session.send, set())
        self._sessions[session.key] = listener
        self._notifications.add(listener)

    def hear_lists(self, session: Session) -> None:
        """A session hears of every changed list, from its handshake on."""
        if listener := self._sessions.get(session.key):
            listener.lists.update(revisions.LIST_CHANGES.values())

    def close_session(self, session: Session) -> None:
        if listener := self._sessions.pop(session.key, None):
            self._notifications.remove(listener)

    def end_streams(self) -> None:
        self._ending.set()

    async def subscribe(self, exchange: Exchange, uri: str) -> Json:
        live = await self._router.resource(exchange, uri)
        return await self._watch(exchange, self._sessions[exchange.client.key], live, uri)

    async def unsubscribe(self, exchange: Exchange, uri: str) -> Json:
        self._sessions[exchange.client.key].unwatch((_RESOURCES, uri))
        return {}

    async def listen(self, exchange: Exchange) -> Json:
        wanted = exchange.request.params.get("notifications")
        if type(wanted) is not dict:
            raise RpcError.of(jsonrpc.INVALID_PARAMS, '"notifications" must be an object.')
        if wanted.get(_TASKS):
            exchange.client.require_extension(revisions.TASKS_EXTENSION)
        tag = {revisions.SUBSCRIPTION_ID: exchange.request.id}
        early: list[Message] = []  # nothing may go out ahead of the acknowledgement
        listener = Listener(exchange.client, early.append, set(), tag)
        self._notifications.add(listener)
        try:
            granted = await self._grant(exchange, listener, wanted)
            acknowledgement = {"_meta": tag, "notifications": granted}
            exchange.notify("notifications/subscriptions/acknowledged", acknowledgement)
            for message in early:
                exchange.send(message)
            listener.send = exchange.send
            await self._ending.wait()
            return {"_meta": tag}
        finally:
            self._notifications.remove(listener)

    async def _grant(self, exchange: Exchange, listener: Listener, wanted: Json) -> Json:
        """Subscribe to what is wanted and can be had, and say what that is."""
        granted: Json = {}
        offers = await self._pool.each(exchange.client, _capabilities)
        for capability in revisions.LIST_CHANGES.values():
            key = f"{capability}ListChanged"
            if wanted.get(key) is True and any(
                isinstance(offer, ServerFailure) or object_at(offer, capability).get("listChanged")
                for offer in offers.values()
            ):
                listener.lists.add(capability)
                granted[key] = True
        for uri in _strings(wanted, _RESOURCES):
            with contextlib.suppress(RpcError, ServerFailure):
                live = await self._router.resource(exchange, uri)
                if object_at(live.connection.capabilities, "resources").get("subscribe"):
                    await self._watch(exchange, listener, live, uri)
                    granted.setdefault(_RESOURCES, []).append(uri)
        for task_id in _strings(wanted, _TASKS):
            with contextlib.suppress(RpcError, ServerFailure):
                task = await self._tasks.of(exchange.client, task_id, self._pool)
                call = new_request(
                    exchange.caller, task.call.request.server, "subscriptions/listen", task_id, {}
                )
                watch = partial(listener.watch, await task.supervisor.open(), (_TASKS, task_id))
                await self._dispatcher.answer_here(call, watch)
                granted.setdefault(_TASKS, []).append(task_id)
        return granted

    async def _watch(self, exchange: Exchange, listener: Listener, live: Live, uri: str) -> Json:
        call = new_request(
            exchange.caller, live.server.name, "resources/subscribe", uri, {"uri": uri}
        )
        return await self._dispatcher.answer_here(
            call, partial(listener.watch, live, (_RESOURCES, uri))
        )


async def _capabilities(live: Live) -> Json:
    return live.connection.capabilities


def _strings(parent: Json, key: str) -> list[str]:
    values = parent.get(key) or []
    if type(values) is not list or any(type(value) is not str for value in values):
        raise RpcError.of(jsonrpc.INVALID_PARAMS, f'"{key}" must be a list of strings.')
    return list(dict.fromkeys(values))
