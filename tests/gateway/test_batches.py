"""Revision 2025-03-26 has batches. Each element is treated like a message that came alone."""

import json

import pytest

from mantlet.model import Refused
from mantlet.protocol import batch
from tests.support.clients import PREFIX, HttpClient, StdioClient, rule_of, text_of
from tests.support.configs import journal, scripted, write_config
from tests.support.processes import serving

LIMIT = 400_000
POLICY = """
permit (principal, action, resource);
forbid (principal, action, resource == Tool::"one/crash");
"""


class Batching:
    def _received(self, data):
        value = json.loads(data)
        self._inbox.put({"id": "batch", "all": value} if type(value) is list else value)

    def responses(self):
        return {response["id"]: response for response in self.reply_to("batch")["all"]}


class OverStdio(Batching, StdioClient):
    def send_batch(self, *elements):
        self.send_line(encoded(elements))


class OverHttp(Batching, HttpClient):
    def send_batch(self, *elements):
        status, fields, body = self.exchange("POST", encoded(elements))
        assert status == (200 if any("method" in it and "id" in it for it in elements) else 202)
        if fields["Content-Type"] == "application/json":
            self._received(body)
        events = [json.loads(it[5:]) for it in body.splitlines() if it.startswith(b"data:")]
        for notification in [it for it in events if "method" in it]:
            self._inbox.put(notification)
        if events:
            self._inbox.put({"id": "batch", "all": [it for it in events if "method" not in it]})


def encoded(elements):
    return json.dumps([{"jsonrpc": "2.0", **element} for element in elements]).encode()


def call(identifier, tool, **arguments):
    params = {"name": tool, "arguments": arguments, "_meta": {"progressToken": identifier}}
    return {"id": identifier, "method": "tools/call", "params": params}


@pytest.fixture(
    scope="module", params=[pytest.param(it, marks=pytest.mark.slow) for it in ("stdio", "http")]
)
def client(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("batches")
    server = scripted("handshake", "--journal", folder / "journal", protocol=batch.REVISION)
    config = write_config(folder, {"one": server}, policy=POLICY, limits={"message_bytes": LIMIT})
    if request.param == "stdio":
        with OverStdio(["-c", config], batch.REVISION) as opened:
            opened.journal = folder / "journal"
            opened.open()
            yield opened
    else:
        with serving(config) as url, OverHttp(url, batch.REVISION) as opened:
            opened.journal = folder / "journal"
            opened.open()
            yield opened


def test_each_element_is_judged_and_answered_for_itself(client):
    before = len(journal(client.journal))
    client.send_batch(
        call("good", "echo", pad="x " * 70_000),
        call("forbidden", "crash"),
        {"id": "invalid", "method": 1},
        {"id": "hello", "method": "initialize"},
        {"id": "new", "method": "tools/list", "params": {"_meta": {PREFIX + "protocolVersion": 1}}},
        {"method": "notifications/roots/list_changed"},
        call("working", "work", tag="t"),
        {"id": "ping", "method": "ping"},
    )
    responses = client.responses()
    assert len(responses.pop("good")["result"]["structuredContent"]["pad"]) == 140_000
    assert (text_of(responses.pop("working")["result"]), responses.pop("ping")["result"]) == (
        "t",
        {},
    )
    assert rule_of(responses.pop("forbidden")).startswith("policy.")
    refused = {name: rule_of(response) for name, response in responses.items()}
    assert refused == {
        "invalid": "wire.invalid_message",
        "hello": "wire.batch",
        "new": "wire.batch",
    }
    assert client.expect("notifications/progress")["params"]["progressToken"] == "working"
    assert {it["params"]["name"] for it in journal(client.journal)[before:]} == {"echo", "work"}


def test_one_element_can_be_cancelled_and_an_id_is_used_once(client):
    cancel = {"method": "notifications/cancelled", "params": {"requestId": "waiting"}}
    client.send_batch(call("waiting", "wait"), call("twice", "echo"), call("twice", "echo"), cancel)
    both = client.reply_to("batch")["all"]
    assert [response["id"] for response in both] == ["twice", "twice"]
    assert [rule_of(it) for it in both if "error" in it] == ["wire.duplicate_id"]


def test_a_batch_of_responses_answers_questions_and_gets_no_answer(client):
    request = client.start(
        "tools/call", {"name": "question", "arguments": {"method": "roots/list"}}
    )
    client.send_batch({"id": client.expect("roots/list")["id"], "result": {"roots": []}})
    assert client.reply_to(request)["result"]["structuredContent"] == {"result": {"roots": []}}
    assert not any("all" in message for message in client.seen)


def test_the_responses_together_have_the_bound_of_one_message(client):
    client.send_batch(*(call(name, "large", size=LIMIT * 2 // 3) for name in "ab"))
    errors = [rule_of(it) for it in client.responses().values() if "error" in it]
    assert errors == ["wire.too_large"]


def test_a_server_may_batch(client):
    line = '[1,{"jsonrpc":"2.0","id":$ID,"result":{"content":[]}}]'
    assert client.call("raw", line=line)["content"] == []


@pytest.mark.parametrize(
    ("data", "rule"),
    [
        (b"[]", "wire.batch"),
        (b"[%b1]" % (b"1," * batch.MAX_ELEMENTS), "wire.batch"),
        (b"[{}", "wire.malformed"),
        (b"[{}] x", "wire.malformed"),
    ],
    ids=["empty", "too many", "cut off", "trailing"],
)
def test_a_batch_that_is_at_fault_as_a_whole_is_refused_as_a_whole(data, rule):
    with pytest.raises(Refused) as refused:
        batch.parse(data)
    assert refused.value.rule == rule


def test_an_element_is_held_to_every_rule_of_the_wire():
    note = b'{"jsonrpc":"2.0","method":"a","params":{%b}}'
    faults = [note % b'"a":1,"a":2', note % b'"a":1e999', note % b'"a":"\xff"', b"[{}]"]
    elements = batch.parse(b" [%b]" % b",".join(faults + [note % b""] * 60))
    rules = [element.refused.rule for element in elements[:4]]
    assert rules == ["wire.duplicate_key", "wire.number", "wire.malformed", "wire.invalid_message"]
    assert len(batch.messages(elements[4:])) == 60


def test_a_deep_batch_is_refused_whole_or_by_its_element():
    """Which of the two depends on how deep this Python lets a parser go."""
    with pytest.raises(Refused) as refused:
        batch.messages(batch.parse(b"[" * 100_000 + b"]" * 100_000))
    assert refused.value.rule == "wire.too_deep"
