"""The sessions of handshake clients over HTTP."""

import asyncio
import secrets
import time

from mantlet.model import Caller, Json, Refused
from mantlet.relay.client import Session
from mantlet.relay.fronts.http_auth import Identify
from mantlet.relay.fronts.http_reply import HttpError, Outbox
from mantlet.relay.fronts.http_room import Quota
from mantlet.relay.fronts.running import Running
from mantlet.relay.gateway import Gateway
from mantlet.wire.jsonrpc import Message

IDLE_SECONDS = 3600
_SWEEP_SECONDS = 60


class HttpSession:
    def __init__(self, caller: Caller, hello: Json, limit: int) -> None:
        self.session = Session(secrets.token_urlsafe(32), caller, hello, self._send)
        self.running = Running()
        self.outbox = Outbox(limit)
        """What waits for the client's GET stream."""
        self.streams = 0
        self.used = time.monotonic()
        self._limit = limit

    @property
    def is_quiet(self) -> bool:
        return not (self.streams or self.running)

    def take_over_stream(self) -> Outbox:
        """A new GET replaces the old one, which may be dead without our knowing."""
        if self.streams:
            self.end_stream(self.outbox)
        return self.outbox

    def end_stream(self, outbox: Outbox) -> None:
        """What comes from now on waits for the next GET."""
        if outbox is self.outbox and not outbox.closed:
            outbox.close()
            self.outbox = Outbox(self._limit)

    def _send(self, message: Message) -> None:
        self.outbox.put(message)


class Sessions:
    def __init__(self, gateway: Gateway, limit: int, quota: Quota) -> None:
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
            self._quota.give_back(ended.session.caller.subject)
            ended.running.cancel()
            ended.outbox.close()
            self._gateway.close_session(ended.session)

    def end_streams(self) -> None:
        for each in self._by_id.values():
            each.outbox.close()

    async def close_all(self) -> None:
        self._timer.cancel()
        for each in list(self._by_id.values()):
            self.close(each)
            await each.running.wait()

    def _make_room(self, caller: Caller) -> None:
        """Many clients never end their sessions. A caller can push out only its own."""
        own = [
            each
            for each in self._by_id.values()
            if each.is_quiet and each.session.caller.subject == caller.subject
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
