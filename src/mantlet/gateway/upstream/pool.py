"""The configured servers, and which connection to each serves which client."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from mantlet.gateway.client import Client, Session
from mantlet.gateway.upstream.link import ServerFailure
from mantlet.gateway.upstream.supervisor import Host, Live, Server, Slot
from mantlet.model import Refused
from mantlet.system.background import Background

T = TypeVar("T")
_Key = tuple[str, str, bool]
"""The server, the client's key or "" for all, and whether the connection is stateless."""

PATIENCE_SECONDS = 8
"""How long the other servers' answers wait for a slow one. Some clients give up after 10 s."""
_IDLE_SECONDS = 1800
_MAX_SLOTS = 2048


class Fleet:
    def __init__(self, servers: Sequence[Server], host: Host, *, one_client: bool) -> None:
        self.servers = {server.name: server for server in servers}
        self.only = servers[0] if len(servers) == 1 else None
        for server in () if self.only else servers:
            server.stand_among_others()
        self._host = host
        self._one_client = one_client
        self._slots: dict[_Key, Slot] = {}
        self._closing = Background()

    def existing(self, server: Server, client: Client) -> Slot | None:
        return self._slots.get(self._key(server, client))

    async def open(self, server: Server, client: Client) -> Live:
        key = self._key(server, client)
        slot = self._slots.get(key) or self._add(key, server, client)
        live = await slot.open(client.caller)
        if live.connection.stateless != key[2]:
            # It speaks only the other generation, so from now on both kinds of client meet there.
            server.stateless = live.connection.stateless
            if self._slots.get(key) is slot:
                del self._slots[key]
                if self._slots.setdefault(self._key(server, client), slot) is not slot:
                    self._closing.spawn(slot.close())
            return await self.open(server, client)
        if slot.private and slot.owner is None and isinstance(client, Session):
            slot.owner = client
        return live

    async def each(
        self,
        client: Client,
        work: Callable[[Live], Awaitable[T]],
        servers: Iterable[Server] | None = None,
    ) -> dict[str, T | ServerFailure]:
        """Do `work` at every server at once, so that a slow or broken one costs only its share."""

        async def at(server: Server) -> T | ServerFailure:
            slot = self.existing(server, client)
            waited = time.monotonic() - slot.opening_since if slot and slot.opening_since else 0
            try:
                async with asyncio.timeout(None if self.only else PATIENCE_SECONDS - waited):
                    return await work(await self.open(server, client))
            except TimeoutError:
                failure = ServerFailure(server.name, "is slow to answer")
            except ServerFailure as error:
                failure = error
            except Refused as refused:
                failure = ServerFailure(server.name, f"gave no usable answer ({refused})")
            if slot := self.existing(server, client):
                slot.note_missed()
            return failure

        chosen = list(self.servers.values() if servers is None else servers)
        results = await asyncio.gather(*map(at, chosen))
        return {server.name: result for server, result in zip(chosen, results, strict=True)}

    def forget_definitions(self) -> None:
        for slot in self._slots.values():
            for capability in ("tools", "prompts"):
                if slot.live is not None:
                    slot.live.catalog.forget(capability)

    def owned_by(self, client: Client) -> list[Slot]:
        slots = (self.existing(server, client) for server in self.servers.values())
        return [slot for slot in slots if slot and slot.owner is client]

    def release(self, session: Session) -> None:
        self._drop(lambda slot: slot.owner is session)

    async def close(self) -> None:
        self._drop(lambda slot: True)
        await self._closing.wait()

    def _key(self, server: Server, client: Client) -> _Key:
        stateless = client.stateless if server.stateless is None else server.stateless
        return server.name, "" if self._is_shared(server) else client.key, stateless

    def _is_shared(self, server: Server) -> bool:
        if self._one_client:
            return False
        shared = server.settings.shared
        return server.settings.url is None if shared is None else shared

    def _add(self, key: _Key, server: Server, client: Client) -> Slot:
        if not self._one_client:
            self._drop(lambda slot: not self._is_shared(slot.server) and _is_idle(slot))
        if len(self._slots) >= _MAX_SLOTS:
            raise ServerFailure(server.name, "has too many clients. Try again later")
        owner = client if isinstance(client, Session) and not self._is_shared(server) else None
        private = self._one_client or owner is not None
        slot = Slot(server, self._host, stateless=key[2], private=private, owner=owner)
        self._slots[key] = slot
        return slot

    def _drop(self, chosen: Callable[[Slot], bool]) -> None:
        for key, slot in list(self._slots.items()):
            if chosen(slot):
                del self._slots[key]
                self._closing.spawn(slot.close())


def _is_idle(slot: Slot) -> bool:
    """A stateless client never says goodbye, so its own connections end by disuse."""
    if slot.owner or slot.topics or (slot.live and slot.live.connection.busy):
        return False
    return time.monotonic() - slot.used > _IDLE_SECONDS
