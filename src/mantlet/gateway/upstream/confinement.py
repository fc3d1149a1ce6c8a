"""What holds a stdio server in: the egress proxy alone, or a sandbox with that as its way out."""

import asyncio
import contextlib
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from mantlet.config import Config, profiles
from mantlet.config.profiles.launch import launchers_in
from mantlet.config.profiles.packages import ECOSYSTEMS
from mantlet.config.settings import STATE_KEY_VARIABLE, ServerSettings
from mantlet.engine import Engine
from mantlet.gateway.upstream.link import LinkFactory, Receiver, ServerFailure, ServerLink
from mantlet.gateway.upstream.process import ProcessLink
from mantlet.guards.url.settings import UrlArgument
from mantlet.model import Admission, Caller, Json, Refused, Request, SetupError
from mantlet.protocol.jsonrpc import Id, Message
from mantlet.system.background import Background

if TYPE_CHECKING:
    from mantlet.egress import EgressDecision
    from mantlet.guards import UrlGuard

log = logging.getLogger("mantlet")

_PATIENCE = 0.9
"""The share of `start_seconds` to wait for an install, so that the failure can name the cause."""


async def sandboxed(
    name: str, config: Config, engine: Engine, stack: contextlib.AsyncExitStack
) -> LinkFactory:
    settings, limit = config.settings.servers[name], config.settings.limits.message_bytes
    if sys.platform != "linux" and (sys.platform, settings.sandbox) != ("darwin", "landlock"):
        raise SetupError(
            f"the server {name} cannot be sandboxed: that needs Linux, or on macOS "
            'sandbox = "landlock". Run Mantlet in WSL, a container or a virtual machine, or run '
            "the server without a sandbox."
        )
    from mantlet.sandbox.servers.sandbox import NotStarted, ServerSandbox

    async def note(fields: Json) -> None:
        await engine.note("sandbox", {"server": name, **fields})

    sandbox = ServerSandbox(name, settings, note)
    stack.push_async_callback(sandbox.close)
    egress = None if settings.egress == () else _egress_guard(settings)
    opening = partial(
        sandbox.open, _folder(config), config.protected, egress, _recorder(name, engine)
    )
    # Opening begins the install, so for a changed command it waits for the first start.
    is_put_off = await engine.servers.is_withheld(name)
    if not is_put_off:
        await opening()
    background = Background(expected=(SetupError,))
    stack.push_async_callback(background.wait)
    stack.callback(background.cancel)
    opened_late = cache(lambda: background.spawn(opening()))

    async def connect(receiver: Receiver) -> ServerLink:
        try:
            if is_put_off:
                await asyncio.shield(opened_late())
            started = await sandbox.start(_PATIENCE * settings.start_seconds)
        except NotStarted as failure:
            raise ServerFailure(name, str(failure)) from None
        except SetupError as error:
            log.error("%s Mend that, and restart Mantlet.", error)
            raise ServerFailure(name, "cannot be sandboxed. The log says why") from None
        return ProcessLink(
            receiver, name=name, child=started.child, limit=limit, clean_up=started.clean_up
        )

    return partial(DeferredLink, connect=connect)


