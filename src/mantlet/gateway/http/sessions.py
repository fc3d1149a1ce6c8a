"""The sessions of handshake clients over HTTP."""

import asyncio
import secrets
import time

from mantlet.gateway.client import McpSession, RequestsInFlight
from mantlet.gateway.gateway import Gateway
from mantlet.gateway.http.auth import Identify
from mantlet.gateway.http.capacity import SubjectQuota
from mantlet.gateway.http.errors import HttpError
from mantlet.gateway.http.reply import Reply
from mantlet.model import Caller, Json, Refused
from mantlet.protocol import jsonrpc
from mantlet.protocol.jsonrpc import Message, Notification

IDLE_SECONDS = 3600
_SWEEP_SECONDS = 60
_WAITING_MESSAGES = 10_000


class HttpSession:
    """A session, with its GET stream and the messages that wait for one."""

    def __init__(self, caller: Caller, hello: Json, limit: int) -> None:
        self.session = McpSession(secrets.token_urlsafe(32), caller, hello, self.send)
        self.subject = caller.subject
        """Whose quota it counts against. A later token may give the same caller another."""
        self.running = RequestsInFlight()
        self.used = time.monotonic()
        self._limit = limit
        self._stream: tuple[Reply, asyncio.Event] | None = None
        self._waiting: list[Message] = []
        self._waiting_bytes = 0

    @property
    def is_quiet(self) -> bool:
        return not (self._stream or self.running)

    def send(self, message: Message) -> None:
        """On the client's GET stream, or on its next. Past a bound, notifications are dropped."""
        if self._stream is not None and self._stream[0].can_carry_more:
            self._stream[0].put(message)
            return
        is_full = self._waiting_bytes > self._limit or len(self._waiting) >= _WAITING_MESSAGES
        if not (is_full and isinstance(message, Notification)):
            self._waiting.append(message)
            self._waiting_bytes += len(jsonrpc.encode(message))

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


class Sessions:
    """Finds a session for its owner only, and ends those that are idle."""

    def __init__(self, gateway: Gateway, limit: int, quota: SubjectQuota) -> None:
        self._quota = quota
        self._gateway = gateway
        self._limit = limit
        self._by_id: dict[str, HttpSession] = {}
        self._sweep()

    def open(self, caller: Caller, hello: Json) -> HttpSession:
        if not self._quota.has_room(caller.subject):
            self._make_room(caller)
        self._quota.take(caller.subject)
        opened = HttpSession(caller, hello, self._limit)
        self._by_id[opened.session.key] = opened
        self._gateway.open_session(opened.session)
        return opened

    def get(self, session_id: str, identify: Identify) -> HttpSession | None:
        """Another subject's session looks like one that has ended."""
        found = self._by_id.get(session_id)
        if found is None:
            return None
        owner = found.session.caller
        # By id, since a subject that comes from a claim such as `email` need not be unique.
        return found if identify(owner.client).id == owner.id else None

    def find(self, session_id: str, identify: Identify) -> HttpSession:
        found = self.get(session_id, identify)
        if found is None:
            refused = Refused("wire.no_session", "its session has ended. Send initialize again.")
            raise HttpError.refusing(404, refused)
        found.used = time.monotonic()
        return found

    def close(self, ended: HttpSession) -> None:
        if self._by_id.pop(ended.session.key, None):
            self._quota.give_back(ended.subject)
            ended.running.cancel()
            ended.end_stream()
            self._gateway.close_session(ended.session)

    def end_streams(self) -> None:
        for each in self._by_id.values():
            each.end_stream()

    def close_all(self) -> None:
        self._timer.cancel()
        for each in list(self._by_id.values()):
            self.close(each)

    def _make_room(self, caller: Caller) -> None:
        """Many clients never end their sessions. A caller can push out only its own."""
        own = [
            each
            for each in self._by_id.values()
            if each.is_quiet and each.subject == caller.subject
        ]
        if own:
            self.close(min(own, key=lambda each: each.used))

    def _sweep(self) -> None:
        for each in list(self._by_id.values()):
            if not each.is_quiet:
                each.used = time.monotonic()
            elif time.monotonic() - each.used > IDLE_SECONDS:
                self.close(each)
        self._timer = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)
