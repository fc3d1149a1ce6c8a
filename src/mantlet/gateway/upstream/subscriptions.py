"""Our own subscriptions at a server. Clients that watch the same thing share one."""

import asyncio
import contextlib
import logging

from mantlet.gateway.upstream.connection import ServerConnection
from mantlet.gateway.upstream.link import ServerFailure
from mantlet.model import Json, Refused, object_at
from mantlet.protocol import revisions
from mantlet.protocol.jsonrpc import Notification, Response, RpcError
from mantlet.system.background import Background

log = logging.getLogger("mantlet")

Topic = tuple[str, str]
"""A listen filter and one of its values, such as `("resourceSubscriptions", uri)`."""

_ACKNOWLEDGE_SECONDS = 3
_RETRY_SECONDS = 1, 30


class UpstreamSubscriptions:
    """Lives as long as its connection."""

    def __init__(self, connection: ServerConnection, timeout: float) -> None:
        self._connection = connection
        self._timeout = timeout
        self._streams: dict[Topic, asyncio.Task[None]] = {}
        self._background = Background()

    async def open(self, topics: list[Topic]) -> None:
        """Subscribe to the server's lists, and to what was watched before it restarted."""
        lists = {
            f"{capability}ListChanged": True
            for capability in revisions.LIST_CHANGES.values()
            if object_at(self._connection.capabilities, capability).get("listChanged")
        }
        if lists and self._connection.stateless:
            await self._listen(("lists", ""), lists)
        for topic in topics:
            with contextlib.suppress(RpcError, Refused):
                await self.add(topic)

    async def add(self, topic: Topic) -> Json:
        if not self._connection.stateless:
            return await self._connection.request(
                "resources/subscribe", {"uri": topic[1]}, self._timeout
            )
        if topic not in self._streams:
            await self._listen(topic, {topic[0]: [topic[1]]})
        return {}

    def remove(self, topic: Topic) -> None:
        if stream := self._streams.pop(topic, None):
            stream.cancel()
        elif not self._connection.stateless:
            self._connection.request_unheeded("resources/unsubscribe", {"uri": topic[1]})

    def close(self) -> None:
        self._background.cancel()

    async def _listen(self, topic: Topic, wanted: Json) -> None:
        """Return once the server listens, so that no change after this is missed."""
        settled = asyncio.Event()
        self._streams[topic] = self._background.spawn(self._keep_listening(wanted, settled))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ACKNOWLEDGE_SECONDS):
                await settled.wait()

    async def _keep_listening(self, wanted: Json, settled: asyncio.Event) -> None:
        delay, longest = _RETRY_SECONDS
        while not self._connection.closed:
            try:
                await self._stream(wanted, settled)
            except RpcError as error:
                log.warning("%s: refused a subscription: %s", self._connection.name, error)
                return
            except (Refused, ServerFailure):
                delay = min(2 * delay, longest)
            finally:
                settled.set()
            await asyncio.sleep(delay)

    async def _stream(self, wanted: Json, settled: asyncio.Event) -> None:
        params: Json = {"notifications": wanted}
        extensions = [revisions.TASKS_EXTENSION] if "taskIds" in wanted else []
        pending = self._connection.start("subscriptions/listen", params, extensions=extensions)
        try:
            while not isinstance(event := await pending.next(None), Response):
                if getattr(event, "method", "") != "notifications/subscriptions/acknowledged":
                    self._connection.unclaimed(event)
                elif settled.is_set():
                    self._announce_gap(wanted)
                settled.set()
            event.unwrap()
        finally:
            self._connection.finish(pending)

    def _announce_gap(self, wanted: Json) -> None:
        """A list may have changed while the stream was down."""
        for method, capability in revisions.LIST_CHANGES.items():
            if f"{capability}ListChanged" in wanted:
                self._connection.unclaimed(Notification(method, {}))
