"""Keeps one connection to a server alive: opens it on demand, and again after a failure."""

import asyncio
import contextlib
import logging
import time
from functools import partial
from typing import Protocol

from mantlet.config.settings import ServerSettings
from mantlet.engine import Engine
from mantlet.gateway.client import McpSession
from mantlet.gateway.upstream.catalog import Catalog
from mantlet.gateway.upstream.connection import ServerConnection
from mantlet.gateway.upstream.link import LinkFactory, NotSignedIn, ServerFailure
from mantlet.gateway.upstream.local import LocalLink, answer_for_withheld
from mantlet.gateway.upstream.negotiation import open_connection
from mantlet.gateway.upstream.subscriptions import Topic, UpstreamSubscriptions
from mantlet.gateway.upstream.task_ids import PrefixedTasks
from mantlet.model import Caller, Json
from mantlet.protocol import revisions
from mantlet.protocol.jsonrpc import Notification, Response, RpcRequest
from mantlet.system.background import Background

log = logging.getLogger("mantlet")

SILENCE_SECONDS = 120
_FIRST_DELAY, _LONGEST_DELAY = 0.25, 30.0
_WORTH_WAITING = 1.0
_STABLE_SECONDS = 10
"""A server that has run this long starts its back-off afresh."""
_HANDOVER_SECONDS = 5
"""How long a restarted server waits for its old process, which may hold a lock or a port. After
that the two run side by side, so that one long call does not hold up all others."""


class ServerEvents(Protocol):
    """Takes what a server says outside any call."""

    def initialized(self, supervisor: "Supervisor", initialize_result: Json) -> None: ...

    def noticed(self, supervisor: "Supervisor", notification: Notification) -> None: ...

    async def asked(self, supervisor: "Supervisor", request: RpcRequest) -> Response: ...

    async def catalogued(
        self, supervisor: "Supervisor", method: str, items: list[Json]
    ) -> None: ...

    async def needs_whole(self, supervisor: "Supervisor", method: str) -> bool:
        """Whether no page of this list may go out before all of them have been read."""

    async def withholds(self, supervisor: "Supervisor") -> bool:
        """Whether the server may not be started or contacted yet."""


class Server:
    """A configured server. It outlasts a reload, unless the way to launch it has changed."""

    def __init__(
        self, name: str, settings: ServerSettings, connect: LinkFactory, engine: Engine
    ) -> None:
        self.name = name
        self.connect = connect
        self.prefix: str | None = None
        """Set when its tools stand beside other servers'."""
        self.stateless: bool | None = None
        """The one generation that it speaks, once we know that it lacks the other."""
        if settings.builtin or settings.protocol:
            self.stateless = settings.protocol in (None, revisions.STATELESS)
        self.calls = 0
        """How many are under way."""
        self.resources = contextlib.AsyncExitStack()
        """What `connect` needs, such as a proxy or a sandbox."""
        self.predecessor: asyncio.Task[None] | None = None
        """The stopping of the process that it replaces."""
        self._own_name: str | None = None
        self.configure(settings, engine)

    def configure(self, settings: ServerSettings, engine: Engine) -> None:
        """From now on, its calls are judged by this engine."""
        self.settings, self.engine = settings, engine
        self.timeout = settings.timeout_seconds or SILENCE_SECONDS
        if settings.builtin:  # it keeps that time itself, and can say more about what ran out
            self.timeout += SILENCE_SECONDS
        if self._own_name is not None:
            self.introduce(self._own_name)

    def introduce(self, own_name: str) -> None:
        """It has said what it is called, which may choose its profile."""
        self._own_name = own_name
        self.engine.servers.recognise(self.name, own_name)


class Upstream:
    """A connection, with what lasts only as long as it does."""

    def __init__(
        self, supervisor: "Supervisor", connection: ServerConnection, *, stands_in: bool = False
    ) -> None:
        self.supervisor = supervisor
        self.stands_in = stands_in
        """Whether we answer in the place of a server that is withheld."""
        self.server = supervisor.server
        self.connection = connection
        on_read = partial(supervisor.events.catalogued, supervisor)
        self.catalog = Catalog(connection, self.server.prefix, self.server.timeout, on_read)
        self.subscriptions = UpstreamSubscriptions(connection, self.server.timeout)
        self.since = time.monotonic()

    async def close(self) -> None:
        self.subscriptions.close()
        await self.connection.close()


