"""The Streamable HTTP endpoint, as raw clients of both generations meet it."""

import contextlib
import gzip
import http.client
import json
import socket
import sqlite3
import subprocess
import sys

import pytest

from tests.support.clients import PREFIX, STATELESS, HttpClient, eventually, rule_of, text_of
from tests.support.configs import journal, scripted, write_config
from tests.support.processes import announced, serving
from tests.support.programs import MANTLET

pytestmark = pytest.mark.slow

LIMIT = 10_000_000
PAGE = "https://app.example.com"
ROUTED = {
    "name": "routed",
    "inputSchema": {"type": "object", "properties": {"region": {"x-mcp-header": "Region"}}},
}
ROUTED_HEADERS = {"Mcp-Method": "tools/call", "Mcp-Name": "routed", "Mcp-Param-Region": "eu"}
CANCELLED = "notifications/cancelled"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("front")
    server = scripted("handshake", "--journal", folder / "journal", "--tools", json.dumps([ROUTED]))
    lists = {"allowed_origins": [PAGE], "allowed_hosts": ["mcp.example.com"]}
    config = write_config(folder, {"one": server}, http=lists, limits={"message_bytes": LIMIT})
    with announced([*MANTLET, "serve", "-c", config, "--port", "0"]) as gateway:
        gateway.journal = folder / "journal"
        yield gateway
        assert "Traceback" not in gateway.stderr
        assert "error:" not in gateway.stderr


@pytest.fixture
def session(served):
    with HttpClient(served.url, "handshake") as client:
        client.open()
        yield client


@pytest.fixture
def stateless(served):
    with HttpClient(served.url, "stateless") as client:
        yield client


@pytest.fixture(params=["session", "stateless"])
def client(request):
    return request.getfixturevalue(request.param)


def post(client, headers=None, method="tools/call", version=STATELESS, **params):
    """One request, with `headers` in place of the proper ones: the status, headers and reply."""
    if method == "tools/call":
        params = {"name": "routed", "arguments": {}, **params}
    if client.stateless:
        params["_meta"] = {PREFIX + "protocolVersion": version, PREFIX + "clientCapabilities": {}}
    message = {"jsonrpc": "2.0", "id": "mine", "method": method, "params": params}
    sent = {**client.mirrored(message), **(headers or {})}
    status, fields, body = client.exchange("POST", json.dumps(message), sent)
    return status, fields, json.loads(body.rpartition(b"data: ")[2])


def refusal(answer):
    return answer[0], rule_of(answer[2])


@pytest.mark.parametrize(
    ("headers", "rule"),
    [
        ({"Origin": "https://other.example"}, "wire.origin"),
        ({"Origin": "null"}, "wire.origin"),
        ({"Host": "other.example"}, "wire.host"),
    ],
)
def test_a_foreign_page_reaches_nothing(served, client, headers, rule):
    before = journal(served.journal)
    assert refusal(post(client, headers)) == (403, rule)
    for method in ("GET", "DELETE", "OPTIONS"):
        status, fields, _ = client.exchange(method, None, headers)
        assert (status, fields["Access-Control-Allow-Origin"]) == (403, None)
    assert journal(served.journal) == before


def test_our_own_origin_and_a_listed_host_are_served_without_cors(client):
    for headers in ({"Origin": f"http://{client.url.netloc}"}, {"Host": "mcp.example.com"}):
        status, fields, _ = post(client, headers)
        assert (status, fields["Access-Control-Allow-Origin"]) == (200, None)


def test_a_listed_page_can_read_answers_and_errors(client):
    asking = {"Origin": PAGE, "Access-Control-Request-Headers": "mcp-param-region"}
    status, fields, _ = client.exchange("OPTIONS", None, asking)
    assert (status, fields["Access-Control-Allow-Headers"]) == (204, "mcp-param-region")
    for name, expected in [("routed", 200), ("other", 400)]:
        status, fields, _ = post(client, {"Origin": PAGE, "Mcp-Name": name})
        assert (status, fields["Access-Control-Allow-Origin"]) == (expected, PAGE)
        assert "mcp-session-id" in fields["Access-Control-Expose-Headers"]


