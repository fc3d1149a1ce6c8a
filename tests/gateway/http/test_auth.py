"""`mantlet serve` as an OAuth resource server."""

import json
import time

import pytest

from mantlet.gateway.http.auth import named
from mantlet.gateway.http.log import LINES_A_MINUTE
from mantlet.model import Caller, Token
from tests.gateway.http.test_server import post, refusal, send_raw
from tests.support.clients import HttpClient, rule_of
from tests.support.configs import audit_records, journal, scripted, write_config
from tests.support.processes import announced
from tests.support.programs import MANTLET
from tests.support.tokens import AUDIENCE, ISSUER, DpopKey, Issuer, new_key

pytestmark = pytest.mark.slow

POLICY = 'permit (principal in Team::"sales", action, resource);'
METADATA = "/.well-known/oauth-protected-resource/mcp"
SALES = {"teams": ["sales"], "scopes": ["mcp"]}


def start(folder, **settings):
    issuer = Issuer(folder, required_scopes=["mcp"], leeway_seconds=0, **settings)
    servers = {"one": scripted("handshake", "--journal", folder / "journal")}
    config = write_config(folder, servers, policy=POLICY, auth=issuer.settings, state="state")
    with announced([*MANTLET, "serve", "-c", config, "--port", "0"]) as gateway:
        gateway.issuer, gateway.config, gateway.journal = issuer, config, folder / "journal"
        yield gateway
        assert "Traceback" not in gateway.stderr


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    yield from start(tmp_path_factory.mktemp("auth"))


@pytest.fixture
def fresh(tmp_path):
    yield from start(tmp_path, subject_claim="email")


def bearer(served, subject="sales-user", **options):
    return served.issuer.headers(subject, **SALES | options)


@pytest.fixture
def session(served):
    with HttpClient(served.url, headers=bearer(served)) as client:
        client.open()
        yield client


@pytest.fixture
def stateless(served):
    with HttpClient(served.url, "stateless", headers=bearer(served)) as client:
        yield client


@pytest.fixture(params=["session", "stateless"])
def client(request):
    return request.getfixturevalue(request.param)


def echo(client, headers=None):
    return post(client, headers, name="echo")


def test_a_call_is_audited_as_its_subject_and_client(served, client):
    assert client.call("echo", a=1)["structuredContent"] == {"a": 1}
    caller = audit_records(served.config)[-1]["caller"]
    assert (caller["subject"], caller["client"]) == ("sales-user", "test-client")
    assert client.headers["authorization"].split()[1] not in served.journal.read_text()


def test_the_metadata_needs_no_token(served):
    reader = HttpClient(served.url.replace("/mcp", METADATA))
    status, _, body = reader.exchange("GET")
    assert (status, json.loads(body)["authorization_servers"]) == (200, [ISSUER])
    assert json.loads(body)["resource"] == AUDIENCE
    assert reader.exchange("POST")[0] == 405
    assert HttpClient(served.url.replace("/mcp", "/healthz")).exchange("GET")[0] == 200


@pytest.mark.parametrize("method", ["POST", "GET", "DELETE", "OPTIONS"])
def test_a_session_id_is_no_substitute_for_a_token(session, method):
    status, fields, _ = session.exchange(method, None, {"authorization": None})
    assert (status, METADATA in fields["WWW-Authenticate"]) == (401, True)
    assert echo(session)[0] == 200


BAD_TOKENS = {
    "expired": lambda: {"exp": int(time.time()) - 600},
    "unsigned": lambda: {"header": {"alg": "none"}},
    "another key": lambda: {"key": new_key()},
    "another audience": lambda: {"aud": "https://other.example/mcp"},
    "another issuer": lambda: {"iss": "https://other.example"},
}


@pytest.mark.parametrize("case", BAD_TOKENS)
def test_a_bad_token_reaches_nothing(served, client, case):
    before = journal(served.journal)
    status, fields, _ = echo(client, bearer(served, **BAD_TOKENS[case]()))
    assert (status, 'error="invalid_token"' in fields["WWW-Authenticate"]) == (401, True)
    assert journal(served.journal) == before


def test_a_missing_scope_is_named(served, client):
    status, fields, _ = echo(client, bearer(served, scopes=["other"]))
    assert (status, 'scope="mcp"' in fields["WWW-Authenticate"]) == (403, True)


