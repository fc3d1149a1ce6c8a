"""Signs a team's people in at the provider of `[auth]`, behind the gateway's proxy.

Nothing of a session is kept in memory, so any replica can answer any step. A sign-in that has
begun is a sealed cookie. A session is a sealed record, stored under a digest of its cookie.
"""

import hashlib
import logging
import time
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec
from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from mantlet.admin.console.access import ConsoleSession, new_secret
from mantlet.admin.console.gate import SESSION
from mantlet.admin.console.person import Person
from mantlet.admin.console.rendering import render, see
from mantlet.admin.console.state import State
from mantlet.config import Config
from mantlet.config.console import is_page
from mantlet.gateway.http.origin import OriginCheck
from mantlet.identity.bearer import Authenticator
from mantlet.identity.browser import Begun, BrowserSignIn
from mantlet.identity.sealing import CannotUnseal, Sealer, open_sealer
from mantlet.identity.sign_in.flow import PENDING_SECONDS
from mantlet.identity.sign_in.records import Found, Records
from mantlet.identity.sign_in.web import SignInError
from mantlet.model import Caller, Refused, SetupError

log = logging.getLogger("mantlet")

_ARRIVING = "console.arriving.1"
_ARRIVING_BYTES = 4096
"""For all of a browser's unfinished sign-ins. A proxy refuses it once its cookies reach 8 KiB."""
_SESSION = "console.session.1"


class _Arriving(Struct, frozen=True):
    """A browser that has been sent to the provider, and the page that it wanted."""

    begun: Begun
    page: str
    expires: float


class _Stored(Struct, frozen=True):
    """A session as it is stored. The role is not: it follows from the config that is running."""

    id: str
    subject: str
    teams: frozenset[str]
    csrf: str
    notice: tuple[str, str] | None = None


@dataclass(repr=False, kw_only=True)
class _Session(ConsoleSession):
    key: str
    found: Found[_Stored]


class _Opened(NamedTuple):
    tokens: Authenticator
    provider: BrowserSignIn
    sealer: Sealer
    sessions: Records[_Stored]


