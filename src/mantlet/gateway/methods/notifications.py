"""Delivers what servers say outside any call, to those who may hear it."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from mantlet.gateway.client import McpClient, McpSession, Send
from mantlet.gateway.methods.initialize import server_info
from mantlet.gateway.methods.tasks import Tasks
from mantlet.gateway.upstream.connection import related_task
from mantlet.gateway.upstream.subscriptions import Topic
from mantlet.gateway.upstream.supervisor import Supervisor, Upstream
from mantlet.gateway.upstream_call import ask_client
from mantlet.mcp_calls import release_interim
from mantlet.mcp_calls.requests import new_notice
from mantlet.mcp_calls.results import LISTINGS
from mantlet.model import Admission, Caller, Json, Refused
from mantlet.protocol import jsonrpc, revisions
from mantlet.protocol.jsonrpc import (
    Message,
    Notification,
    Response,
    RpcError,
    RpcRequest,
    with_meta,
)
from mantlet.system.background import Background

log = logging.getLogger("mantlet")

_MAX_TOPICS = 1000
_QUEUED = 10_000
_WHOSE = (
    "Mantlet cannot tell which client this is meant for. The operator can set `shared = false` "
    "to give each client its own connection to this server."
)


class Subscriber:
    """A session, or one `subscriptions/listen` request."""

    def __init__(
        self, client: McpClient, send: Send, lists: set[str], tag: Json | None = None
    ) -> None:
        self.client = client
        self.send = send
        self.lists = lists
        """The capabilities whose changes it wants."""
        self.tag = tag
        self.topics: dict[Topic, Supervisor] = {}

    def deliver(self, message: Message) -> None:
        """`send` as it is now. It may have changed while the message was being checked."""
        self.send(message)

    async def watch(self, upstream: Upstream, topic: Topic) -> Json:
        if topic in self.topics:
            return {}
        if len(self.topics) >= _MAX_TOPICS:
            raise Refused(
                "limit.subscriptions", f"at most {_MAX_TOPICS} things can be watched. Drop one."
            )
        # Registered first, because the first change may come hard on the server's answer.
        self.topics[topic] = upstream.supervisor
        upstream.supervisor.topics[topic] = upstream.supervisor.topics.get(topic, 0) + 1
        try:
            return await upstream.subscriptions.add(topic)
        except BaseException:
            self.unwatch(topic)
            raise

    def unwatch(self, topic: Topic) -> None:
        supervisor = self.topics.pop(topic, None)
        if supervisor is None:
            return
        supervisor.topics[topic] -= 1
        if not supervisor.topics[topic]:
            del supervisor.topics[topic]
            if supervisor.upstream is not None:
                supervisor.upstream.subscriptions.remove(topic)

    def watches(self, supervisor: Supervisor, kind: str, name: str) -> bool:
        """A server may report a change to a part of what was subscribed to."""
        return any(
            at is supervisor and kind == watched_kind and _is_within(name, watched)
            for (watched_kind, watched), at in self.topics.items()
        )


def _is_within(name: str, watched: str) -> bool:
    if not name.startswith(watched):
        return False
    return name == watched or watched.endswith("/") or name[len(watched)] in "/#?"


class Notifications:
    """The gateway's `ServerEvents`. It queues notifications, and checks each for each hearer."""

    def __init__(self, tasks: Tasks, serves: Callable[[Supervisor, McpClient], bool]) -> None:
        self._tasks = tasks
        self._serves = serves
        self._subscribers: set[Subscriber] = set()
        self._queue: asyncio.Queue[tuple[Supervisor, Notification]] = asyncio.Queue(_QUEUED)
        self._background = Background()
        self._background.spawn(self._deliver_in_order())

    def add(self, subscriber: Subscriber) -> None:
        self._subscribers.add(subscriber)

    def remove(self, subscriber: Subscriber) -> None:
        self._subscribers.discard(subscriber)
        subscriber.send = lambda _: None
        for topic in list(subscriber.topics):
            subscriber.unwatch(topic)

    def announce_lists(self) -> None:
        """Our own rules have changed, and with them what a caller is shown."""
        for method, capability in revisions.LIST_CHANGES.items():
            for subscriber in self._subscribers:
                if capability in subscriber.lists:
                    subscriber.send(Notification(method, _tagged({}, subscriber.tag)))

    def close(self) -> None:
        self._background.cancel()

    # Supervisors call these.

    def initialized(self, supervisor: Supervisor, initialize_result: Json) -> None:
        supervisor.server.introduce(str(server_info(initialize_result).get("name")))

    async def catalogued(self, supervisor: Supervisor, method: str, items: list[Json]) -> None:
        server = supervisor.server
        await server.engine.servers.note_whole_list(server.name, LISTINGS[method].kind, items)

    async def needs_whole(self, supervisor: Supervisor, method: str) -> bool:
        server = supervisor.server
        return await server.engine.servers.needs_whole_list(server.name, LISTINGS[method].kind)

    async def withholds(self, supervisor: Supervisor) -> bool:
        return await supervisor.server.engine.servers.is_withheld(supervisor.server.name)

    def noticed(self, supervisor: Supervisor, notification: Notification) -> None:
        if not self._queue.full():
            self._queue.put_nowait((supervisor, notification))

    async def asked(self, supervisor: Supervisor, request: RpcRequest) -> Response:
        task = self._tasks.at(supervisor, related_task(request.params))
        session = supervisor.owner or (task.client if task else None)
        if not isinstance(session, McpSession):
            if request.method == "roots/list":
                roots = [{"uri": Path(root).as_uri()} for root in supervisor.server.settings.roots]
                return Response(None, {"roots": roots})
            log.warning(
                "%s: its %s was refused. %s", supervisor.server.name, request.method, _WHOSE
            )
            raise RpcError.of(jsonrpc.INTERNAL_ERROR, _WHOSE)
        method, params = request.method, request.params
        call = self._call(supervisor, session.caller, method, params)
        return await ask_client(
            supervisor.server.engine, call, session, session.ask, method, params
        )

    async def _deliver_in_order(self) -> None:
        while True:
            supervisor, notification = await self._queue.get()
            method = notification.method
            for client, send, tag in self._audience(supervisor, notification):
                call = self._call(supervisor, client.caller, method, notification.params)
                try:
                    params = await release_interim(
                        supervisor.server.engine, call, notification.params
                    )
                except Refused:
                    continue
                send(Notification(method, _tagged(params, tag)))

    def _audience(
        self, supervisor: Supervisor, notification: Notification
    ) -> list[tuple[McpClient, Send, Json | None]]:
        method, params = notification.method, notification.params
        subscribers: list[Subscriber] = []
        session: McpClient | None = None
        if capability := revisions.LIST_CHANGES.get(method):
            subscribers = [
                subscriber
                for subscriber in self._subscribers
                if capability in subscriber.lists and self._serves(supervisor, subscriber.client)
            ]
        elif method == "notifications/tasks/status":
            task = self._tasks.at(supervisor, params.get("taskId"))
            session = supervisor.owner or (task.client if task else None)
        elif method in revisions.TOPIC_CHANGES:
            kind, key = revisions.TOPIC_CHANGES[method]
            name = str(params.get(key))
            subscribers = [one for one in self._subscribers if one.watches(supervisor, kind, name)]
            if not subscribers and kind == "resourceSubscriptions" and supervisor.upstream:
                session = None if supervisor.upstream.connection.stateless else supervisor.owner
        elif supervisor.owner and (
            method != "notifications/message" or supervisor.owner.wants_log(params.get("level"))
        ):
            session = supervisor.owner
        if isinstance(session, McpSession):
            return [(session, session.send, None)]
        return [
            (subscriber.client, subscriber.deliver, subscriber.tag) for subscriber in subscribers
        ]

    def _call(self, supervisor: Supervisor, caller: Caller, method: str, params: Json) -> Admission:
        task = self._tasks.at(supervisor, related_task(params) or params.get("taskId"))
        origin = task.call if task else None
        return supervisor.server.engine.admit_notice(
            new_notice(caller, supervisor.server.name, method, origin)
        )


def _tagged(params: Json, tag: Json | None) -> Json:
    """Replace the mark of our own subscription with the client's."""
    meta = {k: v for k, v in params.get("_meta", {}).items() if k != revisions.SUBSCRIPTION_ID}
    rest = {key: value for key, value in params.items() if key != "_meta"}
    return with_meta(rest, {**meta, **(tag or {})}) if meta or tag else rest