@pytest.mark.parametrize(
    "wrong",
    [
        {"Mcp-Method": "tools/list"},
        {"Mcp-Method": "Tools/Call"},
        {"Mcp-Name": "echo"},
        {"Mcp-Name": "=?base64?ZWNobw==?="},
        {"mcp-name": "routed"},  # twice
        {"Mcp-Param-Region": "us"},
        {"Mcp-Param-Region": "=?base64?dXM=?="},
        {"Mcp-Param-Region": "=?base64?ZXU?="},
        {"Mcp-Param-Region": "e\xfc"},
    ],
    ids=str,
)
def test_a_header_that_contradicts_the_body_stops_the_call(served, client, wrong):
    before = journal(served.journal)
    status, _, reply = post(client, {**ROUTED_HEADERS, **wrong}, arguments={"region": "eu"})
    assert (status, reply["error"]["code"]) == (400, -32020)
    assert journal(served.journal) == before


@pytest.mark.parametrize("name", [*ROUTED_HEADERS, "MCP-Protocol-Version"])
def test_only_a_stateless_client_must_send_each_header(client, name):
    status, _, reply = post(client, {**ROUTED_HEADERS, name: None}, arguments={"region": "eu"})
    code = reply.get("error", {}).get("code")
    assert (status, code, reply["id"]) == (
        (400, -32020, "mine") if client.stateless else (200, None, "mine")
    )


def test_encoded_headers_are_compared_decoded(client):
    headers = {"Mcp-Name": "=?base64?cm91dGVk?=", "Mcp-Param-Region": "=?base64?w6k=?="}
    reply = post(client, headers, arguments={"region": "é"})[2]
    assert reply["result"]["structuredContent"] == {"region": "é"}


def test_the_version_header_must_repeat_the_body(stateless):
    for header, body in [("2025-11-25", STATELESS), (STATELESS, "2025-11-25"), ("1", STATELESS)]:
        status, _, reply = post(stateless, {"MCP-Protocol-Version": header}, version=body)
        assert (status, reply["error"]["code"]) == (400, -32020)


def test_an_unsupported_version_is_told_the_supported_ones(client):
    header = {"MCP-Protocol-Version": "2099-01-01"}
    status, _, reply = post(client, header, version="2099-01-01")
    assert (status, reply["error"]["code"]) == (400, -32022)
    assert reply["error"]["data"]["requested"] == "2099-01-01"
    assert STATELESS in reply["error"]["data"]["supported"]
    assert client.exchange("POST", '{"jsonrpc":"2.0","method":"notifications/x"}', header)[0] == 400


def test_an_unknown_method_is_404_only_where_that_cannot_mean_a_lost_session(client):
    status, _, reply = post(client, method="no/such")
    assert (status, reply["error"]["code"]) == (404 if client.stateless else 200, -32601)


def test_a_stateless_request_has_no_session(stateless):
    status, fields, _ = post(stateless, {"Mcp-Session-Id": "ignored"})
    assert (status, fields["Mcp-Session-Id"]) == (200, None)
    for method in ("GET", "DELETE", "PUT"):
        assert stateless.exchange(method)[0] == 405


def test_a_session_must_be_named_known_and_open(session):
    assert refusal(post(session, {"Mcp-Session-Id": None})) == (400, "wire.no_session")
    assert refusal(post(session, {"Mcp-Session-Id": "unknown"})) == (404, "wire.no_session")
    assert post(session)[0] == 200
    assert session.exchange("DELETE")[0] == 200
    assert [post(session)[0], session.exchange("GET")[0], session.exchange("DELETE")[0]] == [
        404
    ] * 3


def test_news_comes_on_the_get_stream_of_the_session_that_asked(served, session):
    with HttpClient(served.url) as other:
        other.open()
        session.request("resources/subscribe", {"uri": "a://b"})
        for _ in range(2):
            other.call("touch", uri="a://b")
            assert session.expect("notifications/resources/updated")["params"] == {"uri": "a://b"}
        assert other.notifications("notifications/resources/updated") == []
    assert session.exchange("GET", None, {"Accept": "application/json"})[0] == 406


