"""One session, with each message sent to the replica that the test chooses."""

import contextlib
import json
import threading

import psycopg
import pytest

from tests.support.clients import HttpClient, eventually, rule_of, text_of
from tests.support.configs import journal, scripted, write_config
from tests.support.processes import announced
from tests.support.programs import MANTLET
from tests.support.tokens import DpopKey, Issuer

pytestmark = pytest.mark.slow

PING = json.dumps({"jsonrpc": "2.0", "id": "ping", "method": "ping"})
NOTE = "scripted://note"
YES = {"action": "accept", "content": {"name": "Ana Secret"}}
POLICY = """permit (principal, action, resource);
forbid (principal in Team::"barred", action, resource);"""


class Replicas:
    def __init__(self, stack, folder, state):
        self.stack, self.folder, self.state, self.issuer = stack, folder, state, Issuer(folder)
        server = scripted("handshake", "--journal", folder / "journal", shared=False)
        settings = {"state": state, "auth": self.issuer.settings, "http": {"drain_seconds": 20}}
        self.config = write_config(folder, {"one": server}, policy=POLICY, **settings)

    def start(self):
        serve = [*MANTLET, "serve", "-c", self.config, "--port", "0"]
        return self.stack.enter_context(announced(serve))

    def client(self, replica, subject="ana", revision="handshake", session=None, **claims):
        headers = self.issuer.headers(subject, **claims)
        if session is not None:
            headers["Mcp-Session-Id"] = session.headers["Mcp-Session-Id"]
        return self.stack.enter_context(HttpClient(replica.url, revision, headers=headers))

    def session(self, first, second):
        """One session at two replicas, each with a token of its own. `first` has the stream."""
        one = self.client(first)
        one.open()
        return one, self.client(second, session=one, jti="refreshed")

    def received(self, method):
        return [message.get("params") for message in journal(self.folder / "journal", method)]

    def sql(self, statement):
        with psycopg.connect(self.state) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None


