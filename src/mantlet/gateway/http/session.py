"""One replica's copy of a session, and the way to its client's stream."""

import asyncio
import time

from mantlet.gateway.client import McpSession, RequestsInFlight
from mantlet.gateway.http.mailbox import Mailbox
from mantlet.gateway.http.reply import Reply
from mantlet.gateway.http.stored_sessions import SessionState, StoredSession
from mantlet.gateway.http.topic import Topic
from mantlet.model import Caller, Json
from mantlet.protocol import jsonrpc
from mantlet.protocol.jsonrpc import Message, Notification
from mantlet.store import StoreError
from mantlet.system.background import Background

_WAITING_MESSAGES = 10_000
_FORWARDED_AT_ONCE = 64


class HttpSession:
    """A session, with its GET stream and the messages that wait for one."""

    def __init__(self, key: str, caller: Caller, hello: Json, limit: int, mailbox: Mailbox) -> None:
        self.session = McpSession(key, caller, hello, self.send)
        self.topic = Topic(key)
        self.stored = StoredSession(SessionState(caller.id, hello))
        """As we last saw it."""
        self.subject = caller.subject
        """Whose quota it counts against. A later token may give the same caller another."""
        self.running = RequestsInFlight()
        self.used = time.monotonic()
        self.watched: set[str] = set()
        """The resources that this replica watches for it."""
        self.is_shared = False
        """Whether another process is known to have served it."""
        self.catching_up = asyncio.Lock()
        self.storing = asyncio.Lock()
        """Held over a look at its row, so that one that has just turned local is not ended."""
        self.background = Background(expected=(StoreError,))
        self._limit = limit
        self._mailbox = mailbox
        self._stream: tuple[Reply, asyncio.Event] | None = None
        self._waiting: list[Message] = []
        self._waiting_bytes = 0
        self._forwarding: asyncio.Task[None] | None = None

    @property
    def is_quiet(self) -> bool:
        return not (self._stream or self.running)

    @property
    def may_be_asked(self) -> bool:
        """Whether a call may be waiting for the client's answer, here or elsewhere."""
        return self.is_shared or bool(self.running)

    @property
    def streams_elsewhere(self) -> bool:
        return self.stored.stream not in ("", self._mailbox.replica)

    def send(self, message: Message) -> None:
        """On the client's GET stream, or on its next. Past a bound, notifications are dropped."""
        if self._stream is not None and self._stream[0].can_carry_more:
            self._stream[0].put(message)
            return
        is_full = self._waiting_bytes > self._limit or len(self._waiting) >= _WAITING_MESSAGES
        if not (is_full and isinstance(message, Notification)):
            self._waiting.append(message)
            self._waiting_bytes += len(jsonrpc.encode(message))
        self.forward()

    def forward(self) -> None:
        """If another replica has the stream, hand it the messages that wait here."""
        is_under_way = self._forwarding is not None and not self._forwarding.done()
        if self._waiting and self.streams_elsewhere and not is_under_way:
            self._forwarding = self.background.spawn(self._forward())

    async def stream(self, reply: Reply, ended: asyncio.Event) -> None:
        """A new GET replaces the old one, which may be dead without our knowing."""
        self.end_stream()
        self._stream = own = reply, ended
        try:
            reply.keep_alive()
            waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
            for message in waiting:
                self.send(message)
            await ended.wait()
        finally:
            reply.close()
            if self._stream is own:
                self._stream = None

    def end_stream(self) -> None:
        if self._stream is not None:
            self._stream[1].set()
            self._stream = None

    async def _forward(self) -> None:
        while self._waiting and self.streams_elsewhere:
            waiting, holder = self._waiting, self.stored.stream
            batch = waiting[:_FORWARDED_AT_ONCE]
            if not await self._mailbox.post(self.topic, "to_client", batch, holder):
                if holder == self.stored.stream:
                    return  # that replica has gone, so they wait for the next stream
            elif waiting is self._waiting:  # or a new stream has taken them meanwhile
                del waiting[: len(batch)]
                self._waiting_bytes -= sum(len(jsonrpc.encode(message)) for message in batch)