def test_a_stateless_client_listens_on_a_post(stateless):
    stateless.start("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    stateless.expect("notifications/subscriptions/acknowledged")
    stateless.call("add_tool", name="new")
    assert stateless.expect("notifications/tools/list_changed")


def test_a_client_that_takes_only_json_gets_only_the_answer(session):
    headers = {"Accept": "application/json"}
    _, fields, reply = post(session, headers, name="work", arguments={"tag": "t"})
    assert (fields["Content-Type"], text_of(reply["result"])) == ("application/json", "t")


def test_hanging_up_cancels_a_stateless_call_but_not_a_handshake_one(served, session, stateless):
    def abandon(client):
        request = client.start("tools/call", {"name": "wait", "_meta": {"progressToken": 1}})
        client.expect("notifications/progress")
        client.hang_up(request)
        return request, journal(served.journal)[-1]["id"]

    def cancelled():
        return [notice["params"] for notice in journal(served.journal, CANCELLED)][before:]

    before = len(journal(served.journal, CANCELLED))
    request, kept = abandon(session)
    _, dropped = abandon(stateless)
    assert eventually(cancelled) == [{"requestId": dropped}]
    session.send({"method": CANCELLED, "params": {"requestId": request, "reason": "now"}})
    eventually(lambda: {"requestId": kept, "reason": "now"} in cancelled())


def test_an_unreadable_answer_to_a_question_does_not_leave_the_call_waiting(session):
    request = session.start("tools/call", {"name": "question"})
    question = session.expect("elicitation/create")
    body = f'{{"jsonrpc":"2.0","id":"{question["id"]}","result":{{"a":1,"a":2}}}}'
    assert session.exchange("POST", body)[0] == 400
    assert "error" in session.reply_to(request)["result"]["structuredContent"]


@pytest.mark.parametrize("size", [LIMIT, 3 * LIMIT])
@pytest.mark.parametrize("order", [("id", "result"), ("result", "id")])
def test_an_oversized_answer_to_a_question_fails_the_call(session, size, order):
    request = session.start("tools/call", {"name": "question"})
    members = {"id": session.expect("elicitation/create")["id"], "result": {"a": "x" * size}}
    body = json.dumps({"jsonrpc": "2.0", **{name: members[name] for name in order}})
    assert session.exchange("POST", body)[0] == 413
    assert rule_of(session.reply_to(request)["result"]["structuredContent"]) == "wire.too_large"


def test_listening_needs_a_stream(stateless):
    only_json = {"Accept": "application/json"}
    answer = post(stateless, only_json, "subscriptions/listen", notifications={})
    assert (refusal(answer), answer[2]["id"]) == ((406, "wire.accept"), "mine")


def call_with(arguments):
    head = b'{"jsonrpc":"2.0","id":5,"method":"tools/call","params":{"name":"echo","arguments":'
    return head + arguments + b"}}"


BAD_BODIES = {
    "empty": (lambda: b"", 400, "wire.malformed", "not valid JSON"),
    "cut off": (lambda: call_with(b"{"), 400, "wire.malformed", "not valid JSON"),
    "not UTF-8": (lambda: call_with(b'"\xff"'), 400, "wire.malformed", "UTF-8"),
    "batch": (lambda: b"[%b]" % call_with(b"{}"), 400, "wire.invalid_message", "batches"),
    "twice": (lambda: call_with(b'{"a":1,"a":2}'), 400, "wire.duplicate_key", "'a'"),
    "deep": (lambda: call_with(b"[" * 100_000 + b"]" * 100_000), 400, "wire.too_deep", "128"),
    "large": (lambda: call_with(b" " * LIMIT), 413, "wire.too_large", str(LIMIT)),
    "huge": (lambda: call_with(b" " * 3 * LIMIT), 413, "wire.too_large", str(LIMIT)),
    "chunked": (lambda: iter([b" " * LIMIT] * 3), 413, "wire.too_large", str(LIMIT)),
}


@pytest.mark.parametrize("case", BAD_BODIES)
def test_a_bad_body_is_told_the_cause_and_the_gateway_keeps_serving(served, session, case):
    body, expected, rule, cause = BAD_BODIES[case]
    before = journal(served.journal)
    status, _, answer = session.exchange("POST", body())
    reply = json.loads(answer)
    assert (status, rule_of(reply)) == (expected, rule)
    assert cause in reply["error"]["message"]
    assert journal(served.journal) == before
    assert session.call("echo", a=1)["structuredContent"] == {"a": 1}


def send_raw(client, data):
    """The start of the response to these bytes."""
    with socket.create_connection((client.url.hostname, client.url.port), 10) as connection:
        with contextlib.suppress(ConnectionError):
            connection.sendall(data)
        return connection.recv(4096)


def test_headers_have_a_bound(session):
    answer = send_raw(session, b"POST /mcp HTTP/1.1\r\nX-Long: " + b"x" * 140_000)
    assert answer.startswith(b"HTTP/1.1 400")
    assert post(session, {"X-Long": "x" * 60_000})[0] == 200


def test_a_trailer_is_not_taken_for_a_header(session):
    body = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'
    head = (
        b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        b"Transfer-Encoding: chunked\r\n"
    )
    field = f"Mcp-Session-Id: {session.headers['Mcp-Session-Id']}\r\n".encode()
    chunks = b"\r\n%x\r\n%b\r\n0\r\n" % (len(body), body)
    assert send_raw(session, head + field + chunks + b"\r\n").startswith(b"HTTP/1.1 200")
    assert send_raw(session, head + chunks + field + b"\r\n").startswith(b"HTTP/1.1 400")


def test_an_offer_of_http2_is_ignored(client):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    assert post(client, offer)[0] == 200


def test_a_body_that_a_form_could_send_is_refused(client):
    assert refusal(post(client, {"Content-Type": "text/plain"})) == (415, "wire.content_type")
    assert post(client, {"Content-Type": "Application/JSON; charset=utf-8"})[0] == 200


def test_a_large_message_under_the_limit_passes_both_ways(client):
    assert len(text_of(client.call("large", size=3_500_000))) == 3_500_000
    assert client.call("answer", result={"content": []}, pad="x" * 3_500_000)["content"] == []
    refused = client.call("large", size=LIMIT)
    assert (rule_of(refused), str(LIMIT) in text_of(refused)) == ("wire.too_large", True)


def get(url, path, **headers):
    return HttpClient(url.replace("/mcp", path)).exchange("GET", None, headers)[0]


def test_probes_answer_under_any_host_and_other_paths_do_not_exist(served):
    assert get(served.url, "/healthz", Host="pod.example") == 200
    assert get(served.url, "/readyz", Host="pod.example") == 200
    assert get(served.url, "/other") == 404


def test_a_gateway_that_cannot_write_its_state_is_alive_but_not_ready(tmp_path, state_folder):
    with serving(write_config(tmp_path, {"one": scripted("handshake")})) as url:
        holder = sqlite3.connect(state_folder / "mantlet.db")
        holder.execute("BEGIN IMMEDIATE")
        assert (get(url, "/readyz"), get(url, "/healthz")) == (503, 200)
        holder.close()
        assert get(url, "/readyz") == 200


def test_a_request_that_is_sent_ahead_of_its_turn_is_never_served(session):
    probe = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with socket.create_connection((session.url.hostname, session.url.port), 10) as connection:
        connection.sendall(probe * 2)
        answers = connection.makefile("rb").read()
    assert (answers.count(b"200 OK"), b"connection: close" in answers) == (1, True)


def test_head_and_http_1_0_get_what_they_can_read(session):
    assert send_raw(session, b"HEAD /healthz HTTP/1.1\r\nHost: a\r\n\r\n").endswith(b"3\r\n\r\n")
    with socket.create_connection((session.url.hostname, session.url.port), 10) as connection:
        connection.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert connection.makefile("rb").read().endswith(b"close\r\n\r\nok\n")


CLOSING = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (CLOSING + b"Content-Length: 8000000\r\n\r\n", b"415"),
        (b"POST /mcp HTTP/1.0\r\nHost: localhost\r\nContent-Length: 8000000\r\n\r\n", b"415"),
        (CLOSING + b"Transfer-Encoding: chunked\r\n\r\n", b"400"),
        (CLOSING + b"X-Long: ", b"400"),
        (b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\nPOST /mcp HTTP/1.1\r\nHost: a\r\n\r\n", b"200"),
    ],
    ids=["unread", "HTTP/1.0", "bad chunk", "long header", "out of turn"],
)
def test_a_client_that_is_still_sending_gets_the_last_response(stateless, head, status):
    with socket.create_connection((stateless.url.hostname, stateless.url.port), 10) as connection:
        connection.sendall(head + b"x" * 8_000_000)
        answers = connection.makefile("rb").read()
    assert (answers.split()[1], answers.count(b"\r\ndate: ")) == (status, 1)


