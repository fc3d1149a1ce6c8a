"""A team's console, on two replicas in this process. The provider is a mock; the real one is in
`tests/replicas/test_team_console.py`."""

import asyncio
import contextlib
import re
import socket
import time
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from msgspec.structs import replace
from yarl import URL

from mantlet.admin.console.routes import ROUTES
from mantlet.admin.console.server import application, serving_team
from mantlet.admin.console.state import State
from mantlet.admin.console.verification import Verification
from mantlet.cli import main
from mantlet.config.loading import load_for_console
from mantlet.identity.browser import BrowserSignIn
from mantlet.identity.sign_in.records import Records
from mantlet.store import StoreError
from tests.support.configs import scripted, write_config
from tests.support.oauth_server import oauth_server, visit
from tests.support.tokens import Issuer

ORIGIN = "https://mcp.example.com"
CONSOLE = {"url": f"{ORIGIN}/ops", "members": ["staff"], "approvers": ["risk"], "admins": ["it"]}
NEEDED = {
    ("GET", ""): "staff",
    ("GET", "calls"): "staff",
    ("GET", "entry"): "staff",
    ("GET", "approvals"): "staff",
    ("GET", "callers"): "staff",
    ("GET", "tools"): "risk",
    ("POST", "approvals"): "risk",
    ("GET", "audit"): "it",
    ("POST", "audit"): "it",
    ("POST", "tools"): "it",
    ("POST", "callers"): "it",
    ("POST", "sign-out"): "staff",
}


class Browser:
    """Behind a proxy that gives each request to the other replica."""

    def __init__(self, team):
        self.team, self.cookies, self.csrf = team, {}, ""

    async def send(self, method, address, data=None, **headers):
        self.team.ports.reverse()
        path = (
            address.removeprefix(ORIGIN) if address[:1] in "h/" and address else f"/ops/{address}"
        )
        cookies = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        usual = {"Host": "mcp.example.com", "Origin": ORIGIN, "Cookie": cookies}
        response = await self.team.http.request(
            method,
            URL(f"http://127.0.0.1:{self.team.ports[0]}{path}", encoded=True),
            data=data and {"csrf": self.csrf, **data},
            headers=usual | {name.replace("_", "-"): value for name, value in headers.items()},
            allow_redirects=False,
        )
        response.page, response.next = await response.text(), response.headers.get("Location")
        self.cookies |= {name: one.coded_value for name, one in response.cookies.items()}
        for name in (name for name, one in response.cookies.items() if one["max-age"] == "0"):
            del self.cookies[name]
        return response

    async def begin(self, address=""):
        """The address to which the provider sends the browser back."""
        ours = (await self.send("GET", address)).next
        return await asyncio.to_thread(visit, (await self.send("GET", ours)).next)

    async def sign_in(self, *teams, address="", **claims):
        self.team.claims = {"groups": list(teams), **claims}
        response = await self.send("GET", await self.begin(address))
        if response.status == 303:
            page = (await self.send("GET", "callers")).page
            self.csrf = re.search(r'name="csrf" value="([^"]+)"', page)[1]
        return response


@pytest.fixture
async def team(tmp_path, store, monkeypatch):
    monkeypatch.setattr(Verification, "keep_verifying", lambda _: asyncio.sleep(0))
    monkeypatch.setenv("MANTLET_STATE_KEY", "k" * 32)
    team = SimpleNamespace(ports=[])
    async with contextlib.AsyncExitStack() as stack:
        provider = stack.enter_context(oauth_server())
        issuer = Issuer(tmp_path, issuer=provider.origin, browser={"client_id": "pages"})

        def token(path, *_):
            if path != "/token":
                return None
            text = issuer.token("ann", **team.claims)
            return 200, {"access_token": text, "token_type": "Bearer"}, {}

        provider.intercept(token)
        # The console needs none of the servers' variables.
        servers = {"s": {"url": "https://tools.example.com", "headers": {"X-Key": "${UNSET}"}}}
        team.config = write_config(tmp_path, servers, auth=issuer.settings, console=CONSOLE)
        for _ in range(2):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            team.ports.append(listener.getsockname()[1])
            await stack.enter_async_context(serving_team(load_for_console(team.config), listener))
        http = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        team.http = await stack.enter_async_context(http)
        yield team


