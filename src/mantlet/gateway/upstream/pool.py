"""The configured servers, and which connection to each serves which client."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from mantlet.gateway.client import McpClient, McpSession
from mantlet.gateway.upstream.link import ServerFailure
from mantlet.gateway.upstream.overdue import OverdueLists
from mantlet.gateway.upstream.supervisor import Server, ServerEvents, Supervisor, Upstream
from mantlet.model import Refused
from mantlet.system.background import Background

T = TypeVar("T")
_Key = tuple[str, str, bool]
"""The server, the client's key or "" for all, and whether the connection is stateless."""

PATIENCE_SECONDS = 8
"""How long the other servers' answers wait for a slow one. Some clients give up after 10 s."""
_IDLE_SECONDS = 1800
_MAX_CONNECTIONS = 2048
_DRAIN_LOOK_SECONDS = 0.1


class ServerPool:
    """Has a supervisor for each connection, whether it is shared or private."""

    def __init__(
        self, servers: Sequence[Server], events: ServerEvents, *, one_client: bool
    ) -> None:
        self.servers: dict[str, Server] = {}
        self.only: Server | None = None
        self._events = events
        self._one_client = one_client
        self._supervisors: dict[_Key, Supervisor] = {}
        self._closing = Background()
        self._overdue = OverdueLists()
        self._is_closed = False
        self.serve(servers)

    def serve(self, servers: Sequence[Server]) -> None:
        """Offer these from now on. Any other is stopped once its calls have finished."""
        earlier, self.servers = self.servers, {server.name: server for server in servers}
        self.only = servers[0] if len(servers) == 1 else None
        for server in servers:
            server.prefix = None if self.only else server.name
        for old in earlier.values():
            if old not in servers:
                self._retire(old, self.servers.get(old.name))
        for supervisor in self._supervisors.values():
            if upstream := supervisor.upstream:
                upstream.catalog.configure(upstream.server.prefix, upstream.server.timeout)

    def supervisors(self) -> Iterable[Supervisor]:
        return self._supervisors.values()

    def existing(self, server: Server, client: McpClient) -> Supervisor | None:
        return self._supervisors.get(self._key(server, client))

    async def open(self, server: Server, client: McpClient) -> Upstream:
        if server.name not in self.servers:
            raise ServerFailure(server.name, "has been removed from the config")
        server = self.servers[server.name]  # a reload may have replaced it meanwhile
        key = self._key(server, client)
        supervisor = self._supervisors.get(key) or self._add(key, server, client)
        upstream = await supervisor.open(client.caller)
        server = upstream.server
        if upstream.connection.stateless != key[2]:
            # It speaks only the other generation, so from now on both kinds of client meet there.
            server.stateless = upstream.connection.stateless
            if self._supervisors.get(key) is supervisor:
                del self._supervisors[key]
                shared = self._supervisors.setdefault(self._key(server, client), supervisor)
                if shared is not supervisor:
                    self._closing.spawn(supervisor.close())
            return await self.open(server, client)
        if supervisor.private and supervisor.owner is None and isinstance(client, McpSession):
            supervisor.owner = client
        return upstream

    async def each(
        self,
        client: McpClient,
        work: Callable[[Upstream], Awaitable[T]],
        servers: Iterable[Server] | None = None,
        *,
        listing: str = "",
    ) -> dict[str, T | ServerFailure]:
        """Do `work` at every server at once, so that a slow or broken one costs only its share.

        `listing` is the list that the work reads. A server that is overdue with it is passed over.
        """

        async def at(server: Server) -> T | ServerFailure:
            supervisor = self.existing(server, client)
            since = supervisor.opening_since if supervisor else None
            waited = time.monotonic() - since if since else 0
            upstream = None
            try:
                async with asyncio.timeout(None if self.only else PATIENCE_SECONDS - waited):
                    upstream = await self.open(server, client)
                    if self._overdue.has(upstream, listing):
                        raise TimeoutError
                    return await work(upstream)
            except TimeoutError:
                if upstream and listing:
                    self._overdue.add(upstream, listing, PATIENCE_SECONDS)
                failure = ServerFailure(server.name, "is slow to answer")
            except ServerFailure as error:
                failure = error
            except Refused as refused:
                failure = ServerFailure(server.name, f"gave no usable answer ({refused})")
            if supervisor := self.existing(server, client):
                supervisor.note_missed()
            return failure

        chosen = list(self.servers.values() if servers is None else servers)
        results = await asyncio.gather(*map(at, chosen))
        return {server.name: result for server, result in zip(chosen, results, strict=True)}

    def forget_definitions(self) -> None:
        for supervisor in self._supervisors.values():
            for capability in ("tools", "prompts"):
                if supervisor.upstream is not None:
                    supervisor.upstream.catalog.forget(capability)

    def owned_by(self, client: McpClient) -> list[Supervisor]:
        supervisors = (self.existing(server, client) for server in self.servers.values())
        return [
            supervisor for supervisor in supervisors if supervisor and supervisor.owner is client
        ]

    def release(self, session: McpSession) -> None:
        self._drop(lambda supervisor: supervisor.owner is session)

    async def close(self) -> None:
        self._is_closed = True
        self._overdue.close()
        for server in self.servers.values():
            self._retire(server, None)
        await self._closing.wait()

    def _retire(self, old: Server, new: Server | None) -> None:
        """Its clients move on to `new` with their subscriptions, if they share it as before."""
        fits = new is not None and _sharing(old) == _sharing(new)
        ending: list[Supervisor | Upstream] = []
        for key, supervisor in list(self._supervisors.items()):
            if supervisor.server is not old:
                continue
            if new is None or not fits:
                ending.append(self._supervisors.pop(key))
            elif upstream := supervisor.move_to(new):
                ending.append(upstream)
        stopping = self._closing.spawn(self._stop(old, ending))
        if new is not None and old.settings.command:
            new.predecessor = stopping if ending else old.predecessor

    async def _stop(self, server: Server, ending: list[Supervisor | Upstream]) -> None:
        async with server.resources:
            while not self._is_closed:
                await asyncio.sleep(_DRAIN_LOOK_SECONDS)  # first, for a call that is being routed
                if not server.calls:
                    break
            await asyncio.gather(*(one.close() for one in ending))

    def _key(self, server: Server, client: McpClient) -> _Key:
        stateless = client.stateless if server.stateless is None else server.stateless
        return server.name, "" if self._is_shared(server) else client.key, stateless

    def _is_shared(self, server: Server) -> bool:
        if self._one_client:
            return False
        shared = server.settings.shared
        return server.settings.url is None if shared is None else shared

    def _add(self, key: _Key, server: Server, client: McpClient) -> Supervisor:
        if not self._one_client:
            self._drop(
                lambda supervisor: not self._is_shared(supervisor.server) and _is_idle(supervisor)
            )
        if len(self._supervisors) >= _MAX_CONNECTIONS:
            raise ServerFailure(server.name, "has too many clients. Try again later")
        owner = client if isinstance(client, McpSession) and not self._is_shared(server) else None
        private = self._one_client or owner is not None
        supervisor = Supervisor(
            server, self._events, stateless=key[2], private=private, owner=owner
        )
        self._supervisors[key] = supervisor
        return supervisor

    def _drop(self, chosen: Callable[[Supervisor], bool]) -> None:
        for key, supervisor in list(self._supervisors.items()):
            if chosen(supervisor):
                del self._supervisors[key]
                self._closing.spawn(supervisor.close())


def _sharing(server: Server) -> object:
    """The settings that decide which clients meet on one connection."""
    settings = server.settings
    return settings.shared, settings.protocol, settings.builtin, settings.url is None


def _is_idle(supervisor: Supervisor) -> bool:
    """A stateless client never says goodbye, so its own connections end by disuse."""
    upstream = supervisor.upstream
    if supervisor.owner or supervisor.topics or (upstream and upstream.connection.busy):
        return False
    return time.monotonic() - supervisor.used > _IDLE_SECONDS