@pytest.mark.parametrize("hosts", [b"", b"Host: a\r\nHost: b\r\n"])
def test_every_request_names_one_host(stateless, hosts):
    for path in (b"/healthz", b"/mcp"):
        answer = send_raw(stateless, b"GET %b HTTP/1.1\r\n%b\r\n" % (path, hosts))
        assert answer.startswith(b"HTTP/1.1 400")


def test_a_refused_method_is_told_the_allowed_ones(client):
    allowed = "POST" if client.stateless else "GET, POST, DELETE"
    assert client.exchange("PUT")[1]["Allow"] == allowed
    assert send_raw(client, b"HEAD /metrics HTTP/1.0\r\n\r\n").startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize(
    ("accept", "streams"),
    [
        ("Text/Event-Stream; q=0.5", True),
        ("application/json, text/*", True),
        ("text/event-stream;q=0, */*", False),
        ("application/json, */*; q=0.0", False),
    ],
)
def test_accept_is_read_as_media_ranges(session, accept, streams):
    work = {"name": "work", "_meta": {"progressToken": 1}}
    _, fields, _ = post(session, {"Accept": accept}, **work)
    assert (fields["Content-Type"] == "text/event-stream") == streams


def raw_call(client, tool, version="1.1", fields=None, **arguments):
    """The bytes of a stateless call."""
    meta = {PREFIX + "protocolVersion": STATELESS, PREFIX + "clientCapabilities": {}}
    params = {"name": tool, "arguments": arguments, "_meta": meta}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    body = json.dumps(message)
    usual = {"Host": "localhost", "Content-Length": len(body), **client.headers}
    lines = {**usual, **client.mirrored(message), **(fields or {})}.items()
    head = "".join(f"{name}: {value}\r\n" for name, value in lines)
    return f"POST /mcp HTTP/{version}\r\n{head}\r\n{body}".encode()