async def test_each_role_reaches_its_routes_and_no_other(team):
    assert {(route.method, route.path) for route in ROUTES} == set(NEEDED)
    stranger, ranks = Browser(team), ["staff", "risk", "it"]
    for method, path in NEEDED:
        response = await stranger.send(method, path, {"a": ""}, Sec_Fetch_Site="same-origin")
        assert (response.status, "One-time link" in response.page) == (401, False)
    for rank in ranks:
        browser = Browser(team)
        await browser.sign_in(rank)
        for (method, path), needed in NEEDED.items():
            status = (
                await browser.send(method, path, {"a": ""} if method == "POST" else None)
            ).status
            assert status not in (401, 500, 503)
            assert (status == 403) == (ranks.index(rank) < ranks.index(needed)), (rank, path)
        assert (await browser.send("GET", "", Mantlet_Live="1")).status == 401


async def test_a_route_that_is_not_in_the_table_is_refused(team, monkeypatch):
    async def unlisted(_):
        return web.Response()

    def with_another_route(*arguments):
        app = application(*arguments)
        app.router.add_get("/ops/new", unlisted)
        return app

    monkeypatch.setattr("mantlet.admin.console.server.application", with_another_route)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with serving_team(load_for_console(team.config), listener):
            browser, team.ports = Browser(team), [listener.getsockname()[1]]
            await browser.sign_in("it")
            assert (await browser.send("GET", "new")).status == 403


async def test_a_link_survives_signing_in_and_cannot_lead_elsewhere(team):
    browser, page = Browser(team), "tools?server=s&name=a%26b+c"
    response = await browser.sign_in("risk", address=page)
    assert response.next == f"{ORIGIN}/ops/{page}"
    [cookie] = [one for one in response.cookies.values() if one.value]
    assert (cookie.key[:7], cookie["path"], cookie["samesite"]) == ("__Host-", "/", "Lax")
    assert (cookie["secure"], cookie["httponly"]) == (True, True)
    for path in ("/ops/", "/", "/approvals"):  # a proxy may strip the prefix
        shown = (await browser.send("GET", path)).page
        assert "Sign out" in shown
        assert all(
            to.startswith("/ops/") for to in re.findall('(?:href|src|action)="(/.*?)"', shown)
        )
    assert (await browser.send("GET", "/ops")).next == "/ops/"
    for elsewhere in ("//other.test", "../accounts", "https://other.test", "a%0d%0aX:1"):
        to_provider = (await browser.send("GET", f"sign-in?to={elsewhere}")).next
        back = await asyncio.to_thread(visit, to_provider)
        assert (await browser.send("GET", back)).next == f"{ORIGIN}/ops/"


async def test_only_the_browser_that_began_gets_in_and_only_with_a_token_and_a_team(team):
    browser, team.claims = Browser(team), {"groups": ["it"]}
    first, second = await browser.begin("approvals"), await browser.begin("callers")
    assert (await Browser(team).send("GET", first)).status == 400
    assert (await browser.send("GET", first)).next.endswith("/approvals")
    assert (await browser.send("GET", second)).next.endswith("/callers")
    for teams, claims, status in [(["guests"], {}, 403), (["it"], {"aud": "https://a.test"}, 400)]:
        browser = Browser(team)
        assert (await browser.sign_in(*teams, **claims)).status == status
        assert (await browser.send("GET", "", Mantlet_Live="1")).status == 401


