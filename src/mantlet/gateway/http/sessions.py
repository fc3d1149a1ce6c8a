"""The sessions of handshake clients over HTTP, which any replica can serve.

The state holds each session. A replica reads it once, keeps a copy, and is nudged when it changes.
What a client sends about a call that runs elsewhere goes to the other copies. A session that
has no room in the state lives at one replica alone.
"""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from mantlet.gateway.client import Exchange, client_name
from mantlet.gateway.gateway import Gateway
from mantlet.gateway.http.auth import Identify
from mantlet.gateway.http.capacity import SubjectQuota
from mantlet.gateway.http.errors import HttpError, state_unavailable
from mantlet.gateway.http.mailbox import Letter, Mailbox
from mantlet.gateway.http.session import HttpSession
from mantlet.gateway.http.stored_sessions import (
    IDLE_SECONDS,
    SessionState,
    StoredSession,
    StoredSessions,
)
from mantlet.gateway.http.topic import Topic
from mantlet.model import Caller, Json, Refused, object_at
from mantlet.protocol import revisions
from mantlet.protocol.jsonrpc import Notification, Response, RpcError, RpcRequest
from mantlet.store import StoreError
from mantlet.system.background import Background

log = logging.getLogger("mantlet")

_SWEEP_SECONDS = 60
_CATCH_UP_SECONDS = 5
_SUBSCRIBE, _UNSUBSCRIBE = "resources/subscribe", "resources/unsubscribe"
_SET_LEVEL = "logging/setLevel"
_LASTING = frozenset({_SUBSCRIBE, _UNSUBSCRIBE, _SET_LEVEL})
"""The methods that change a session."""
_FOR_EVERY_COPY = frozenset({"notifications/initialized", *revisions.CLIENT_NOTICES})


