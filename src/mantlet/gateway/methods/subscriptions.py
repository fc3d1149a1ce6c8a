"""Clients' subscriptions, in both generations."""

import asyncio
import contextlib
from functools import partial

from mantlet.gateway.client import Exchange, McpSession
from mantlet.gateway.dispatch import Dispatcher
from mantlet.gateway.methods.notifications import Notifications, Subscriber
from mantlet.gateway.methods.tasks import Tasks
from mantlet.gateway.routing import Router
from mantlet.gateway.upstream.link import ServerFailure
from mantlet.gateway.upstream.pool import ServerPool
from mantlet.gateway.upstream.supervisor import Upstream
from mantlet.mcp_calls import new_request
from mantlet.model import Json, object_at
from mantlet.protocol import jsonrpc, revisions
from mantlet.protocol.jsonrpc import Message, RpcError

_RESOURCES, _TASKS = "resourceSubscriptions", "taskIds"


class Subscriptions:
    """Answers the methods that start and end a subscription."""

    def __init__(
        self,
        pool: ServerPool,
        router: Router,
        dispatcher: Dispatcher,
        tasks: Tasks,
        notifications: Notifications,
        *,
        reloads: bool,
    ) -> None:
        """If the gateway `reloads` its config, its tools can change although no server's do."""
        self._reloads = reloads
        self._pool = pool
        self._router = router
        self._dispatcher = dispatcher
        self._tasks = tasks
        self._notifications = notifications
        self._sessions: dict[str, Subscriber] = {}
        self._ending = asyncio.Event()

    def open_session(self, session: McpSession) -> None:
        subscriber = Subscriber(session, session.send, set())
        self._sessions[session.key] = subscriber
        self._notifications.add(subscriber)

    def hear_lists(self, session: McpSession) -> None:
        """A session hears of every changed list, from its handshake on."""
        if subscriber := self._sessions.get(session.key):
            subscriber.lists.update(revisions.LIST_CHANGES.values())

    def close_session(self, session: McpSession) -> None:
        if subscriber := self._sessions.pop(session.key, None):
            self._notifications.remove(subscriber)

    def end_streams(self) -> None:
        self._ending.set()

    async def subscribe(self, exchange: Exchange, uri: str) -> Json:
        upstream = await self._router.resource(exchange, uri)
        return await self._watch(exchange, self._sessions[exchange.client.key], upstream, uri)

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
        subscriber = Subscriber(exchange.client, early.append, set(), tag)
        self._notifications.add(subscriber)
        try:
            granted = await self._grant(exchange, subscriber, wanted)
            acknowledgement = {"_meta": tag, "notifications": granted}
            exchange.notify("notifications/subscriptions/acknowledged", acknowledgement)
            for message in early:
                exchange.send(message)
            subscriber.send = exchange.send
            await self._ending.wait()
            return {"_meta": tag}
        finally:
            self._notifications.remove(subscriber)

    async def _grant(self, exchange: Exchange, subscriber: Subscriber, wanted: Json) -> Json:
        """Subscribe to what is wanted and can be had, and say what that is."""
        granted: Json = {}
        offers = await self._pool.each(exchange.client, _capabilities)
        for capability in revisions.LIST_CHANGES.values():
            key = f"{capability}ListChanged"
            if wanted.get(key) is True and any(
                isinstance(offer, ServerFailure)
                or object_at(offer, capability).get("listChanged")
                or (self._reloads and capability == "tools" and capability in offer)
                for offer in offers.values()
            ):
                subscriber.lists.add(capability)
                granted[key] = True
        for uri in _strings(wanted, _RESOURCES):
            with contextlib.suppress(RpcError, ServerFailure):
                upstream = await self._router.resource(exchange, uri)
                if object_at(upstream.connection.capabilities, "resources").get("subscribe"):
                    await self._watch(exchange, subscriber, upstream, uri)
                    granted.setdefault(_RESOURCES, []).append(uri)
        for task_id in _strings(wanted, _TASKS):
            with contextlib.suppress(RpcError, ServerFailure):
                task = await self._tasks.of(exchange.client, task_id, self._pool)
                call = new_request(
                    exchange.caller, task.call.request.server, "subscriptions/listen", task_id, {}
                )
                watch = partial(subscriber.watch, await task.supervisor.open(), (_TASKS, task_id))
                await self._dispatcher.answer_here(task.supervisor.server, call, watch)
                granted.setdefault(_TASKS, []).append(task_id)
        return granted

    async def _watch(
        self, exchange: Exchange, subscriber: Subscriber, upstream: Upstream, uri: str
    ) -> Json:
        call = new_request(
            exchange.caller, upstream.server.name, "resources/subscribe", uri, {"uri": uri}
        )
        return await self._dispatcher.answer_here(
            upstream.server, call, partial(subscriber.watch, upstream, (_RESOURCES, uri))
        )


async def _capabilities(upstream: Upstream) -> Json:
    return upstream.connection.capabilities


def _strings(parent: Json, key: str) -> list[str]:
    values = parent.get(key) or []
    if type(values) is not list or any(type(value) is not str for value in values):
        raise RpcError.of(jsonrpc.INVALID_PARAMS, f'"{key}" must be a list of strings.')
    return list(dict.fromkeys(values))
