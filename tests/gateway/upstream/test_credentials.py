"""What reaches an SDK server that wants its own token. The token endpoint is a stand-in."""

import secrets
import socket
import threading
from types import SimpleNamespace

import pytest
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from starlette.responses import Response

from tests.support.clients import HttpClient, StdioClient, eventually, text_of
from tests.support.configs import audit_records, write_config
from tests.support.processes import announced
from tests.support.programs import MANTLET
from tests.support.token_endpoint import token_endpoint
from tests.support.tokens import Issuer

pytestmark = pytest.mark.slow

SECRET = secrets.token_hex(12)
POLICY = "permit (principal, action, resource);"


@pytest.fixture
def endpoint():
    with token_endpoint() as server:
        yield server


@pytest.fixture
def remote(endpoint):
    """Accepts the tokens that the endpoint has issued, and keeps all that it is sent."""
    state = SimpleNamespace(requests=[], raw=[], accepts=endpoint.issued.__contains__)
    tools = MCPServer("remote")

    @tools.tool()
    def shown(context: Context) -> str:
        return context.request_context.request.headers["authorization"].removeprefix("Bearer ")

    inner = tools.streamable_http_app()

    async def app(scope, receive, send):
        async def recording():
            state.raw.append(event := await receive())
            return event

        if scope["type"] != "http":
            return await inner(scope, receive, send)
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        token = headers.get("authorization", "").removeprefix("Bearer ")
        state.raw.append((scope["raw_path"], scope["query_string"], scope["headers"]))
        state.requests.append((scope["method"], token, headers.get("mcp-session-id")))
        answer = inner if state.accepts(token) else Response(status_code=401)
        return await answer(scope, recording, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        state.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        eventually(lambda: server.started)
        yield state
        server.should_exit = True
        thread.join()


@pytest.fixture
def servers(remote, endpoint, monkeypatch):
    monkeypatch.setenv("CLIENT_SECRET", SECRET)
    oauth = {"token_url": endpoint.url, "client_id": "gw", "client_secret": "${CLIENT_SECRET}"}
    return lambda grant, **more: {
        "docs": {
            "url": remote.url,
            "oauth": {"grant": grant, **oauth},
            "dlp": {"secret": "allow"},
            **more,
        }
    }


def failure(client):
    reply = client.request("tools/call", {"name": "shown", "arguments": {}})
    return reply["error"]["message"] if "error" in reply else text_of(reply["result"])


def test_a_token_is_reused_and_renewed_once_on_a_401(gateway, servers, remote, endpoint):
    client = gateway(servers("client_credentials"))
    first = text_of(client.call("shown"))
    eventually(lambda: any(method == "GET" for method, *_ in remote.requests))
    assert [text_of(client.call("shown"))] == list(endpoint.issued) == [first]

    endpoint.issued.clear()
    assert [text_of(client.call("shown"))] == list(endpoint.issued) != [first]

    remote.accepts = lambda token: False
    assert "Check its oauth table" in failure(client)
    assert len(endpoint.asked) == 3

    endpoint.answer = 401, {"error": "invalid_client", "error_description": SECRET}
    assert "said invalid_client. Check client_id and client_secret" in failure(client)
    assert SECRET not in f"{client.lines} {client.stderr} {remote.raw}"


def test_a_caller_without_a_token_is_told_so(tmp_path, servers, remote, endpoint):
    auth = Issuer(tmp_path).settings
    config = write_config(tmp_path, servers("token_exchange"), auth=auth, policy=POLICY)
    with StdioClient(["-c", config], "stateless") as client:
        assert "no token to exchange" in failure(client)
    assert remote.requests == endpoint.asked == []


@pytest.mark.parametrize("revision", ["handshake", "stateless"])
def test_a_callers_token_reaches_the_server_nowhere(tmp_path, servers, remote, endpoint, revision):
    issuer = Issuer(tmp_path)
    own = [issuer.token("sales-user"), issuer.token("hr-user")]
    settings = servers("token_exchange", protocol="2025-11-25")
    config = write_config(tmp_path, settings, auth=issuer.settings, policy=POLICY)
    with announced([*MANTLET, "serve", "-c", config, "--port", "0"]) as served:
        sales, hr = (
            HttpClient(served.url, revision, headers={"Authorization": f"Bearer {it}"})
            for it in own
        )
        with sales, hr:
            sales.open()
            hr.open()
            shown = [text_of(client.call("shown")) for client in (sales, hr, sales, hr)]
            eventually(lambda: [method for method, *_ in remote.requests].count("GET") == 2)
        printed = served.stderr

    assert [endpoint.issued[token] for token in shown] == own * 2
    assert [form["resource"] for form in endpoint.asked] == [remote.url] * 2
    assert {method for method, *_ in remote.requests} == {"POST", "GET", "DELETE"}
    assert {token for _, token, _ in remote.requests} == set(shown)
    assert len({(token, session) for _, token, session in remote.requests if session}) == 2
    everything = f"{remote.raw} {printed} {audit_records(config)}"
    assert "tools/call" in str(remote.raw)
    assert not [part for token in own for part in token.split(".")[1:] if part in everything]


def test_a_token_that_we_obtained_is_hidden_from_the_model(gateway, servers):
    client = gateway(servers("client_credentials", dlp={}))
    assert text_of(client.call("shown")).startswith("<REDACTED_SECRET_")
