"""Delivers what servers say outside any call, to those who may hear it."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from mantlet.engine import Engine
from mantlet.gateway.client import Client, Send, Session, cannot_answer
from mantlet.gateway.methods.initialize import server_info
from mantlet.gateway.methods.listener import Listener
from mantlet.gateway.methods.tasks import Tasks
from mantlet.gateway.upstream.connection import related_task
from mantlet.gateway.upstream.supervisor import Supervisor
from mantlet.mcp_calls import release_interim
from mantlet.mcp_calls.requests import new_notice
from mantlet.mcp_calls.results import LISTINGS
from mantlet.model import Admission, Caller, Json, Refused
from mantlet.protocol import jsonrpc, revisions
from mantlet.protocol.jsonrpc import Notification, Response, RpcError, RpcRequest, with_meta
from mantlet.system.background import Background

log = logging.getLogger("mantlet")

_QUEUED = 10_000
_WHOSE = (
    "Mantlet cannot tell which client this is meant for. The operator can set `shared = false` "
    "to give each client its own connection to this server."
)


class Notifications:
    def __init__(
        self, engine: Engine, tasks: Tasks, serves: Callable[[Supervisor, Client], bool]
    ) -> None:
        self._engine = engine
        self._tasks = tasks
        self._serves = serves
        self._listeners: set[Listener] = set()
        self._queue: asyncio.Queue[tuple[Supervisor, Notification]] = asyncio.Queue(_QUEUED)
        self._background = Background()
        self._background.spawn(self._deliver_in_order())
        engine.servers.on_change.append(self.announce_lists)

    def add(self, listener: Listener) -> None:
        self._listeners.add(listener)

    def remove(self, listener: Listener) -> None:
        self._listeners.discard(listener)
        listener.send = lambda _: None
        for topic in list(listener.topics):
            listener.unwatch(topic)

    def announce_lists(self) -> None:
        """Our own rules have changed, and with them what a caller is shown."""
        for method, capability in revisions.LIST_CHANGES.items():
            for listener in self._listeners:
                if capability in listener.lists:
                    listener.send(Notification(method, _tagged({}, listener.tag)))

    def close(self) -> None:
        self._background.cancel()

    # Supervisors call these.

    def greeted(self, supervisor: Supervisor, greeting: Json) -> None:
        self._engine.servers.recognise(
            supervisor.server.name, str(server_info(greeting).get("name"))
        )

    async def catalogued(self, supervisor: Supervisor, method: str, items: list[Json]) -> None:
        await self._engine.servers.note_whole_list(
            supervisor.server.name, LISTINGS[method].kind, items
        )

    async def needs_whole(self, supervisor: Supervisor, method: str) -> bool:
        return await self._engine.servers.needs_whole_list(
            supervisor.server.name, LISTINGS[method].kind
        )

    async def withholds(self, supervisor: Supervisor) -> bool:
        return await self._engine.servers.is_withheld(supervisor.server.name)

    def noticed(self, supervisor: Supervisor, notification: Notification) -> None:
        if not self._queue.full():
            self._queue.put_nowait((supervisor, notification))

    async def asked(self, supervisor: Supervisor, request: RpcRequest) -> Response:
        task = self._tasks.at(supervisor, related_task(request.params))
        session = supervisor.owner or (task.client if task else None)
        if not isinstance(session, Session):
            if request.method == "roots/list":
                roots = [{"uri": Path(root).as_uri()} for root in supervisor.server.settings.roots]
                return Response(None, {"roots": roots})
            log.warning(
                "%s: its %s was refused. %s", supervisor.server.name, request.method, _WHOSE
            )
            raise RpcError.of(jsonrpc.INTERNAL_ERROR, _WHOSE)
        if not session.can_answer(request.method, request.params):
            raise cannot_answer(request.method)
        call = self._call(supervisor, session.caller, request.method, request.params)
        try:
            params = await release_interim(self._engine, call, request.params)
            answer = await session.ask(request.method, params)
            if answer.result is not None:
                answer.result = await self._engine.admit_input(call, answer.result)
        except Refused as refused:
            raise RpcError.refusing(refused) from None
        return answer

    async def _deliver_in_order(self) -> None:
        while True:
            supervisor, notification = await self._queue.get()
            method = notification.method
            for client, send, tag in self._audience(supervisor, notification):
                call = self._call(supervisor, client.caller, method, notification.params)
                try:
                    params = await release_interim(self._engine, call, notification.params)
                except Refused:
                    continue
                send(Notification(method, _tagged(params, tag)))

    def _audience(
        self, supervisor: Supervisor, notification: Notification
    ) -> list[tuple[Client, Send, Json | None]]:
        method, params = notification.method, notification.params
        listeners: list[Listener] = []
        session: Client | None = None
        if capability := revisions.LIST_CHANGES.get(method):
            listeners = [
                listener
                for listener in self._listeners
                if capability in listener.lists and self._serves(supervisor, listener.client)
            ]
        elif method == "notifications/tasks/status":
            task = self._tasks.at(supervisor, params.get("taskId"))
            session = supervisor.owner or (task.client if task else None)
        elif method in revisions.TOPIC_CHANGES:
            kind, key = revisions.TOPIC_CHANGES[method]
            name = str(params.get(key))
            listeners = [it for it in self._listeners if it.watches(supervisor, kind, name)]
            if not listeners and kind == "resourceSubscriptions" and supervisor.live:
                session = None if supervisor.live.connection.stateless else supervisor.owner
        elif supervisor.owner and (
            method != "notifications/message" or supervisor.owner.wants_log(params.get("level"))
        ):
            session = supervisor.owner
        if isinstance(session, Session):
            return [(session, session.send, None)]
        return [(listener.client, listener.deliver, listener.tag) for listener in listeners]

    def _call(self, supervisor: Supervisor, caller: Caller, method: str, params: Json) -> Admission:
        task = self._tasks.at(supervisor, related_task(params) or params.get("taskId"))
        origin = task.call if task else None
        return self._engine.admit_notice(new_notice(caller, supervisor.server.name, method, origin))


def _tagged(params: Json, tag: Json | None) -> Json:
    """Replace the mark of our own subscription with the client's."""
    meta = {k: v for k, v in params.get("_meta", {}).items() if k != revisions.SUBSCRIPTION_ID}
    rest = {key: value for key, value in params.items() if key != "_meta"}
    return with_meta(rest, {**meta, **(tag or {})}) if meta or tag else rest
