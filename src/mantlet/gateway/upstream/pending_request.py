"""A request that a server has yet to answer."""

import asyncio
from collections import deque
from collections.abc import Iterator

from msgspec import Struct, field

from mantlet.gateway.client import McpClient
from mantlet.model import Admission
from mantlet.protocol.jsonrpc import Id, Message, Notification, RpcRequest
from mantlet.system.alarm import Alarm

_QUEUED_NOTIFICATIONS = 10_000


class PendingRequest(Struct, eq=False):
    """Collects, in order, what the server sends about one request. One task reads it."""

    id: int
    method: str
    call: Admission | None
    client: McpClient | None
    _alarm: Alarm
    token: Id | None = None
    """The client's own progress token."""
    task: object = None
    """The id of the task that the request is about."""
    answered: bool = False
    _events: deque[Message | Exception] = field(default_factory=deque)
    _waiter: asyncio.Future[None] | None = None

    def put(self, event: Message | Exception) -> None:
        if len(self._events) < _QUEUED_NOTIFICATIONS or not isinstance(event, Notification):
            self._events.append(event)
            if self._waiter is not None and not self._waiter.done():
                self._waiter.set_result(None)

    async def next(self, timeout: float | None) -> Message | None:
        """The next message, or `None` after `timeout` seconds of silence."""
        if not self._events:
            self._waiter = waiter = self._alarm.future(timeout)
            try:
                await waiter
            finally:
                self._alarm.forget(waiter)
            if not self._events:
                return None
        event = self._events.popleft()
        if isinstance(event, Exception):
            raise event
        return event

    def unread_requests(self) -> Iterator[RpcRequest]:
        """Take the server's questions that nobody will read now."""
        while self._events:
            if isinstance(event := self._events.popleft(), RpcRequest):
                yield event
