"""Each rule of the gate, against a console on loopback."""

import re
import socket
import time

import aiohttp
import pytest

from mantlet.admin.console import access
from mantlet.admin.console.access import Access
from mantlet.admin.console.server import application
from mantlet.admin.console.state import State
from mantlet.cli import main


@pytest.fixture
async def visitor(visit):
    return await visit()


def routes(visitor):
    for route in application(Access(1), State(None)).router.routes():
        path = route.resource.canonical.replace("/{session}/", visitor.home)
        yield route.method, path.replace("{file}", "console.css")


def later(monkeypatch, seconds):
    now = time.time() + seconds
    monkeypatch.setattr(time, "time", lambda: now)


async def test_every_route_but_the_door_needs_a_session(visitor):
    unguarded = set()
    wrong = visitor.cookie.partition("=")[0] + "=wrong"
    for method, path in [*routes(visitor), ("GET", "/missing")]:
        for cookie in (None, wrong):
            response = await visitor.send(method, path, {"csrf": visitor.csrf}, {"Cookie": cookie})
            assert visitor.csrf not in response.page
            if response.status != 401:
                unguarded.add(path)
    assert unguarded == {"/", "/static/console.css"}


@pytest.mark.parametrize(
    ("token", "headers"),
    [
        ("", {}),
        ("wröng", {}),
        (None, {"Origin": None}),
        (None, {"Origin": "null"}),
        (None, {"Origin": "http://127.0.0.1:1"}),
        (None, {"Sec-Fetch-Site": "same-site"}),
        (None, {"Sec-Fetch-Site": "cross-site"}),
    ],
)
async def test_every_change_needs_the_token_and_our_own_origin(visitor, token, headers):
    form = {"csrf": visitor.csrf if token is None else token}
    changes = [path for method, path in routes(visitor) if method == "POST" and path != "/"]
    assert {(await visitor.send("POST", it, form, headers)).status for it in changes} == {403}
    older_browser = {"Sec-Fetch-Site": None}
    response = await visitor.send("POST", "audit", {"csrf": visitor.csrf}, older_browser)
    assert response.status == 303


async def test_only_loopback_names_are_served(visitor):
    port = visitor.origin.rpartition(":")[2]
    for host, status in [(f"localhost:{port}", 200), (f"a.test:{port}", 421), ("localhost:1", 421)]:
        for path in ("/static/icon.svg", ""):
            assert (await visitor.send("GET", path, headers={"Host": host})).status == status


async def test_a_link_works_once_and_a_preview_does_not_use_it(visitor):
    earlier, link = visitor.access.new_link(), visitor.access.new_link()
    for headers in ({"Sec-Purpose": "prefetch"}, {"Sec-Fetch-Site": "cross-site"}):
        assert (await visitor.http.get(link, headers=headers)).status == 401
    assert (await visitor.http.head(link)).status == 401
    foreign = await visitor.send("POST", "/", {"link": link}, {"Origin": "http://a.test"})
    assert foreign.status == 403
    tried = [earlier, "", "é", link, link, ""]
    statuses = [(await visitor.send("POST", "/", {"link": it})).status for it in tried]
    assert statuses == [403, 403, 403, 303, 403, 403]


async def test_opening_a_link_signs_in_once(visitor):
    link = visitor.access.new_link()
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
        assert (await http.get(link[:-1])).status == 403
        response = await http.get(link)
        assert (response.status, response.url.query_string) == (200, "")
        assert "Sign out" in await response.text()
    assert (await visitor.http.get(link)).status == 403
    assert "<b>" not in (await visitor.send("GET", '/?token="><b>')).page


def test_links_and_sessions_expire(monkeypatch):
    door = Access(1)
    assert door.sign_in("") is None
    link = door.new_link()
    later(monkeypatch, access.LINK_MINUTES * 60)
    assert door.sign_in(link) is None
    session = door.sign_in(door.new_link())
    later(monkeypatch, access.SESSION_HOURS * 3600 - 1)
    assert door.session(session.name, {session.name: session.cookie}) is session
    later(monkeypatch, 1)
    assert door.session(session.name, {session.name: session.cookie}) is None


async def test_a_cookie_is_for_its_own_secret_path_until_sign_out(visitor):
    first = visitor.cookie
    attributes = (await visitor.sign_in()).headers["Set-Cookie"].split("; ")[1:]
    assert set(attributes) == {"HttpOnly", "SameSite=Strict", f"Path={visitor.home}"}
    assert re.fullmatch("/[0-9a-f]{32}/", visitor.home)
    assert visitor.home not in (await visitor.send("GET", "/")).page
    assert (await visitor.send("GET", "", headers={"Cookie": first})).status == 401
    crowded = f"other={'x' * 20_000}; {visitor.cookie}"
    assert (await visitor.send("GET", "", headers={"Cookie": crowded})).status == 200
    assert (await visitor.send("POST", "sign-out", {"csrf": visitor.csrf})).status == 303
    assert (await visitor.send("GET", "")).status == 401


async def test_a_body_is_a_small_form(visitor):
    form = {"csrf": visitor.csrf, "more": "x" * 20_000}
    assert (await visitor.send("POST", "audit", form)).status == 413
    assert (await visitor.send("POST", "/", form)).status == 413
    assert (await visitor.send("POST", "audit", b"{}")).status == 415
    as_form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert (await visitor.send("POST", "/", b"link=\xff", as_form)).status == 400


async def test_every_response_is_hardened(visitor):
    for path in ("/", "", "/static/console.js", "/static/gate.py", "/missing", "missing"):
        headers = (await visitor.send("GET", path)).headers
        policy = dict(it.split(" ", 1) for it in headers["Content-Security-Policy"].split("; "))
        assert set(policy.values()) == {"'none'", "'self'"}
        assert {policy[it] for it in ("default-src", "frame-ancestors", "base-uri")} == {"'none'"}
        assert policy["form-action"] == "'self'"
        names = "Cache-Control", "X-Content-Type-Options", "Referrer-Policy"
        assert [headers[it] for it in names] == ["no-store", "nosniff", "same-origin"]


def test_a_port_in_use_is_the_users_mistake(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["console", "--port", str(taken.getsockname()[1])]) == 2
    assert "--port" in capsys.readouterr().err