def connect(client):
    return socket.create_connection((client.url.hostname, client.url.port), 30)


@pytest.mark.parametrize("pause", [0, 1])
@pytest.mark.parametrize("version", ["1.1", "1.0"])
def test_a_client_that_closes_its_sending_half_gets_its_answer(stateless, version, pause):
    with connect(stateless) as connection:
        connection.sendall(raw_call(stateless, "work", version, tag="t", steps=1, pause=pause))
        connection.shutdown(socket.SHUT_WR)
        response = http.client.HTTPResponse(connection)
        response.begin()
        reply = json.loads(response.read().rpartition(b"data: ")[2])
        assert (response.status, text_of(reply["result"]), connection.recv(1)) == (200, "t", b"")
        assert version == "1.1" or not response.chunked


def test_hanging_up_cancels_a_call_that_has_sent_nothing_yet(served, stateless):
    calls, before = len(journal(served.journal)), len(journal(served.journal, CANCELLED))
    with connect(stateless) as connection:
        connection.sendall(raw_call(stateless, "raw", line=""))
        [call] = eventually(lambda: journal(served.journal)[calls:])
    [notice] = eventually(lambda: journal(served.journal, CANCELLED)[before:])
    assert notice["params"] == {"requestId": call["id"]}


def test_a_compressed_body_is_told_to_come_plain(client):
    status, fields, body = client.exchange(
        "POST", gzip.compress(call_with(b"{}")), {"Content-Encoding": "gzip"}
    )
    assert (status, rule_of(json.loads(body))) == (415, "wire.content_type")
    assert fields["Accept-Encoding"] == "identity"
    assert post(client, {"Content-Encoding": "Identity"})[0] == 200


@pytest.mark.parametrize(("size", "status"), [(LIMIT, b"100"), (LIMIT + 1, b"413")])
def test_a_body_that_is_too_large_is_not_asked_for(stateless, size, status):
    request = raw_call(stateless, "echo", fields={"Content-Length": size, "Expect": "100-continue"})
    assert send_raw(stateless, request.partition(b"{")[0]).split()[1] == status


def test_only_serving_loads_uvicorn():
    code = "import sys, mantlet.cli as c; c.parser_for(c.COMMANDS); print('uvicorn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
