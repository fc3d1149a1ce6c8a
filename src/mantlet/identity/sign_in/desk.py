"""Signs the local user in to one server, for `mantlet login` or for a gateway's elicitation."""

import asyncio
import contextlib
import logging
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from mantlet.config import Config
from mantlet.config.oauth import SIGN_IN
from mantlet.identity.local import local_caller
from mantlet.identity.sign_in import device, flow
from mantlet.identity.sign_in.discovery import Provider, discover
from mantlet.identity.sign_in.refreshing import SignIns
from mantlet.identity.sign_in.registration import Client, register
from mantlet.identity.sign_in.tokens import Tokens
from mantlet.identity.sign_in.web import SignInError
from mantlet.identity.urls import canonical
from mantlet.model import Caller, SetupError
from mantlet.store import Store, StoreError
from mantlet.system.background import Background

if TYPE_CHECKING:
    from mantlet.identity.sign_in.callback import Callback

log = logging.getLogger("mantlet")

_FAILURES = (SignInError, StoreError, SetupError)


class Attempt:
    """A sign-in that waits for the browser."""

    def __init__(
        self, url: str, pending: flow.Pending, save: Callable[[Tokens], Awaitable[None]]
    ) -> None:
        self.url = url
        self._pending, self._save = pending, save
        self._answered = asyncio.Event()
        self._finishing: asyncio.Task[Tokens] | None = None

    def offer(self, query: str) -> bool:
        """Whether this query belongs to it. Any other is ignored, and cannot end the attempt."""
        if not self._pending.is_answered_by(query):
            return False
        if self._finishing is None:
            self._finishing = asyncio.create_task(self._finish(query))
            self._answered.set()
        return True

    async def result(self) -> Tokens:
        """The tokens, once they are stored."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._answered.wait(), flow.PENDING_SECONDS)
        if self._finishing is None:
            raise SignInError("the sign-in was not finished in time. Start again")
        return await asyncio.shield(self._finishing)

    async def page(self, query: str) -> tuple[int, str]:
        """What the browser is shown."""
        if not self.offer(query):
            return 400, "This address belongs to another sign-in."
        try:
            await self.result()
        except _FAILURES as error:
            return 400, f"Mantlet is not signed in: {error}"
        return 200, "Mantlet is signed in. You can close this page."

    async def _finish(self, query: str) -> Tokens:
        tokens = await flow.finish(self._pending, query)
        await self._save(tokens)
        return tokens


class Desk:
    """The `People` of a gateway at which every caller is the local user."""

    def __init__(self, name: str, config: Config, store: Store) -> None:
        self._name, self._file, self._server = name, config.file, config.settings.servers[name]
        self._url, self._settings = str(self._server.url), self._server.oauth or SIGN_IN
        self.sign_ins = SignIns(config, store, canonical(self._url))
        self._owner = f"local:{local_caller('').subject}"
        self._background = Background()
        self._offering = asyncio.Lock()
        self._offered: tuple[object, str, asyncio.Task[None]] | None = None

    def owner(self, caller: Caller | None = None) -> str:
        return self._owner

    def remedy(self, caller: Caller | None) -> str:
        words = ["mantlet", "login", self._name, *(("-c", self._file) if self._file else ())]
        return f"Ask the user to run `{shlex.join(words)}` in a terminal, and then try again"

    async def url(self, caller: Caller | None) -> str:
        """Calls that need the same sign-in are all given one page."""
        async with self._offering:
            wanted = await self.sign_ins.challenges.get(self._owner)
            if self._offered:
                earlier, url, waiting = self._offered
                if earlier == wanted and not waiting.done():
                    return url
                waiting.cancel()
                await asyncio.wait([waiting])
            stack = contextlib.AsyncExitStack()
            try:
                attempt = await stack.enter_async_context(self.in_browser())
            except (StoreError, SetupError):  # their messages name paths
                raise SignInError("the state cannot be used. `mantlet login` says why") from None
            self._offered = wanted, attempt.url, self._background.spawn(self._wait(attempt, stack))
            return attempt.url

    @contextlib.asynccontextmanager
    async def in_browser(self, scopes: tuple[str, ...] = ()) -> AsyncIterator[Attempt]:
        """Listens for the browser until the block ends. `scopes` are asked for in addition."""
        provider, scopes, earlier = await self._prepare(scopes)
        callback = self._callback(earlier)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(callback.close)
            client = await register(provider, self._settings, callback.url, earlier)
            attempt = Attempt(*flow.begin(client, scopes), partial(self.sign_ins.save, self._owner))
            await callback.serve(attempt.page)
            yield attempt

    async def on_device(self, scopes: tuple[str, ...], show: Callable[[str, str], None]) -> Tokens:
        """`show` is given the page to open and the code to type there."""
        provider, scopes, earlier = await self._prepare(scopes)
        if not provider.metadata.device_authorization_endpoint:
            raise device.NotOffered
        unused = self._settings.redirect_url or "http://127.0.0.1/callback"
        try:
            client = await register(provider, self._settings, unused, earlier, for_device=True)
        except SignInError:  # the browser's way may work, or else says why not
            raise device.NotOffered from None
        tokens = await device.sign_in(client, scopes, show)
        await self.sign_ins.save(self._owner, tokens)
        return tokens

    async def close(self) -> None:
        self._background.cancel()
        await self._background.wait()
        await self.sign_ins.close()

    async def _prepare(
        self, more: tuple[str, ...]
    ) -> tuple[Provider, tuple[str, ...], Client | None]:
        """The provider, the scopes to ask for, and an earlier client that still matters."""
        await self.sign_ins.tokens.check_key()
        wanted = await self.sign_ins.challenges.get(self._owner)
        challenge = wanted.value if wanted else None
        provider = await discover(self._url, self._settings, challenge, self._server.headers)
        is_step_up = challenge is not None and challenge.error == "insufficient_scope"
        if challenge and (is_step_up or not self._settings.scopes):
            more = (*challenge.scopes, *more)
        if (found := await self.sign_ins.tokens.get(self._owner)) is None:
            return provider, flow.scopes_for(provider, more), None
        earlier = found.value.client
        if earlier.provider.metadata.issuer == provider.metadata.issuer:
            more = (*found.value.asked, *more)
        # A provider may have forgotten a dynamic client, and would say so only in the browser.
        matters = is_step_up or not earlier.is_dynamic
        return provider, flow.scopes_for(provider, more), earlier if matters else None

    def _callback(self, earlier: Client | None) -> "Callback":
        """On the port that a dynamic client was registered with, if that is still free."""
        from mantlet.identity.sign_in.callback import Callback

        if earlier and earlier.is_dynamic and not self._settings.redirect_url:
            with contextlib.suppress(SignInError):
                if urlsplit(earlier.redirect_uri).port:  # one for the device grant has none
                    return Callback(earlier.redirect_uri)
        return Callback(self._settings.redirect_url)

    async def _wait(self, attempt: Attempt, stack: contextlib.AsyncExitStack) -> None:
        async with stack:
            try:
                await attempt.result()
            except _FAILURES as error:
                log.warning("%s: not signed in: %s", self._name, error)