class TeamDoor:
    """See `gate.Door`."""

    def __init__(self, config: Config, state: State) -> None:
        auth, console = config.settings.auth, config.settings.console
        if auth is None or auth.browser is None or console is None:
            raise SetupError(
                "[console] signs people in at the provider of [auth], and needs a client there. "
                "Add [auth.browser], or give --link to sign in with a one-time link."
            )
        self._config, self._auth, self._console, self._state = config, auth, console, state
        url = URL(console.url)
        self.root = f"{url.raw_path.rstrip('/')}/"
        self.homes = list(dict.fromkeys([self.root, "/"]))  # a proxy may strip its prefix or not
        self._origin = str(url.origin())
        hosts = [url.host_subcomponent or "", *config.settings.http.allowed_hosts]
        self._hosts = OriginCheck(hosts, ())
        # With this prefix, a neighbouring host cannot plant a cookie. Plain HTTP is loopback.
        self._is_secure = url.scheme == "https"
        self._cookie = f"{'__Host-' * self._is_secure}mantlet-console-{_digest(console.url)[:8]}"
        self._opened: _Opened | None = None

    def public_routes(self) -> list[web.RouteDef]:
        return [
            web.get("sign-in", self._send_to_provider),
            web.get("signed-in", self._welcome, allow_head=False),
            web.get("signed-out", self._signed_out),
        ]

    def own_origin(self, host: str) -> str:
        try:
            self._hosts.check({"host": host})
        except Refused:
            reason = f"Open the console at {self._console.link()}"
            raise web.HTTPMisdirectedRequest(reason=reason) from None
        return self._origin

    async def session_of(self, request: web.Request) -> ConsoleSession | None:
        if not (cookie := request.cookies.get(self._cookie)):
            return None
        key = _digest(cookie)
        if (found := await (await self.open()).sessions.get(key)) is None:
            return None
        stored = found.value
        person = Person.of(Caller(stored.id, stored.subject, teams=stored.teams), self._console)
        if person is None:
            return None
        root = self.root
        return _Session(person, root, root, stored.csrf, stored.notice, key=key, found=found)

    async def keep_notice(self, session: ConsoleSession) -> None:
        if isinstance(session, _Session) and session.notice != session.found.value.notice:
            stored = replace(session.found.value, notice=session.notice)
            await (await self.open()).sessions.replace(session.key, session.found, stored)

    async def sign_out(self, request: web.Request) -> web.Response:
        if isinstance(session := request[SESSION], _Session):
            await (await self.open()).sessions.take(session.key)
        response = see(f"{self.root}signed-out")
        self._set_cookie(response, self._cookie, "", 0)
        return response

    def turn_away(self, request: web.Request, status: int, problem: str) -> web.Response:
        """A link from elsewhere goes on to the provider. Our own forms and scripts may not."""
        page = request.rel_url.raw_name
        if status != 401:
            return self._door(status, problem, self._sign_in_link(""))
        if request.match_info.http_exception:
            page = ""
        elif query := request.rel_url.raw_query_string:
            page += f"?{query}"
        headers = request.headers
        is_ours = headers.get("Sec-Fetch-Site") == "same-origin" or "Mantlet-Live" in headers
        if request.method == "GET" and not is_ours:
            return see(self._sign_in_link(page))
        return self._door(401, problem, self._sign_in_link("" if page == "sign-out" else page))

    async def open(self) -> _Opened:
        """Raises `SetupError` if there is no state yet, or if its key is wrong."""
        if self._opened is None:
            if (state := await self._state.opened()) is None:
                raise SetupError("no gateway has used this state yet, so nobody can sign in.")
            sealer = await open_sealer(self._config, state.store)
            tokens = Authenticator(self._auth, state.store)
            provider = BrowserSignIn(self._auth, tokens, self._console.link("signed-in"))
            sessions = Records(self._config, state.store, self._console.url, _SESSION, _Stored)
            self._opened = self._opened or _Opened(tokens, provider, sealer, sessions)
        return self._opened

    async def close(self) -> None:
        if self._opened is not None:
            await self._opened.tokens.close()

    async def _send_to_provider(self, request: web.Request) -> web.Response:
        opened, page = await self.open(), request.query.get("to", "")
        try:
            url, begun = await opened.provider.begin(afresh="afresh" in request.query)
        except SignInError as error:
            return self._failed(502, error)
        arriving = _Arriving(begun, page if is_page(page) else "", time.time() + PENDING_SECONDS)
        sealed = opened.sealer.seal(msgspec.json.encode(arriving), _ARRIVING, self._console.url)
        response = see(url)
        self._set_cookie(response, self._arriving_cookie(begun.state), sealed, PENDING_SECONDS)
        self._drop_oldest_arriving(request, response, _ARRIVING_BYTES - len(sealed))
        return response

    def _drop_oldest_arriving(
        self, request: web.Request, response: web.Response, room: int
    ) -> None:
        for name, sealed in reversed(
            [*request.cookies.items()]
        ):  # a browser sends the oldest first
            if name.startswith(f"{self._cookie}-") and (room := room - len(name + sealed)) < 0:
                self._set_cookie(response, name, "", 0)

    async def _welcome(self, request: web.Request) -> web.Response:
        """The provider has sent the browser back."""
        opened, name = await self.open(), self._arriving_cookie(request.query.get("state", ""))
        arriving = self._unsealed(opened.sealer, request.cookies.get(name, ""))
        if arriving is None and await self.session_of(request):  # as by the Back button
            return see(self.root)
        if arriving is None:
            raise web.HTTPBadRequest(reason="This browser began no sign-in, or took too long.")
        try:
            caller = await opened.provider.finish(arriving.begun, request.rel_url.raw_query_string)
        except SignInError as error:
            return self._failed(400, error)
        if Person.of(caller, self._console) is None:
            problem = f"{caller.subject} is in no team that may use this console."
            return self._door(403, problem, self._sign_in_link(arriving.page, afresh=True))

        if earlier := request.cookies.get(self._cookie):
            await opened.sessions.take(_digest(earlier))
        cookie, seconds = new_secret(), self._console.session_seconds
        stored = _Stored(caller.id, caller.subject, caller.teams, new_secret())
        await opened.sessions.put(_digest(cookie), stored, seconds=seconds)
        response = see(self._console.link(arriving.page))
        self._set_cookie(response, self._cookie, cookie, seconds)
        self._set_cookie(response, name, "", 0)
        return response

    async def _signed_out(self, request: web.Request) -> web.Response:
        """The provider still knows the person, so it is told to ask who signs in next."""
        if await self.session_of(request):
            return see(self.root)
        return self._door(200, "", self._sign_in_link("", afresh=True))

    def _unsealed(self, sealer: Sealer, cookie: str) -> _Arriving | None:
        try:
            plain = sealer.open(cookie, _ARRIVING, self._console.url)
        except CannotUnseal:
            return None
        arriving = msgspec.json.decode(plain, type=_Arriving)
        return arriving if time.time() < arriving.expires else None

    def _arriving_cookie(self, state: str) -> str:
        """Each sign-in has its own, so that two links can be opened at once."""
        return f"{self._cookie}-{_digest(state)[:8]}"

    def _set_cookie(self, response: web.Response, name: str, value: str, seconds: int) -> None:
        # Lax, so that a link in a chat finds the session. No GET changes what a gateway does.
        path, secure = "/" if self._is_secure else self.root, self._is_secure
        response.set_cookie(
            name, value, max_age=seconds, path=path, secure=secure, httponly=True, samesite="Lax"
        )

    def _sign_in_link(self, page: str, *, afresh: bool = False) -> str:
        query = {"to": page if is_page(page) else "", "afresh": "1" * afresh}
        given = urlencode({name: value for name, value in query.items() if value})
        return self._console.link(f"sign-in?{given}".removesuffix("?"))

    def _failed(self, status: int, error: SignInError) -> web.Response:
        log.warning("a sign-in to the console failed: %s.", error)
        return self._door(status, f"The sign-in failed: {error}.", self._sign_in_link(""))

    def _door(self, status: int, problem: str, link: str) -> web.Response:
        return render("door", status, root=self.root, problem=problem, sign_in=link)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