def test_a_stranger_is_refused_before_the_body_is_asked_for(stateless):
    head = (
        b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        b"Content-Length: 9\r\nExpect: 100-continue\r\n\r\n"
    )
    assert send_raw(stateless, head).startswith(b"HTTP/1.1 401")


def test_a_proof_is_good_once_and_comes_alone(served, client):
    holder = DpopKey()
    token = served.issuer.bound_token("sales-user", holder, **SALES)
    headers = holder.headers(token)
    assert [echo(client, headers)[0] for _ in range(2)] == [200, 401]
    twice = {**holder.headers(token), "DPoP": holder.proof(token)}
    assert refusal(echo(client, twice)) == (400, "wire.header_mismatch")


def test_another_subjects_session_looks_like_none(served, session):
    other = bearer(served, "hr-user")
    status, _, reply = echo(session, other)
    assert (status, reply) == (404, echo(session, {"Mcp-Session-Id": "unknown"})[2])
    assert [session.exchange(method, None, other)[0] for method in ("GET", "DELETE")] == [404, 404]
    assert echo(session)[0] == 200


def test_two_accounts_with_one_name_share_no_session(fresh):
    owner, namesake = (bearer(fresh, sub, email="sales@example.com") for sub in ("1", "2"))
    with HttpClient(fresh.url, headers=owner) as client:
        client.open()
        assert [echo(client, headers)[0] for headers in (namesake, owner)] == [404, 200]


def test_another_subject_can_neither_answer_nor_spoil_a_question(served, session):
    request = session.start("tools/call", {"name": "question"})
    asked = session.expect("elicitation/create")["id"]
    for result, status in [('{"action":"accept"}', 404), ('{"a":1,"a":2}', 400)]:
        body = f'{{"jsonrpc":"2.0","id":"{asked}","result":{result}}}'
        assert session.exchange("POST", body, bearer(served, "hr-user"))[0] == status
    session.send({"id": asked, "result": {"action": "decline"}})
    assert "decline" in json.dumps(session.reply_to(request))


def test_each_request_is_judged_with_its_own_token(served, client):
    assert rule_of(echo(client, bearer(served, teams=[]))[2]).startswith("policy.")
    assert not echo(client)[2]["result"].get("isError")


def test_the_audiences_host_is_served(client):
    assert echo(client, {"Host": "mcp.example.com"})[0] == 200
    assert refusal(echo(client, {"Host": "other.example"})) == (403, "wire.host")


def test_a_get_stream_ends_with_its_token_and_the_session_goes_on(served, session, stateless):
    session.request("resources/subscribe", {"uri": "a://b"})
    expires = int(time.time()) + 2
    assert session.exchange("GET", None, bearer(served, exp=expires))[0] == 200
    assert time.time() > expires - 0.5
    assert echo(session)[0] == 200
    stateless.call("touch", uri="a://b")
    next_stream = session.exchange("GET", None, bearer(served, exp=int(time.time()) + 2))[2]
    assert b"notifications/resources/updated" in next_stream


def test_listening_ends_with_its_token_but_a_call_gets_its_answer(served, stateless):
    stateless.headers |= bearer(served, exp=int(time.time()) + 2)
    call = stateless.start("tools/call", {"name": "work", "arguments": {"steps": 1, "pause": 2.2}})
    listen = stateless.start("subscriptions/listen", {"notifications": {}})
    stateless.expect("notifications/subscriptions/acknowledged")
    assert rule_of(stateless.reply_to(listen)) == "auth.expired"
    assert not stateless.reply_to(call)["result"].get("isError")


def test_failures_are_logged_without_the_token_and_cannot_flood(fresh):
    headers = bearer(fresh, aud="https://other.example/mcp")
    stranger = HttpClient(fresh.url, headers=headers)
    for _ in range(LINES_A_MINUTE):
        assert stranger.exchange("POST")[0] == 401
        assert send_raw(stranger, b"not HTTP\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert "refused a request from 127.0.0.1 (auth." in fresh.stderr
    assert len(fresh.stderr.splitlines()) == 1 + LINES_A_MINUTE
    assert headers["authorization"].rpartition(".")[2] not in fresh.stderr


def test_one_token_and_one_name_give_one_caller():
    first, second = (Caller("id", "sales-user", token=Token(text, 0)) for text in "ab")
    assert named(first, "editor") is named(first, "editor")
    assert [named(first, name).client for name in ("editor", "agent")] == ["editor", "agent"]
    assert named(second, "editor").token is second.token