@pytest.fixture(scope="module")
def running(postgres, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        replicas = Replicas(stack, tmp_path_factory.mktemp("sessions"), postgres.create_database())
        replicas.both = replicas.start(), replicas.start()
        yield replicas


@pytest.fixture
def replicas(running):
    (running.folder / "journal").write_text("")
    with contextlib.ExitStack() as running.stack:
        yield running


def status_of(client):
    return client.exchange("POST", PING)[0]


def open_stream(client):
    response = client._begin("GET", None, {}, "stream").getresponse()
    assert response.status == 200
    reader = threading.Thread(target=client._read, args=[lambda: response], daemon=True)
    reader.start()
    return reader


def ask(client):
    request = client.start("tools/call", {"name": "question"})
    return request, client.expect("elicitation/create")["id"]


def test_the_other_replica_serves_it_with_the_same_handshake(replicas):
    one, two = replicas.session(*replicas.both)
    first, second = (client.call("inspect")["structuredContent"] for client in (one, two))
    assert first["hello"] == second["hello"]
    assert first["pid"] != second["pid"]


def test_another_caller_can_use_it_nowhere(replicas):
    one, two = replicas.session(*replicas.both)
    for _ in ("before the second replica knows it", "and after"):
        for replica in replicas.both:
            thief = replicas.client(replica, "ben", session=one)
            refused = status_of(thief), thief.exchange("GET")[0], thief.exchange("DELETE")[0]
            assert refused == (404, 404, 404)
        assert (status_of(one), status_of(two)) == (200, 200)


def test_each_answer_finds_the_replica_that_asked(replicas):
    one, two = replicas.session(*replicas.both)
    (at_one, from_one), (at_two, from_two) = ask(one), ask(two)
    two.send({"id": from_one, "result": YES})
    one.send({"id": from_two, "result": {"action": "decline"}})
    assert "accept" in text_of(one.reply_to(at_one)["result"])
    assert "decline" in text_of(two.reply_to(at_two)["result"])


def test_an_unreadable_answer_at_the_other_leaves_nobody_waiting(replicas):
    one, two = replicas.session(*replicas.both)
    request, question = ask(one)
    assert two.exchange("POST", f'{{"id": "{question}", "result": {{')[0] == 400
    assert "error" in one.reply_to(request)["result"]["structuredContent"]


def test_a_cancellation_reaches_the_server_of_the_other(replicas):
    one, two = replicas.session(*replicas.both)
    request = one.start("tools/call", {"name": "wait", "_meta": {"progressToken": 1}})
    one.expect("notifications/progress")
    two.send({"method": "notifications/cancelled", "params": {"requestId": request}})
    assert len(eventually(lambda: replicas.received("notifications/cancelled"))) == 1


def test_new_roots_reach_the_servers_of_both(replicas):
    _, two = replicas.session(*replicas.both)
    two.call("echo")
    two.send({"method": "notifications/roots/list_changed"})
    eventually(lambda: len(replicas.received("notifications/roots/list_changed")) == 2)


def test_ending_it_at_one_ends_it_and_its_stream_at_both(replicas):
    one, two = replicas.session(*replicas.both)
    stream = open_stream(one)
    assert two.exchange("DELETE")[0] == 200
    stream.join(30)
    assert (stream.is_alive(), status_of(one), status_of(two)) == (False, 404, 404)


def test_the_log_level_holds_at_both(replicas):
    one, two = replicas.session(*replicas.both)
    one.request("logging/setLevel", {"level": "error"})
    two.call("work", tag="unwanted")
    assert replicas.received("logging/setLevel") == [{"level": "error"}] * 2
    assert two.notifications("notifications/message") == []
    two.request("logging/setLevel", {"level": "info"})
    one.call("work", tag="wanted")
    assert {"level": "info", "data": "wanted"} in one.notifications("notifications/message")


def test_a_subscription_holds_at_both_until_it_is_dropped(replicas):
    one, two = replicas.session(*replicas.both)
    one.request("resources/subscribe", {"uri": NOTE})
    two.call("touch", uri=NOTE)
    assert one.expect("notifications/resources/updated")["params"] == {"uri": NOTE}
    two.request("resources/unsubscribe", {"uri": NOTE})
    eventually(lambda: len(replicas.received("resources/unsubscribe")) == 2)


def test_a_subscription_is_judged_again_with_the_token_at_hand(replicas):
    one, _ = replicas.session(*replicas.both)
    one.request("resources/subscribe", {"uri": NOTE})
    assert status_of(replicas.client(replicas.both[1], session=one, teams=["barred"])) == 200
    assert len(replicas.received("resources/subscribe")) == 1


def test_a_changed_list_is_heard_on_the_stream_wherever_it_is(replicas):
    one, two = replicas.session(*replicas.both)
    two.call("add_tool", name="first")
    one.expect("notifications/tools/list_changed")
    old = open_stream(one)
    open_stream(two)
    old.join(30)
    assert not old.is_alive()
    two.expect("notifications/tools/list_changed")  # for what it may have missed
    one.call("add_tool", name="second")
    two.expect("notifications/tools/list_changed")


def test_a_stateless_client_answers_a_handshake_server_at_the_other(replicas):
    one, two = (replicas.client(replica, revision="stateless") for replica in replicas.both)
    asked = one.request("tools/call", {"name": "question"})["result"]
    params = {"name": "question", "requestState": asked["requestState"]}
    params["inputResponses"] = {key: {"action": "decline"} for key in asked["inputRequests"]}
    thief = replicas.client(replicas.both[1], "ben", "stateless")
    assert rule_of(thief.request("tools/call", params)) == "wire.request_state"
    assert rule_of(two.request("tools/call", params | {"name": "echo"})) == "wire.request_state"
    assert "decline" in text_of(two.request("tools/call", params)["result"])
    assert rule_of(two.request("tools/call", params)) == "wire.request_state"


def test_the_state_holds_no_id_and_nothing_that_was_said(replicas):
    replicas.sql(
        """CREATE TABLE seen (LIKE letters);
        CREATE RULE keep AS ON INSERT TO letters DO ALSO INSERT INTO seen VALUES (new.*)"""
    )
    one, two = replicas.session(*replicas.both)
    request, question = ask(one)
    two.send({"id": question, "result": YES})
    one.reply_to(request)
    letters = replicas.sql("SELECT * FROM seen WHERE size > 0")
    stored = str([letters, replicas.sql("SELECT * FROM sessions")])
    assert letters
    for secret in (one.headers["Mcp-Session-Id"], "Ana Secret", "test-client"):
        assert secret not in stored


@pytest.mark.parametrize(
    ("change", "status", "rule"),
    [
        ("expires = 1", 404, "wire.no_session"),
        ("sealed = '1.AAAA'", 404, "wire.no_session"),
        ("sealed = '2.AAAA'", 503, "policy.state_unavailable"),
    ],
)
def test_an_expired_damaged_or_newer_session_is_not_taken_up(replicas, change, status, rule):
    _, two = replicas.session(*replicas.both)
    replicas.sql(f"UPDATE sessions SET {change}")
    got, _, body = two.exchange("POST", PING)
    assert (got, rule_of(json.loads(body))) == (status, rule)


def test_a_known_session_needs_no_look_at_the_stored_one(replicas):
    one, two = replicas.session(*replicas.both)
    two.call("echo")
    with psycopg.connect(replicas.state) as connection:
        connection.execute("LOCK TABLE sessions")
        assert [text_of(client.call("echo")) for client in (one, two)] == ["{}", "{}"]


@pytest.mark.parametrize("revision", ["handshake", "stateless"])
def test_a_stopping_replica_finishes_a_call_that_is_answered_at_another(replicas, revision):
    stopping = replicas.start()
    one = replicas.client(stopping, revision=revision)
    one.open()
    two = replicas.client(replicas.both[0], "ana", revision, None if one.stateless else one)
    params = {"name": "question"}
    if one.stateless:
        asked = one.request("tools/call", params)["result"]
    else:
        request, question = ask(one)
    stopping.process.terminate()
    probe = HttpClient(stopping.url.replace("/mcp", "/readyz"))
    eventually(lambda: probe.exchange("GET")[0] == 503)
    if one.stateless:
        params["inputResponses"] = dict.fromkeys(asked["inputRequests"], YES)
        reply = two.request("tools/call", params | {"requestState": asked["requestState"]})
    else:
        two.send({"id": question, "result": YES})
        reply = one.reply_to(request)
    assert "accept" in text_of(reply["result"])
    assert stopping.process.wait(30) == 0
    assert text_of(two.call("echo")) == "{}"


def test_a_session_outlives_the_crash_of_a_single_gateway_on_sqlite(tmp_path):
    with contextlib.ExitStack() as stack:
        replicas = Replicas(stack, tmp_path, str(tmp_path / "state"))
        one = replicas.client(first := replicas.start())
        one.open()
        one.request("resources/subscribe", {"uri": NOTE})
        first.process.kill()
        two = replicas.client(replicas.start(), session=one)
        open_stream(two)
        two.call("touch", uri=NOTE)
        assert two.expect("notifications/resources/updated")["params"] == {"uri": NOTE}


def test_a_batch_whose_call_has_run_is_never_answered_with_503(replicas):
    """A load balancer would send it again."""
    one = replicas.client(replicas.both[0], revision="2025-03-26")
    one.open()
    replicas.client(replicas.both[1], revision="2025-03-26", session=one).call("echo")
    call = {"jsonrpc": "2.0", "id": "c", "method": "tools/call", "params": {"name": "echo"}}
    answer = {"jsonrpc": "2.0", "id": "asked elsewhere", "result": {}}
    replicas.sql("ALTER TABLE letters ADD CONSTRAINT full_disk CHECK (false) NOT VALID")
    try:
        status, _, body = one.exchange("POST", json.dumps([call, answer]))
        assert (status, len(replicas.received("tools/call"))) == (200, 2)
        assert text_of(json.loads(body)[0]["result"]) == "{}"
        assert one.exchange("POST", json.dumps([answer]))[0] == 503
    finally:
        replicas.sql("ALTER TABLE letters DROP CONSTRAINT full_disk")


def test_a_proof_that_a_stopping_replica_refused_works_once_at_another(replicas):
    stopping, holder = replicas.start(), DpopKey()
    one = replicas.client(stopping)
    one.open()
    request, question = ask(one)  # which keeps it from stopping
    stopping.process.terminate()
    probe = HttpClient(stopping.url.replace("/mcp", "/readyz"))
    eventually(lambda: probe.exchange("GET")[0] == 503)
    proof = holder.headers(replicas.issuer.bound_token("ana", holder))
    one.headers |= proof
    two = replicas.client(replicas.both[0], session=one)
    assert one.exchange("POST", PING)[0] == 503
    assert two.exchange("POST", PING, proof)[0] == 200
    # Nobody gets a used proof back by sending it along with a token that needs none.
    one.headers |= replicas.issuer.headers("ana")
    assert one.exchange("POST", PING)[0] == 503
    assert rule_of(json.loads(two.exchange("POST", PING, proof)[2])) == "auth.replayed_proof"
    one.send({"id": question, "result": YES})
    assert "accept" in text_of(one.reply_to(request)["result"])


@pytest.mark.parametrize(("size", "elsewhere"), [(600_000, 200), (2_000_000, 404)])
def test_a_handshake_too_large_to_store_is_served_by_its_own_replica(replicas, size, elsewhere):
    first, second = replicas.both
    one = replicas.client(first, f"large{size}")
    one.info = {**one.info, "description": "x " * (size // 2)}
    one.open()
    assert "result" in one.request("resources/subscribe", {"uri": NOTE})
    assert not one.call("echo").get("isError")
    assert status_of(replicas.client(second, f"large{size}", session=one)) == elsewhere
    assert one.exchange("DELETE")[0] < 300
    assert status_of(one) == 404


def test_a_session_that_outgrows_its_room_stays_where_it_grew(replicas):
    first, second = replicas.both
    filler, one = (replicas.client(first, "growing") for _ in range(2))
    filler.info = {**filler.info, "description": "x " * 785_000}
    filler.open()
    one.open()
    two = replicas.client(second, "growing", session=one)
    assert (status_of(replicas.client(second, "growing", session=filler))) == 200
    uris = [f"{NOTE}/{number}/{'x' * 500}" for number in range(10)]
    for request in [two.start("resources/subscribe", {"uri": uri}) for uri in uris]:
        assert "result" in two.reply_to(request)
    eventually(lambda: status_of(one) == 404)
    assert "result" in two.request("resources/unsubscribe", {"uri": uris[0]})
    assert replicas.sql("SELECT COUNT(*) FROM sessions WHERE subject = 'growing'") == [(1,)]
