"""Old transports, proxies, redirects, load balancers and restarts, between Mantlet and a server."""

import contextlib
import json
import queue
import secrets
import sys
import threading
from http.server import ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.gateway.upstream.test_http import DONE, JSON, STREAM, Remote, message
from tests.support.clients import HANDSHAKE, STATELESS, HttpClient, rule_of, text_of
from tests.support.company_proxy import PROXY_VARIABLES, company_proxy
from tests.support.configs import write_config
from tests.support.processes import listening, serving
from tests.support.programs import ROOT
from tests.support.tokens import Issuer

pytestmark = pytest.mark.slow

TOOLS = [
    {"name": "act", "inputSchema": {}},
    {"name": "job", "inputSchema": {}, "execution": {"taskSupport": "required"}},
]
HALF = {"content": [{"type": "text", "text": "cut \ud83d"}]}


def error(request, text, code=-32000):
    return message(id=request, error={"code": code, "message": text})


class Site(Remote):
    """A mock. `/sse` has the old transport, and a path among `moves` is redirected."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        site, path, session = self.server, urlsplit(self.path).path, self.headers["Mcp-Session-Id"]
        self.id = body.get("id")
        site.seen.append((path, self.headers, body))
        if path in site.moves:
            self.reply(site.moves[path][0], headers={"Location": site.moves[path][1]})
        elif path == "/sse":
            self.reply(*site.declines)
        elif session and session not in site.sessions:
            self.reply(400, JSON, site.unknown_session(self.id))
        elif self.id is None:
            self.reply(202)
        else:
            self.serve(body["method"], body.get("params", {}))

    def serve(self, method, params):
        site = self.server
        if method == "initialize":
            site.sessions.add(session := secrets.token_hex(8))
            greeting = {"protocolVersion": HANDSHAKE, "capabilities": {"tools": {}}}
            self.answer(greeting, {"Mcp-Session-Id": session, "Set-Cookie": "node=7; Path=/"})
        elif method == "server/discover":
            self.answer({"supportedVersions": [STATELESS], "capabilities": {"tools": {}}})
        elif method != "tools/call":
            self.answer({"tools": TOOLS} if method == "tools/list" else {})
        else:
            site.ran.append(params["name"])
            self.act(params["arguments"].get("how"), params["arguments"].get("cookie"))

    def act(self, how, cookie):
        site = self.server
        if how in ("task", "fail and forget"):
            site.sessions.clear()
        match how:
            case "task":
                self.answer({"task": {"taskId": "t", "status": "working"}})
            case "fail" | "fail and forget":
                self.reply(400, JSON, error(self.id, "The card was declined"))
            case "not found":
                self.reply(404, JSON, error(self.id, "No such order"))
            case "bare 400":
                self.reply(400)
            case "hang up":
                self.reply(202)
                site.events.put(None)
            case "half":
                self.answer(HALF)
            case "NaN":
                self.answer({"a": float("nan")})
            case "marked":
                self.reply(200, JSON, "\ufeff" + message(id=self.id, result=DONE))
            case "noisy":
                self.reply(
                    200, STREAM, f"data: ping\n\ndata: {message(id=self.id, result=DONE)}\n\n"
                )
            case _:
                self.answer(DONE, cookie and {"Set-Cookie": cookie})

    def answer(self, result, headers=None):
        if self.path.startswith("/messages"):
            self.server.events.put(message(id=self.id, result=result))
            self.reply(202)
        else:
            super().answer(result, headers)

    def do_GET(self):
        if self.path != "/sse":
            self.reply(405)
            return
        events = self.server.events = queue.Queue()
        opening = f"event: endpoint\ndata: {self.server.endpoint}\n\n"
        self.reply(200, STREAM, opening, {"Set-Cookie": "node=8"})
        with contextlib.suppress(OSError):
            for data in iter(events.get, None):
                self.wfile.write(f"data: {data}\n\n".encode())


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        site.seen, site.ran, site.sessions, site.moves = [], [], set(), {}
        site.events, site.endpoint, site.declines = queue.Queue(), "/messages?id=1", [405]
        site.unknown_session = lambda _: ""
        site.url = f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        yield site
        site.events.put(None)
        site.shutdown()


def last_call(site):
    return [headers for _, headers, body in site.seen if body["method"] == "tools/call"][-1]


def test_the_official_sdks_old_transport_is_found_without_config(gateway):
    command = [sys.executable, ROOT / "tests" / "servers" / "old_sse.py", "{port}"]
    with listening(command, path="/sse") as server:
        for generation in ("handshake", "stateless"):
            client = gateway({"old": {"url": server.url}}, generation)
            assert [tool["name"] for tool in client.listed()] == ["add"]
            call = {"name": "add", "arguments": {"a": 1, "b": 2}, "_meta": {"progressToken": 5}}
            assert text_of(client.request("tools/call", call)["result"]) == "3"
            assert client.notifications("notifications/progress")[0]["progressToken"] == 5
            assert rule_of(client.call("add", a=[], b=2)) == "schema.invalid_arguments"
            client.process.stdin.close()
            client.process.wait()


def test_an_old_stream_that_ends_is_opened_again_and_its_call_is_not_repeated(gateway, site):
    site.declines = [405, JSON, error(None, "Method not allowed")]
    client = gateway({"one": {"url": f"{site.url}/sse", "headers": {"X-Key": "k"}}})
    assert "ended our session" in text_of(client.call("act", how="hang up"))
    assert text_of(client.call("act", how="half")) == "cut \ufffd"
    assert rule_of(client.call("act", how="NaN")) == "wire.malformed"
    assert len(site.ran) == 3
    assert (last_call(site)["X-Key"], last_call(site)["Cookie"]) == ("k", "node=8")


def test_an_endpoint_at_another_origin_gets_nothing(gateway, site):
    site.endpoint = f"http://localhost:{site.server_port}/messages"
    assert "another origin" in text_of(gateway({"one": {"url": f"{site.url}/sse"}}).call("act"))
    assert {path for path, _, _ in site.seen} == {"/sse"}


def test_a_modern_servers_refusal_is_not_taken_for_the_old_transport(gateway, site):
    site.declines = [400, JSON, error(None, "Unsupported version", -32022)]
    assert "Unsupported version" in text_of(
        gateway({"one": {"url": f"{site.url}/sse"}}).call("act")
    )


def test_a_server_is_reached_through_the_proxy(gateway, site):
    with company_proxy(site.server_port) as proxy:
        env = dict.fromkeys(PROXY_VARIABLES, proxy.host)
        client = gateway({"one": {"url": "http://mcp.example.test/mcp"}}, client={"env": env})
        assert text_of(client.call("act")) == "done"
    assert proxy.heads[0].startswith("POST http://mcp.example.test/mcp ")


def test_only_a_307_or_308_within_the_origin_is_followed(gateway, site):
    site.moves = {"/a": (307, "b"), "/b": (308, f"{site.url}/mcp")}
    client = gateway({"one": {"url": site.url.replace("//", "//me:word@") + "/a"}})
    assert text_of(client.call("act")) == "done"
    assert last_call(site)["Authorization"].startswith("Basic ")
    with company_proxy(site.server_port) as other_port:
        for move in [
            (302, "/mcp"),
            (307, "/a"),
            (307, "http://[broken"),
            (307, f"http://{other_port.host}/mcp"),
            (308, f"{site.url.replace('http', 'https')}/mcp"),
        ]:
            site.moves["/b"] = move
            assert "sent a redirect" in text_of(client.call("act")), move
    assert site.ran == ["act"]


@pytest.mark.parametrize(("revision", "common"), [(HANDSHAKE, "; node=7"), (STATELESS, "")])
def test_on_a_shared_connection_each_caller_has_their_own_cookies(site, tmp_path, revision, common):
    issuer = Issuer(tmp_path)
    server = {"url": site.url, "shared": True, "protocol": revision, "headers": {"Cookie": "a=1"}}
    policy = "permit (principal, action, resource);"
    config = write_config(tmp_path, {"one": server}, policy=policy, auth=issuer.settings)

    def sent_by(client, **arguments):
        assert text_of(client.call("act", **arguments)) == "done"
        return sorted(last_call(site)["Cookie"].split("; "))

    with (
        serving(config) as url,
        HttpClient(url, headers=issuer.headers("ann")) as ann,
        HttpClient(url, headers=issuer.headers("bob")) as bob,
    ):
        ann.open()
        bob.open()
        for_all = f"a=1{common}".split("; ")
        assert sent_by(ann, cookie="who=ann/x==") == sent_by(bob, cookie="who=bob") == for_all
        assert sent_by(ann, cookie="a=2") == [*for_all, "who=ann/x=="]
        assert sent_by(bob, cookie="who=; Max-Age=0") == [*for_all, "who=bob"]
        assert sent_by(bob) == for_all
        assert sent_by(ann) == [*for_all, "who=ann/x=="]


@pytest.mark.parametrize(
    "words",
    [
        lambda _: "Bad Request: No valid session ID provided",
        lambda _: error(None, "Bad Request: Server not initialized"),
        lambda request: error(request, "Bad Request: No valid session ID provided"),
    ],
    ids=["text", "error", "error with the id"],
)
def test_a_400_for_a_forgotten_session_starts_a_new_one(gateway, site, words):
    site.unknown_session = words
    client = gateway({"one": {"url": site.url}})
    client.call("act")
    site.sessions.clear()
    assert text_of(client.call("act")) == "done"
    assert len(site.ran) == 2


def test_a_call_that_may_have_run_is_not_repeated(gateway, site):
    client = gateway({"one": {"url": site.url, "protocol": HANDSHAKE}}, "stateless")

    def outcome(name, how):
        return str(client.request("tools/call", {"name": name, "arguments": {"how": how}}))

    assert "HTTP 400" in outcome("act", "bare 400")
    assert "declined" in outcome("act", "fail")
    assert "No such order" in outcome("act", "not found")
    assert [body["method"] for _, _, body in site.seen].count("initialize") == 1
    assert "declined" in outcome("act", "fail and forget")
    assert "began the task, but then ended our session" in outcome("job", "task")
    assert site.ran == [*["act"] * 4, "job"]


def test_untidy_answers_are_delivered_over_http_too(gateway, site):
    client = gateway({"one": {"url": site.url}})
    answers = [text_of(client.call("act", how=how)) for how in ("half", "marked", "noisy")]
    assert answers == ["cut \ufffd", "done", "done"]
