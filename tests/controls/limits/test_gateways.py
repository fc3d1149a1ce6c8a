"""Limits as a client meets them, in real gateway processes."""

import pytest

from tests.support.clients import rule_of, text_of
from tests.support.configs import journal, scripted

pytestmark = pytest.mark.slow


def test_two_processes_let_exactly_the_rate_through_between_them(gateway, tmp_path):
    servers = {"s": scripted("handshake", "--journal", tmp_path / "seen")}
    clients = [gateway(servers, limits={"calls_per_minute": 5}) for _ in range(2)]
    started = [
        (client, client.start("tools/call", {"name": "echo", "arguments": {"n": n}}))
        for n, client in enumerate(clients * 6)
    ]
    results = [client.reply_to(request)["result"] for client, request in started]
    refused = [it for it in results if it.get("isError")]
    assert [rule_of(it) for it in refused] == ["limit.rate"] * 7
    assert all("Retry in" in text_of(it) for it in refused)
    assert len(journal(tmp_path / "seen")) == 5
    assert clients[0].listed()
    assert "result" in clients[0].request("ping")


@pytest.mark.parametrize("generation", ["handshake", "stateless"])
def test_a_loop_is_stopped_and_other_work_goes_on(gateway, generation):
    client = gateway({"s": scripted(generation)}, generation, limits={"identical_calls": 3})
    for n in [1, 2] * 3:
        assert client.call("echo", n=n)["structuredContent"] == {"n": n}
    assert rule_of(client.call("echo", n=1)) == "limit.loop"
    for n in range(3, 8):
        assert not client.call("echo", n=n).get("isError")
        assert not client.call("echo", n=1).get("isError")
    for _ in range(3):
        _, result = client.call_answering("question", {"action": "decline"})
        assert not result.get("isError")


def test_a_tools_own_limits_leave_the_others_alone(gateway):
    tools = {
        "wait": {"limits": {"concurrent_calls": 1}},
        "large": {"limits": {"bytes_per_minute": 1000}},
    }
    client = gateway({"s": scripted("handshake", tools=tools)})
    client.start("tools/call", {"name": "wait", "_meta": {"progressToken": "p"}})
    client.expect("notifications/progress")
    assert rule_of(client.call("wait")) == "limit.tool_concurrency"
    assert len(text_of(client.call("large", size=2000))) == 2000
    assert rule_of(client.call("large", size=1)) == "limit.tool_bytes"
    assert not client.call("echo").get("isError")


def test_a_call_that_ends_in_an_error_gives_its_place_back(gateway):
    client = gateway({"s": scripted("handshake")}, limits={"concurrent_calls": 1})
    failing = {"name": "answer", "arguments": {"error": {"code": 1, "message": "gone"}}}
    assert client.request("tools/call", failing)["error"]["message"] == "gone"
    assert not client.call("echo").get("isError")
