"""Servers behind a URL, well and badly behaved. No SDK misbehaves on request, so one is mocked."""

import contextlib
import json
import secrets
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.clients import HANDSHAKE, STATELESS, HttpClient, eventually, rule_of, text_of
from tests.support.configs import scripted, write_config
from tests.support.processes import announced
from tests.support.programs import MANTLET

pytestmark = pytest.mark.slow

LIMIT = 100_000
SECRET = secrets.token_hex(12)
JSON, STREAM = "application/json", "text/event-stream"
SCHEMA = {"type": "object", "properties": {"region": {"x-mcp-header": "Region"}}}
DONE = {"content": [{"type": "text", "text": "done"}]}


def message(**members):
    return json.dumps({"jsonrpc": "2.0", **members})


class Remote(BaseHTTPRequestHandler):
    """Its one tool, `act`, answers in the way that the argument `how` names."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers, body))
        self.id = body.get("id")
        session = self.headers["Mcp-Session-Id"]
        if session and session not in self.server.sessions:
            self.reply(404)
        elif body["method"] == "initialize":
            session = "\xe9 " if self.path.startswith("/odd") else secrets.token_hex(8)
            self.server.sessions.add(session)
            greeting = {
                "protocolVersion": body["params"]["protocolVersion"],
                "capabilities": {"tools": {}},
            }
            self.answer(greeting, {"Mcp-Session-Id": session, "Set-Cookie": "a=b"})
        elif body["method"] == "server/discover":
            self.answer({"supportedVersions": [STATELESS], "capabilities": {"tools": {}}})
        elif body["method"] == "tools/list":
            self.answer({"tools": [{"name": "act", "inputSchema": SCHEMA}]})
        elif body["method"] == "tools/call":
            self.act(body["params"]["arguments"].get("how"))
        else:
            self.reply(202)

    def act(self, how):
        large = message(id=self.id, result={"content": [], "pad": "x" * LIMIT})
        primed = f"id: {self.id}\nretry: 1\ndata:\n\ndata: half"
        match how:
            case "html":
                self.reply(200, "text/html", f"<p>{self.path}</p>")
            case 401 | 502:
                self.reply(how, "text/html", f"<p>{self.headers['Authorization']}</p>")
            case "redirect":
                self.reply(
                    307,
                    headers={
                        "Location": f"//localhost:{self.server.server_port}/moved?key={SECRET}"
                    },
                )
            case "large":
                self.reply(200, JSON, large)
            case "large event":
                self.reply(200, STREAM, f"data: {large}\n\n")
            case "broken":
                self.reply(200, JSON, "{")
            case "other id":
                self.reply(200, STREAM, f"data: {message(id='other', result=DONE)}\n\n")
            case "batch":
                note = message(method="notifications/message", params={"level": "info", "data": 1})
                self.reply(200, STREAM, f"data: [{note},{message(id=self.id, result=DONE)}]\n\n")
            case "drop":
                pass
            case "poll":
                self.reply(200, STREAM, primed)
            case "cut":
                self.reply(200, STREAM, primed, {"Content-Length": "999"})
            case "wait":
                self.reply(200, STREAM, ":\n\n")
                self.rfile.read(1)
                self.server.hung_up.set()
            case _:
                self.answer(DONE)

    def do_GET(self):
        last = self.headers["Last-Event-ID"]
        if self.path.startswith("/news"):
            known = self.headers["Mcp-Session-Id"] in self.server.sessions
            self.reply(200 if known else 404, STREAM)
            self.server.listened.set()
        elif last is None:
            self.reply(405)
        elif last.isdigit():
            self.reply(200, STREAM, f"id: again-{last}\n\n")
        else:
            answer = message(id=int(last.removeprefix("again-")), result=DONE)
            self.reply(200, STREAM, f"data: {answer}\n\n")

    def do_DELETE(self):
        self.server.sessions.discard(self.headers["Mcp-Session-Id"])
        self.reply(200)

    def answer(self, result, headers=None):
        self.reply(200, JSON, message(id=self.id, result=result), headers)

    def reply(self, status, kind="text/plain", body="", headers=None):
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Type": kind, **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def remote():
    with ThreadingHTTPServer(("127.0.0.1", 0), Remote) as server:
        server.seen, server.sessions, server.hung_up = [], set(), threading.Event()
        server.listened = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/mcp?key={SECRET}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def served(remote, tmp_path_factory):
    common = {"url": remote.url, "headers": {"Authorization": "Bearer ${REMOTE_TOKEN}"}}
    servers = {
        "old": {**common, "protocol": HANDSHAKE},
        "new": {**common, "protocol": STATELESS},
        "batching": {**common, "protocol": "2025-03-26"},
        "well": scripted("handshake"),
    }
    config = write_config(tmp_path_factory.mktemp("link"), servers, limits={"message_bytes": LIMIT})
    command = [*MANTLET, "serve", "-c", config, "--port", "0"]
    with announced(command, env={"REMOTE_TOKEN": SECRET}) as gateway:
        yield gateway
        assert "Traceback" not in gateway.stderr
        assert SECRET not in gateway.stderr


@pytest.fixture
def client(served):
    own = {"Authorization": "Bearer clients-own", "Cookie": "c=d", "X-Other": "1"}
    with HttpClient(served.url, headers=own) as opened:
        opened.open()
        yield opened


def calls(remote):
    return [headers for _, headers, body in remote.seen if body["method"] == "tools/call"]


def assert_fails_discreetly(result, cause):
    assert result["isError"]
    assert cause in text_of(result)
    assert SECRET not in str(result)
    assert "127.0.0.1" not in str(result)


@pytest.mark.parametrize(("server", "revision"), [("old", HANDSHAKE), ("new", STATELESS)])
def test_the_server_gets_its_own_credential_and_none_of_the_clients(
    remote, client, server, revision
):
    assert text_of(client.call(f"{server}__act")) == "done"
    sent = calls(remote)[-1]
    assert sent.get_all("Authorization") == [f"Bearer {SECRET}"]
    assert (sent["X-Other"], sent["MCP-Protocol-Version"]) == (None, revision)
    assert sent["Cookie"] == ("a=b" if server == "old" else None)  # the server's own
    assert sent["Mcp-Session-Id"] in (remote.sessions if server == "old" else [None])


def test_a_stateless_server_gets_headers_that_repeat_what_was_forwarded(remote, client):
    client.call("new__act", region="a\r\nb")
    sent = calls(remote)[-1]
    assert (sent["Mcp-Method"], sent["Mcp-Name"]) == ("tools/call", "act")
    assert sent["Mcp-Param-Region"] == "=?base64?YQ0KYg==?="


@pytest.mark.parametrize("server", ["old", "new"])
@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("html", "no MCP answer (HTTP 200)"),
        (502, "no MCP answer (HTTP 502)"),
        (401, "refused Mantlet's credential"),
        ("redirect", "redirect"),
        ("large", f"limit of {LIMIT} bytes"),
        ("large event", f"limit of {LIMIT} bytes"),
        ("broken", "not valid JSON"),
        ("other id", "before it answered"),
        ("drop", "the connection broke"),
    ],
)
def test_a_bad_answer_fails_that_call_alone_and_it_is_not_repeated(
    remote, client, server, how, cause
):
    before = len(calls(remote))
    assert_fails_discreetly(client.call(f"{server}__act", how=how), cause)
    assert len(calls(remote)) == before + 1
    assert not [path for path, _, _ in remote.seen if path.startswith("/moved")]
    assert text_of(client.call(f"{server}__act")) == "done"


def test_an_oversized_answer_names_its_rule(client):
    assert rule_of(client.call("new__act", how="large")) == "wire.too_large"


@pytest.mark.parametrize("how", ["poll", "cut"])
def test_only_a_handshake_stream_is_resumed(remote, client, how):
    before = len(calls(remote))
    assert text_of(client.call("old__act", how=how)) == "done"
    assert len(calls(remote)) == before + 1
    assert_fails_discreetly(client.call("new__act", how=how), "before it answered")


def test_after_a_restart_the_server_is_greeted_again(remote, client):
    client.call("old__act")
    remote.sessions.clear()
    assert text_of(client.call("old__act")) == "done"
    assert calls(remote)[-1]["Mcp-Session-Id"] in remote.sessions


def test_a_restart_is_noticed_without_a_call(gateway, remote):
    client = gateway({"one": {"url": remote.url.replace("/mcp", "/news")}})
    eventually(remote.listened.is_set)
    remote.sessions.clear()
    eventually(lambda: "ended our session" in client.stderr)
    assert text_of(client.call("act")) == "done"


def test_the_end_of_a_clients_session_ends_the_servers(remote, client):
    client.call("old__act")
    session = calls(remote)[-1]["Mcp-Session-Id"]
    assert session in remote.sessions
    client.exchange("DELETE")
    eventually(lambda: session not in remote.sessions)


@pytest.mark.parametrize(("server", "notices"), [("old", 1), ("new", 0)])
def test_a_call_is_cancelled_in_the_way_that_the_server_knows(remote, client, server, notices):
    remote.seen.clear()
    remote.hung_up.clear()
    request = client.start("tools/call", {"name": f"{server}__act", "arguments": {"how": "wait"}})
    eventually(lambda: calls(remote))
    client.send({"method": "notifications/cancelled", "params": {"requestId": request}})
    eventually(remote.hung_up.is_set)
    client.call(f"{server}__act")
    eventually(lambda: str(remote.seen).count("notifications/cancelled") == notices)


def test_a_server_that_cannot_be_opened_fails_only_its_own_calls(gateway, remote):
    with socket.socket() as closed:  # bound, so that the port is ours, but not listening
        closed.bind(("127.0.0.1", 0))
        servers = {
            "down": {"url": f"http://127.0.0.1:{closed.getsockname()[1]}/?key={SECRET}"},
            "plain": {"url": remote.url.replace("http:", "https:"), "start_seconds": 5},
            "odd": {"url": remote.url.replace("/mcp", "/odd")},
            "twice": {
                "url": remote.url.replace("//", f"//user:{SECRET}@"),
                "headers": {"Authorization": "Bearer other"},
            },
            "well": scripted("handshake"),
        }
        client = gateway(servers)
        assert_fails_discreetly(client.call("down__act"), "accepts no connection")
        assert_fails_discreetly(client.call("plain__act"), "TLS failed")
        assert_fails_discreetly(client.call("odd__act"), "session id")
        assert_fails_discreetly(client.call("twice__act"), "Check its url and headers")
        assert client.call("well__echo", a=1)["structuredContent"] == {"a": 1}
        assert SECRET not in client.stderr


def test_a_server_may_batch_only_in_the_revision_that_has_batches(client):
    assert text_of(client.call("batching__act", how="batch")) == "done"
    assert client.notifications("notifications/message")[-1] == {"level": "info", "data": 1}
    assert rule_of(client.call("old__act", how="batch")) == "wire.invalid_message"