class Sessions:
    """Finds a session for its owner only, and ends those that are idle."""

    def __init__(self, gateway: Gateway, mailbox: Mailbox, limit: int, quota: SubjectQuota) -> None:
        self._quota = quota
        self._gateway = gateway
        self._mailbox = mailbox
        self._stored = StoredSessions(gateway.store, mailbox)
        self._limit = limit
        self._by_id: dict[str, HttpSession] = {}
        self._joining: dict[str, asyncio.Task[None]] = {}
        self._background = Background(expected=(StoreError, HttpError, Refused))
        self._background.spawn(self._keep_sweeping())

    async def open(self, caller: Caller, hello: Json) -> HttpSession:
        opened = HttpSession(secrets.token_urlsafe(32), caller, hello, self._limit, self._mailbox)
        try:
            await self._add(opened)
            self._gateway.open_session(opened.session)
            reader = partial(self._read, opened)
            async with opened.storing:
                state = opened.stored.state
                if not await self._stored.add(opened.topic, opened.subject, state, reader):
                    self._see(opened, StoredSession(state, revision=1, is_local=True))
        except BaseException:
            self._forget(opened)
            raise
        return opened

    async def load(self, session_id: str, identify: Identify) -> HttpSession | None:
        """Only a session that is new to this replica costs a look at the state."""
        try:
            if session_id not in self._by_id:
                stored = await self._stored.find(Topic(session_id))
                if stored is None or (caller := _owner(stored.state, identify)) is None:
                    return None
                if session_id not in self._by_id and session_id not in self._joining:
                    joining = self._background.spawn(self._join(session_id, caller, stored))
                    self._joining[session_id] = joining
            if session_id in self._joining:
                await asyncio.shield(self._joining[session_id])
        except Refused as refused:  # a newer replica can serve it
            raise HttpError.refusing(503, refused) from None
        return self._get(session_id, identify)

    def find(self, session_id: str, identify: Identify) -> HttpSession:
        """A session that has been loaded."""
        found = self._get(session_id, identify)
        if found is None:
            raise HttpError.refusing(404, _ended())
        return found

    async def answer(self, found: HttpSession, exchange: Exchange) -> Response:
        """A change to the session is answered once it is stored and the other copies have it."""
        request = exchange.request
        response = await self._gateway.answer(exchange)
        if request.method not in _LASTING or response.result is None:
            return response
        try:
            await self._change(found, lambda old: replace(old, state=_after(old.state, request)))
        except Refused as refused:
            response = Response(request.id, error=RpcError.refusing(refused).error)
        except StoreError as error:
            response = Response(request.id, error=state_unavailable(error).error.error)
        finally:
            _note_done(found, request)
            if self._is_held(found):  # what could not be stored is undone
                found.background.spawn(self._catch_up(found))
        return response

    async def pass_on(self, found: HttpSession, message: Notification | Response) -> None:
        """Take a client's answer or notification to the replicas that it concerns."""
        if self._take(found, message):
            receipt = await self._mailbox.post(found.topic, "from_client", [message])
            await self._mailbox.until_read(receipt)

    async def claim_stream(self, found: HttpSession) -> None:
        """From now on, the other replicas send here what belongs to no request."""
        has_moved = found.streams_elsewhere
        try:
            await self._change(
                found, lambda old: replace(old, stream=self._mailbox.replica), waits=False
            )
        except StoreError:
            if found.stored.stream != self._mailbox.replica:
                raise
        except Refused as refused:
            status = 404 if refused.rule == "wire.no_session" else 503
            raise HttpError.refusing(status, refused) from None
        if found.is_shared:
            found.background.spawn(self._gateway.connect(found.session))
            found.background.spawn(self._catch_up(found))
        if has_moved:  # the replica that had it may have stopped with such news unsent
            for method in revisions.LIST_CHANGES:
                found.send(Notification(method, {}))

    async def end(self, ended: HttpSession) -> None:
        receipt = await self._stored.end(ended.topic)
        self._forget(ended)
        await self._mailbox.until_read(receipt)

    def end_streams(self) -> None:
        for each in self._by_id.values():
            each.end_stream()

    def close_all(self) -> None:
        """The sessions stay in the state, for other replicas and for our next start."""
        self._background.cancel()
        for each in list(self._by_id.values()):
            self._forget(each)

    def _get(self, session_id: str, identify: Identify) -> HttpSession | None:
        """Another caller's session looks like one that has ended."""
        found = self._by_id.get(session_id)
        # By id, since a subject that comes from a claim such as `email` need not be unique.
        if found is None or identify(found.session.caller.client).id != found.stored.state.caller:
            return None
        found.used = time.monotonic()
        return found

    async def _add(self, new: HttpSession) -> None:
        """Many clients never end their sessions. A caller can push out only its own quiet ones."""
        oldest = None
        if not self._quota.has_room(new.subject):
            own = (
                each
                for key, each in self._by_id.items()
                if each.is_quiet and each.subject == new.subject and key not in self._joining
            )
            if oldest := min(own, key=lambda each: each.used, default=None):
                self._forget(oldest)
        self._quota.take(new.subject)
        self._by_id[new.session.key] = new
        if oldest is not None:
            await self._stored.end_unless_held(oldest.topic)

    async def _join(self, key: str, caller: Caller, stored: StoredSession) -> None:
        found = HttpSession(key, caller, stored.state.hello, self._limit, self._mailbox)
        found.stored, found.is_shared = stored, True
        try:
            await self._add(found)
            self._gateway.resume_session(found.session)
            self._see(found, await self._stored.follow(found.topic, partial(self._read, found)))
            if self._is_held(found):
                catching_up = found.background.spawn(self._catch_up(found))
                await asyncio.wait([catching_up], timeout=_CATCH_UP_SECONDS)
        except BaseException:
            self._forget(found)
            raise
        finally:
            del self._joining[key]

    def _is_held(self, found: HttpSession) -> bool:
        return self._by_id.get(found.session.key) is found

    def _forget(self, found: HttpSession) -> None:
        """Drop this replica's copy."""
        if self._is_held(found):
            del self._by_id[found.session.key]
            self._quota.give_back(found.subject)
            self._mailbox.leave(found.topic)
            found.stored = replace(found.stored, stream="")  # so that nothing more is forwarded
            found.background.cancel()
            found.running.cancel()
            found.end_stream()
            self._gateway.close_session(found.session)

    def _take(self, found: HttpSession, message: Notification | Response) -> bool:
        """Act on a client's message, and say whether other replicas may need it."""
        if isinstance(message, Response):
            return not found.session.answered(message)
        if message.method == "notifications/cancelled":
            return not found.running.cancel_one(message.params)
        self._gateway.notice(found.session, message)
        return message.method in _FOR_EVERY_COPY

    async def _read(self, found: HttpSession, letter: Letter | None) -> None:
        found.is_shared = True
        if letter is None:
            await self._refresh(found)
            if self._is_held(found):
                await asyncio.wait([found.background.spawn(self._catch_up(found))])
        elif letter[0] == "to_client":
            found.send(letter[1])
        elif not isinstance(letter[1], RpcRequest):
            self._take(found, letter[1])

    async def _change(
        self,
        found: HttpSession,
        edit: Callable[[StoredSession], StoredSession],
        *,
        waits: bool = True,
    ) -> None:
        async with found.storing:
            if found.stored.is_local:
                found.stored = edit(found.stored)
                return
            stored, receipt = await self._stored.change(found.topic, found.subject, edit)
            self._see(found, stored)
        if stored is None:
            raise _ended()
        if waits:
            await self._mailbox.until_read(receipt)

    async def _refresh(self, found: HttpSession) -> None:
        async with found.storing:
            if not found.stored.is_local:
                self._see(found, await self._stored.find(found.topic))

    def _see(self, found: HttpSession, stored: StoredSession | None) -> None:
        """Take note of what the state says."""
        if stored is None:
            self._forget(found)
        elif stored.revision > found.stored.revision and self._is_held(found):
            found.stored = stored
            if stored.is_local:
                log.info("a session is too large to store, so only this replica can serve it")
            if found.streams_elsewhere:
                found.end_stream()
                found.forward()

    async def _catch_up(self, found: HttpSession) -> None:
        """Ask here for what the client has asked for elsewhere. It is judged like any request."""

        async def ask(method: str, params: Json) -> None:
            request, session = RpcRequest(0, method, params), found.session
            exchange = Exchange(session, session.caller, request, found.send)
            if (error := (await self._gateway.answer(exchange)).error) is None:
                _note_done(found, request)
            else:
                log.info("a session's %s failed at this replica (%d)", method, error["code"])

        async with found.catching_up:
            state, token = found.stored.state, found.session.caller.token
            if found.session.log_level != state.log_level:
                await ask(_SET_LEVEL, {"level": state.log_level})
            for uri in found.watched.difference(state.resources):
                await ask(_UNSUBSCRIBE, {"uri": uri})
            if token is not None and token.expires <= time.time():
                return  # the rest is done if the client opens its stream here
            for uri in state.resources:
                if uri not in found.watched:
                    await ask(_SUBSCRIBE, {"uri": uri})

    async def _keep_sweeping(self) -> None:
        renewed = time.monotonic()
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            for each in list(self._by_id.values()):
                if not each.is_quiet:
                    each.used = now
                elif now - each.used > IDLE_SECONDS:
                    self._forget(each)
            used = [each for each in self._by_id.values() if each.used > renewed]
            with contextlib.suppress(StoreError, Refused):
                alive = await self._stored.renew([each.topic.id for each in used])
                renewed = now
                for each in used:
                    if each.topic.id not in alive:  # unless it was only just being stored
                        await self._refresh(each)


def _ended() -> Refused:
    return Refused("wire.no_session", "its session has ended. Send initialize again.")


def _owner(state: SessionState, identify: Identify) -> Caller | None:
    caller = identify(client_name(object_at(state.hello, "clientInfo")))
    return caller if caller.id == state.caller else None


def _note_done(found: HttpSession, request: RpcRequest) -> None:
    if request.method == _SUBSCRIBE:
        found.watched.add(request.params["uri"])
    elif request.method == _UNSUBSCRIBE:
        found.watched.discard(request.params["uri"])


def _after(state: SessionState, request: RpcRequest) -> SessionState:
    if request.method == _SET_LEVEL:
        return replace(state, log_level=request.params["level"])
    uri = request.params["uri"]
    rest = tuple(other for other in state.resources if other != uri)
    return replace(state, resources=(*rest, uri) if request.method == _SUBSCRIBE else rest)
