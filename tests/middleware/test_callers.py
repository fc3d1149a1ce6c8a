"""Callers over HTTP. Each app is called through ASGI, so no socket is opened."""

import asyncio
import contextlib

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from mantlet.middleware import protect
from tests.support.tokens import DpopKey, Issuer

pytestmark = pytest.mark.slow

URL = "http://127.0.0.1:8000/mcp"
ACCEPT = {"accept": "application/json, text/event-stream"}
INFO = {"name": "editor", "version": "1"}
HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": INFO},
}


def app_of(server):
    build = getattr(server, "http_app", None) or server.streamable_http_app
    return build(json_response=True)


@contextlib.asynccontextmanager
async def running(app, peer="127.0.0.1"):
    """Yields a function that makes an HTTP client with these headers."""
    transport = httpx2.ASGITransport(app, client=(peer, 1))
    async with app.router.lifespan_context(app):
        yield lambda headers=(): httpx2.AsyncClient(
            transport=transport, headers={**ACCEPT, **dict(headers)}
        )


@pytest.fixture
def issuer(tmp_path):
    return Issuer(tmp_path, audience=URL, required_scopes=["notes"])


@pytest.fixture
def app(server, configure, issuer):
    protect(server, configure(auth=issuer.settings))
    return app_of(server)


async def test_each_of_many_callers_is_itself(app, issuer):
    async with running(app) as http:

        async def who(name):
            headers = issuer.headers(name, scopes=["notes"])
            async with Client(streamable_http_client(URL, http_client=http(headers))) as client:
                subject, _, token = (await client.call_tool("who")).content[0].text.split("|")
                return subject, token

        names = [f"user-{n}" for n in range(10)]
        assert await asyncio.gather(*map(who, names)) == [(name, "None") for name in names]


async def test_challenges_lead_to_the_metadata(app, issuer):
    async with running(app) as http:
        for headers, status in [
            ({}, 401),
            (issuer.headers("sales-user", scopes=["notes"], exp=1), 401),
            (issuer.headers("sales-user"), 403),
        ]:
            answer = await http(headers).post(URL, json=HELLO)
            assert answer.status_code == status
        url = answer.headers["www-authenticate"].split('resource_metadata="')[1].split('"')[0]
        assert (await http().get(url)).json()["resource"] == URL


async def test_a_proof_is_good_for_one_request(app, issuer):
    holder = DpopKey()
    headers = holder.headers(issuer.bound_token("sales-user", holder, scopes=["notes"]), url=URL)
    async with running(app) as http:
        assert "result" in (await http(headers).post(URL, json=HELLO)).json()
        assert (await http(headers).post(URL, json=HELLO)).status_code == 401


async def test_a_session_belongs_to_its_caller(app, issuer):
    ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
    async with running(app) as http:
        owner, other = (http(issuer.headers(it, scopes=["notes"])) for it in ("one", "other"))
        session = {"mcp-session-id": (await owner.post(URL, json=HELLO)).headers["mcp-session-id"]}
        assert (await other.post(URL, json=ping, headers=session)).status_code == 404
        assert (await owner.post(URL, json=ping, headers=session)).json()["result"] == {}


async def test_an_app_built_before_protect_serves_nobody(server, configure, issuer):
    app = app_of(server)
    protect(server, configure(auth=issuer.settings))
    async with running(app) as http:
        assert "auth.no_caller" in (await http().post(URL, json=HELLO)).text


@pytest.mark.parametrize(("peer", "served"), [("127.0.0.1", True), ("192.0.2.1", False)])
async def test_without_auth_only_this_machine_is_served(protected, peer, served):
    async with running(app_of(protected), peer) as http:
        answer = await http().post(URL, json=HELLO)
    assert ("result" in answer.json(), "auth.no_caller" in answer.text) == (served, not served)