async def proxied(
    name: str,
    settings: ServerSettings,
    env: Mapping[str, str],
    limit: int,
    engine: Engine,
    stack: contextlib.AsyncExitStack,
) -> LinkFactory:
    """The way to a server with no sandbox, which is pointed at a proxy if it is to have one."""
    command, cwd = settings.command, settings.cwd
    env = {variable: text for variable, text in env.items() if variable != STATE_KEY_VARIABLE}
    start = partial(ProcessLink.start, name=name, command=command, cwd=cwd, limit=limit)
    if (guard := _egress_guard(settings)) is None:
        return partial(start, env=env)
    from mantlet.egress import EgressProxy
    from mantlet.sandbox.servers.forwarder import PROXY_VARIABLES, proxy_variables

    if settings.egress is None and any(key.upper() in PROXY_VARIABLES for key in env):
        log.warning("%s has a proxy of its own, so its redirects are not checked.", name)
        return partial(start, env=env)
    new_proxy = partial(EgressProxy, guard, _recorder(name, engine))
    if not any(launcher in ECOSYSTEMS for launcher, _, _ in launchers_in(command)):
        proxy = new_proxy()
        await proxy.start()
        stack.push_async_callback(proxy.close)
        return partial(start, env={**env, **proxy_variables(proxy.url)})
    background = Background()
    stack.push_async_callback(background.wait)
    stack.callback(background.cancel)

    async def connect(receiver: Receiver) -> ServerLink:
        """Each start has a proxy of its own, so a launcher opens nothing to a running server."""
        finding = cache(lambda: background.spawn(_index_guard(settings, env)))
        proxy = new_proxy()
        proxy.also_allow(lambda: asyncio.shield(finding()))
        try:
            await proxy.start()
            routed = {**env, **proxy_variables(proxy.url)}
            return start(receiver, env=routed, clean_up=proxy.close, on_open=proxy.end_exception)
        except BaseException:
            await proxy.close()
            raise

    return partial(DeferredLink, connect=connect)


async def _index_guard(settings: ServerSettings, env: Mapping[str, str]) -> "UrlGuard | None":
    from mantlet.sandbox.servers.indexes import index_guard

    return await index_guard(settings.command, env, settings.cwd or os.getcwd())


def _folder(config: Config) -> str:
    """Where a sandbox's sockets go. With the state in PostgreSQL, nothing else has made it."""
    folder = config.state_folder
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
    except OSError as error:
        raise SetupError(
            f"a sandbox needs the folder {folder}: {error.strerror}. Set XDG_STATE_HOME to a "
            "folder that Mantlet may write to."
        ) from None
    return folder


def _egress_guard(settings: ServerSettings) -> "UrlGuard | None":
    rules = profiles.egress_of(settings)
    if settings.egress is not None:
        rules = replace(rules or UrlArgument(), allow_hosts=settings.egress)
    return None if rules is None else rules.build(settings.egress)


def _recorder(name: str, engine: Engine) -> Callable[["EgressDecision"], Awaitable[None]]:
    async def record(decision: "EgressDecision") -> None:
        # A connection does not say whose call it serves, so the server stands as its caller.
        if found := decision.finding:
            server = Caller(f"server:{name}", f"server:{name}")
            refused = Refused(found.rule, found.message, found.detail)
            request = Request(server, name, "other", "", {}, method="egress")
            await engine.reject(request, refused, decision.resources)

    return record


class DeferredLink:
    """A link to a server that takes time to make ready, such as one that is being installed.

    It holds the opening messages back. No call comes before they are answered, so they are few.
    """

    def __init__(
        self, receiver: Receiver, *, connect: Callable[[Receiver], Awaitable[ServerLink]]
    ) -> None:
        self._receiver = receiver
        self._link: ServerLink | None = None
        self._held: list[tuple[Message, Admission | None]] = []
        self._background = Background()
        self._background.spawn(self._connect(connect))

    def send(self, message: Message, call: Admission | None = None) -> None:
        if self._link:
            self._link.send(message, call)
        else:
            self._held.append((message, call))

    def cancel(self, request: Id, notice: Message | None) -> None:
        if self._link:
            self._link.cancel(request, notice)
        elif notice is not None:
            self.send(notice)

    def opened(self, revision: str) -> None:
        if self._link:
            self._link.opened(revision)

    async def close(self) -> None:
        self._background.cancel()
        await self._background.wait()
        if self._link:
            await self._link.close()

    async def _connect(self, connect: Callable[[Receiver], Awaitable[ServerLink]]) -> None:
        try:
            self._link = await connect(self._receiver)
        except ServerFailure as failure:
            self._receiver.lost(failure.cause)
        except Exception:
            self._receiver.lost("could not be started")
            raise
        else:
            while self._held:
                self._link.send(*self._held.pop(0))
