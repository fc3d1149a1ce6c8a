"""The routes under /accounts. Only the return from the gateway's provider needs no visitor."""

import logging
import re
from urllib.parse import parse_qsl, urlencode

from mantlet.audit import AuditLog
from mantlet.config.auth import AuthSettings
from mantlet.engine.reload import Reloader
from mantlet.gateway.http.accounts.connecting import Connecting
from mantlet.gateway.http.accounts.page import Problem, redirect, show
from mantlet.gateway.http.accounts.visitors import Visitor, Visitors, read_form
from mantlet.gateway.http.request import HttpRequest
from mantlet.identity.accounts.stored import PAGES, mark_of
from mantlet.identity.bearer import Authenticator
from mantlet.identity.browser import BrowserSignIn
from mantlet.identity.sealing import open_sealer
from mantlet.identity.sign_in.web import SignInError
from mantlet.model import SetupError
from mantlet.store import StoreError

log = logging.getLogger("mantlet")

_SIGNED_IN = f"{PAGES}/signed-in"
_ROUTE = re.compile(rf"{PAGES}(?:/|/servers/(?P<server>[\w-]+)(?P<callback>/callback)?)?", re.ASCII)
_NO_PAGE = "There is no such page."


class AccountPages:
    """Keeps nothing of a visit in memory, so any replica can answer any step."""

    def __init__(self, auth: AuthSettings, tokens: Authenticator, reloader: Reloader) -> None:
        self._base_url, self._home = auth.base_url, auth.base_url + PAGES
        self._sign_in = BrowserSignIn(auth, tokens, auth.base_url + _SIGNED_IN)
        self._reloader = reloader
        self._opened: tuple[Visitors, AuditLog] | None = None

    async def handle(self, http: HttpRequest) -> None:
        try:
            await self._route(http)
            return
        except Problem as problem:
            status, message = problem.status, str(problem)
        except SignInError as error:
            log.info("a sign-in in a browser failed: %s.", error)
            status, message = 400, f"The sign-in failed: {error}."
        except (StoreError, SetupError) as error:
            log.error("the page of accounts cannot use the state: %s", error)
            status, message = 503, "The gateway cannot use its state. Its log says why."
        show(http, "problem", status, message=message, home=self._home)

    async def _route(self, http: HttpRequest) -> None:
        if http.method not in ("GET", "POST"):
            http.response_headers["allow"] = "GET, POST"
            raise Problem(405, "These pages take GET and POST.")
        visitors, _ = await self._open()
        if http.path == _SIGNED_IN:
            return await visitors.welcome(http)
        if (route := _ROUTE.fullmatch(http.path)) is None:
            raise Problem(404, _NO_PAGE)
        query = dict(parse_qsl(http.query, keep_blank_values=True))
        link = urlencode([pair for pair in query.items() if pair[0] in ("client", "for")])
        here = f"{http.path}?{link}" if link else http.path

        # 1. Who is it?
        if (visitor := visitors.of(http)) is None:
            if http.method == "POST" or route["callback"]:
                raise Problem(403, "You are not signed in at this browser. Start again.")
            return await visitors.send_to_provider(http, here, afresh=False)
        # 2. A change must come from one of our own pages.
        form = await read_form(http, visitor) if http.method == "POST" else None
        if form and form.get("action") == "switch":
            return await visitors.send_to_provider(http, here, afresh=True)
        # 3. A link that was passed on does nothing.
        if query.get("for", mark_of(visitor.id)) != mark_of(visitor.id):
            return show(http, "not_yours", 403, visitor=visitor, home=self._home)

        if route["server"] is None:
            return await self._list(http, visitor)
        connecting = await self._connecting(visitor, route["server"])
        if route["callback"]:
            await connecting.finish(http.query)
            return redirect(http, self._home)
        if form:
            return redirect(http, await _act(connecting, form) or self._home)
        return await self._ask(http, visitor, connecting, query.get("client"))

    async def _list(self, http: HttpRequest, visitor: Visitor) -> None:
        rows = []
        for name in self._servers():
            accounts = (await self._connecting(visitor, name)).accounts
            is_connected = await accounts.revision(visitor.id) is not None
            rows.append((accounts, is_connected, await accounts.consents.of(visitor.id)))
        show(http, "list", visitor=visitor, rows=rows, home=self._home)

    async def _ask(
        self, http: HttpRequest, visitor: Visitor, connecting: Connecting, client: str | None
    ) -> None:
        """The consent page. A client that has not asked with this person's token is left out."""
        accounts = connecting.accounts
        consent = None if client is None else (await accounts.consents.of(visitor.id)).get(client)
        issuer, scopes = "", tuple[str, ...]()
        if consent and not consent.is_given and await accounts.revision(visitor.id):
            action = "allow"
            if tokens := await accounts.sign_ins.tokens.get(visitor.id):
                scopes = tokens.value.granted
        elif accounts.takes_key:
            action = "store_key"
        else:
            provider, scopes = await connecting.proposal()
            action, issuer = "sign_in", provider.metadata.issuer
        show(
            http,
            "consent",
            visitor=visitor,
            home=self._home,
            server=accounts.name,
            action=action,
            client=client,
            consent=consent,
            issuer=issuer,
            scopes=" ".join(scopes),
            redirect_uri=connecting.redirect_uri,
        )

    def _servers(self) -> list[str]:
        servers = self._reloader.current.config.settings.servers
        return [name for name, server in servers.items() if server.account]

    async def _connecting(self, visitor: Visitor, name: str) -> Connecting:
        _, audit = await self._open()
        if name not in self._servers():
            raise Problem(404, _NO_PAGE)
        return Connecting(visitor, name, self._reloader.current.config, self._reloader.store, audit)

    async def _open(self) -> tuple[Visitors, AuditLog]:
        if self._opened is None:
            store = self._reloader.store
            sealer = await open_sealer(self._reloader.current.config, store)
            visitors = Visitors(self._sign_in, sealer, self._base_url)
            self._opened = visitors, await AuditLog.open(store)
        return self._opened


async def _act(connecting: Connecting, form: dict[str, str]) -> str | None:
    """Do what a form asks. Returns the provider's page, if the browser is to go there."""
    client = form.get("client")
    match form.get("action"), connecting.accounts.takes_key:
        case "sign_in", False:
            issuer, scopes = form.get("issuer", ""), form.get("scopes", "")
            return await connecting.begin(client, issuer=issuer, scopes=scopes)
        case "store_key", True:
            await connecting.store_key(client, form.get("key", ""))
        case "allow", _:
            await connecting.allow(client)
        case "withdraw", _ if client is not None:
            await connecting.withdraw(client)
        case "disconnect", _:
            await connecting.disconnect()
        case _:
            raise Problem(400, "This form asks for nothing that can be done. Open the page again.")
    return None