async def test_sign_ins_that_are_never_finished_do_not_fill_the_cookie_header(team):
    browser, team.claims = Browser(team), {"groups": ["it"]}
    for page in ["approvals"] * 30 + ["tools?name=" + "x" * 1400] * 5:
        await browser.send("GET", f"sign-in?to={page}")
        # A proxy refuses a longer header, for the gateway's own pages too.
        assert sum(len(name + value) for name, value in browser.cookies.items()) < 8000
    assert (await browser.send("GET", await browser.begin("callers"))).next.endswith("/callers")


async def test_only_an_administrator_is_told_why_the_state_fails(team, monkeypatch, caplog):
    async def fail(*_):
        raise StoreError("db.internal does not answer.")

    browsers = [Browser(team) for _ in range(2)]
    for browser, rank in zip(browsers, ("staff", "it"), strict=True):
        await browser.sign_in(rank)
    monkeypatch.setattr(State, "held", fail)
    answers = [await browser.send("GET", "approvals") for browser in browsers]
    monkeypatch.setattr(Records, "get", fail)
    answers.append(await browsers[1].send("GET", "approvals"))
    assert [(one.status, "db.internal" in one.page) for one in answers] == [
        (503, False),
        (503, True),
        (503, False),
    ]
    assert "db.internal" in caplog.text


async def test_after_signing_out_the_provider_is_told_to_ask_who_it_is(team):
    auth = load_for_console(team.config).settings.auth
    for scopes, prompts in [((), {"login"}), (("openid", "offline_access"), {"login", "consent"})]:
        settings = replace(auth, browser=replace(auth.browser, scopes=scopes))
        url, _ = await BrowserSignIn(settings, None, ORIGIN).begin(afresh=True)
        assert set(URL(url).query["prompt"].split()) == prompts


async def test_a_change_needs_our_host_our_origin_and_the_sessions_token(team, store):
    browser = Browser(team)
    await browser.sign_in("it")
    for status, form, headers in [
        (421, {"a": ""}, {"Host": "other.test"}),
        (403, {"a": ""}, {"Origin": "http://mcp.example.com"}),
        (403, {"a": ""}, {"Origin": "https://other.example.com"}),
        (403, {"a": ""}, {"Sec_Fetch_Site": "same-site"}),
        (403, {"csrf": "wrong"}, {}),
        (303, {"a": ""}, {}),
    ]:
        assert (await browser.send("POST", "audit", form, **headers)).status == status
    stored = str(await store.read(lambda tx: tx.execute("SELECT * FROM sign_ins")))
    assert not any(secret in stored for secret in (browser.csrf, max(browser.cookies.values())))


async def test_a_session_and_its_notice_are_shared_until_it_ends(team, monkeypatch):
    browser = Browser(team)
    await browser.sign_in("risk")
    await browser.send("POST", "approvals", {"id": "none", "answer": "deny"})
    pages = [(await browser.send("GET", "approvals")).page for _ in range(2)]
    assert ["Nothing changed" in page for page in pages] == [True, False]
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await browser.send("GET", "approvals")).next == f"{ORIGIN}/ops/sign-in?to=approvals"


@pytest.mark.parametrize(
    ("settings", "words", "said"),
    [
        ({"console": CONSOLE}, [], "Add [auth.browser]"),
        ({"console": {"url": "http://mcp.example.com"}}, [], "console.url"),
        ({"console": {"url": f"{ORIGIN}/a/../b"}}, [], "console.url"),
        ({"console": {**CONSOLE, "aprovers": []}}, [], "approvers"),
        ({"console": CONSOLE}, ["--link", "--host", "localhost"], "127.0.0.1 only"),
        ({}, ["--open", "../x"], "--open takes"),
    ],
)
def test_a_mistake_names_its_remedy(tmp_path, capsys, settings, words, said):
    config = write_config(tmp_path, {"s": scripted("handshake")}, **settings)
    assert main(["console", "-c", str(config), *words]) == 2
    assert said in capsys.readouterr().err