class Supervisor:
    """Starts one connection when it is needed, and backs off after a failure."""

    def __init__(
        self,
        server: Server,
        events: ServerEvents,
        *,
        stateless: bool,
        private: bool,
        owner: McpSession | None,
    ) -> None:
        self.server = server
        self.private = private
        """Whether exactly one client is behind it."""
        self.owner = owner
        """The one session behind a private connection. The server may address it at any time."""
        self.topics: dict[Topic, int] = {}
        """What clients watch here, and how many of them."""
        self.caller: Caller | None = None
        self.upstream: Upstream | None = None
        self.used = time.monotonic()
        self.opening_since: float | None = None
        self.sign_in_due: NotSignedIn | None = None
        """Set from a request that needed a sign-in, until there has been one."""
        self._missed = False
        self._reopening: asyncio.Task[None] | None = None
        self.events = events
        self._stateless = stateless
        self._opening: asyncio.Task[Upstream | ServerFailure] | None = None
        self._failure = ServerFailure(server.name, "was stopped")
        self._delay = 0.0
        self._not_before = 0.0
        self._closed = False
        self._background = Background()
        self._stopping = Background()

    async def open(self, caller: Caller | None = None) -> Upstream:
        self.caller = caller or self.caller
        self.used = time.monotonic()
        upstream = self.upstream
        if (
            upstream
            and upstream.stands_in
            and not await self.events.withholds(self)
            and self.upstream is upstream
        ):
            self.upstream = None
            self._stopping.spawn(upstream.close())
        if self.upstream is not None:
            return self.upstream
        if self._closed:
            raise ServerFailure(self.server.name, "was stopped")
        if self._opening is None:
            wait = self._not_before - self.used
            if wait > _WORTH_WAITING:
                cause = f"{self._failure.cause}. Try again in {wait:.0f} seconds"
                raise ServerFailure(self.server.name, cause)
            self.opening_since = self.used
            self._opening = self._background.spawn(self._open_after(wait))
        # Others wait for the same start, so a cancelled caller must not stop it.
        opening = self._opening
        await asyncio.wait([opening])
        if opening.cancelled():  # by `close`, or by `move_to`
            if self._opening is opening:
                self._opening = self.opening_since = None
            return await self.open()
        if isinstance(opened := opening.result(), NotSignedIn):
            raise NotSignedIn(self.server.name, opened.needed)
        if isinstance(opened, ServerFailure):
            raise ServerFailure(self.server.name, opened.cause)
        return opened

    def note_missed(self) -> None:
        """A client has gone without this server's lists, and is to be told once it is up."""
        if self.upstream is None:
            self._missed = True
            self._keep_trying()

    def move_to(self, server: Server) -> Upstream | None:
        """Serve the same clients from a relaunched server. Returns the connection to the old."""
        old, self.upstream, self.server = self.upstream, None, server
        self._background.cancel()
        self._delay = self._not_before = 0.0
        self._reopening = self.sign_in_due = None
        if self.topics:
            self._keep_trying()
        return old

    async def close(self) -> None:
        self._closed = True
        self._background.cancel()
        await self._background.wait()
        if upstream := self.upstream:
            self.upstream = None
            self._stopping.spawn(upstream.close())
        await self._stopping.wait()

    async def _open_after(self, wait: float) -> Upstream | ServerFailure:
        try:
            if wait > 0:
                await asyncio.sleep(wait)
            if predecessor := self.server.predecessor:
                await asyncio.wait([predecessor], timeout=_HANDOVER_SECONDS)
                self.server.predecessor = None
            self.upstream = await self._open_either()
        except ServerFailure as failure:
            if not isinstance(failure, NotSignedIn):  # the next request may come after a sign-in
                self._back_off(failure)
            return failure
        finally:
            self._opening = self.opening_since = None
        if self._missed:
            self._missed = False
            self._announce_lists(self.upstream)
        return self.upstream

    def _announce_lists(self, upstream: Upstream) -> None:
        for method, capability in revisions.LIST_CHANGES.items():
            if capability in upstream.connection.capabilities:
                self.noticed(Notification(method, {}))

    async def _after_sign_in(self, failure: NotSignedIn) -> None:
        await failure.needed.changed()
        self.sign_in_due = None
        if self.upstream is not None:
            self._announce_lists(self.upstream)
        self.note_missed()

    async def _open_either(self) -> Upstream:
        settings, started = self.server.settings, time.monotonic()
        try:
            return await self._open(stateless=self._stateless)
        except ServerFailure:
            # Some handshake servers exit when their first request is not `initialize`.
            may_be_our_probe = self._stateless and self.server.stateless is None
            timed_out = time.monotonic() - started >= settings.start_seconds
            if not (settings.command and may_be_our_probe) or timed_out:
                raise
        return await self._open(stateless=False)

    async def _open(self, *, stateless: bool) -> Upstream:
        server, settings = self.server, self.server.settings
        connect: LinkFactory = partial(
            PrefixedTasks, connect=server.connect, prefix=lambda: server.prefix
        )
        if withheld := await self.events.withholds(self):
            connect = partial(LocalLink, name=server.name, handle=answer_for_withheld)
        connection = ServerConnection(server.name, connect, self, private=self.private)
        upstream = Upstream(self, connection, stands_in=withheld)
        try:
            await open_connection(
                upstream.connection,
                self.owner,
                stateless=stateless,
                only=settings.protocol,
                timeout=settings.start_seconds,
            )
            if not withheld:
                self.events.initialized(self, upstream.connection.initialize_result)
                await upstream.subscriptions.open(list(self.topics))
            if upstream.connection.closed:
                raise ServerFailure(server.name, "stopped as soon as it had started")
        except BaseException:
            self._stopping.spawn(upstream.close())
            raise
        self._stateless = upstream.connection.stateless
        return upstream

    def _back_off(self, failure: ServerFailure) -> None:
        self._failure = failure
        self._delay = min(_LONGEST_DELAY, 2 * self._delay or _FIRST_DELAY)
        self._not_before = time.monotonic() + self._delay
        log.warning("%s It will not be started again for %g s.", failure, self._delay)
        # A call restarts the server by itself. Clients that only listen cannot.
        if self.topics or self._missed:
            self._keep_trying()

    def _keep_trying(self) -> None:
        if self._reopening is None or self._reopening.done():
            self._reopening = self._background.spawn(self._reopen())

    async def _reopen(self) -> None:
        used = self.used
        while self.upstream is None and not (self._closed or self.sign_in_due):
            await asyncio.sleep(self._delay)
            with contextlib.suppress(ServerFailure):
                await self.open()
            self.used = used

    # The connection calls these.

    def wants_sign_in(self, failure: NotSignedIn) -> None:
        if self.sign_in_due is None and not self._closed:
            log.warning("%s", failure)
            self.sign_in_due = failure
            self._background.spawn(self._after_sign_in(failure))

    def lost(self, connection: ServerConnection, cause: str) -> None:
        upstream = self.upstream
        if upstream is None or upstream.connection is not connection:
            return  # still opening, and `_open` will see it
        self.upstream = None
        self._stopping.spawn(upstream.close())
        if time.monotonic() - upstream.since > _STABLE_SECONDS:
            self._delay = 0
        self._back_off(ServerFailure(self.server.name, cause))

    def noticed(self, notification: Notification) -> None:
        if self.upstream and (capability := revisions.LIST_CHANGES.get(notification.method)):
            self.upstream.catalog.forget(capability)
        self.events.noticed(self, notification)

    async def asked(self, request: RpcRequest) -> Response:
        return await self.events.asked(self, request)

    def answers_itself(self, request: RpcRequest) -> bool:
        """One client's roots must not move a server that others use too."""
        configured = bool(self.server.settings.roots)
        return request.method == "roots/list" and configured and self.owner is None
