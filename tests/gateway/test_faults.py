"""Bad input and broken servers cost one call, and never the gateway."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.clients import StdioClient, eventually, rule_of, text_of
from tests.support.configs import audit_records, journal, scripted, write_config
from tests.support.programs import MANTLET

pytestmark = pytest.mark.slow

LIMIT = 10_000_000
CALL = '{"jsonrpc":"2.0","id":"bad","method":"tools/call","params":{"name":"echo","arguments":%s}}'


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    server = scripted("handshake", "--banner", "--journal", folder / "journal")
    config = write_config(folder, {"one": server}, limits={"message_bytes": LIMIT})
    with StdioClient(["-c", config]) as client:
        client.open()
        client.journal = folder / "journal"
        yield client


def is_running(pid):
    try:
        os.kill(pid, 0)
        stat = Path(f"/proc/{pid}/stat")
        return not stat.exists() or stat.read_text().rpartition(")")[2].split()[0] != "Z"
    except (ProcessLookupError, FileNotFoundError):
        return False


BAD_LINES = {
    "not JSON": ("hello", None, "wire.malformed"),
    "cut short": (CALL[:60], "bad", "wire.malformed"),
    "a batch": (f"[{CALL % '{}'}]", None, "wire.invalid_message"),
    "duplicate key": (CALL % '{"a":1,"a":2}', "bad", "wire.duplicate_key"),
    "NaN": (CALL % '{"a":NaN}', "bad", "wire.malformed"),
    "overflow": (CALL % '{"a":1e999}', "bad", "wire.number"),
    "lone surrogate": (CALL % '{"a":"\\ud800"}', "bad", "wire.malformed"),
    "deep": (CALL % ("[" * 200 + "]" * 200), "bad", "wire.too_deep"),
    "very deep": (CALL % ("[" * 500_000 + "]" * 500_000), "bad", "wire.too_deep"),
    "large": (CALL % json.dumps({"a": "x" * LIMIT}), "bad", "wire.too_large"),
    "arguments as text": (CALL % '"{}"', "bad", "wire.invalid_arguments"),
    "a second name": (CALL % '{},"Name":"crash"', "bad", "wire.ambiguous_key"),
    "a long s": (CALL % '{},"argumentſ":{}', "bad", "wire.ambiguous_key"),
}


@pytest.mark.parametrize("case", BAD_LINES)
def test_a_bad_request_is_refused_and_not_forwarded(client, case):
    line, request, rule = BAD_LINES[case]
    before = len(journal(client.journal))
    client.send_line(line.encode())
    assert rule_of(client.reply_to(request)) == rule
    assert client.call("echo", a=1)["structuredContent"] == {"a": 1}
    assert len(journal(client.journal)) == before + 1


def test_a_call_without_an_id_is_not_forwarded(client):
    client.send({"method": "tools/call", "params": {"name": "crash"}})
    client.send_line(b"\r")
    assert not client.call("echo").get("isError")
    assert "crash" not in [call["params"]["name"] for call in journal(client.journal)]


def test_an_id_in_use_is_refused(client):
    request = client.start("tools/call", {"name": "wait", "_meta": {"progressToken": 1}})
    client.send({"id": request, "method": "tools/list"})
    assert rule_of(client.reply_to(request)) == "wire.duplicate_id"
    client.send({"method": "notifications/cancelled", "params": {"requestId": request}})


@pytest.mark.parametrize("id_last", [False, True])
def test_a_large_result_passes_up_to_the_limit(client, id_last):
    assert len(text_of(client.call("large", size=3_500_000, id_last=id_last))) == 3_500_000
    refused = client.call("large", size=LIMIT, id_last=id_last)
    assert rule_of(refused) == "wire.too_large"
    assert str(LIMIT) in text_of(refused)


def test_an_unreadable_result_fails_its_call_at_once(client):
    refused = client.call("raw", line='{"jsonrpc":"2.0","id":$ID,"result":{"a":1,"a":2}}')
    assert rule_of(refused) == "wire.duplicate_key"


def test_an_answer_that_nobody_waits_for_is_dropped(client):
    stray = '{"jsonrpc":"2.0","id":999999,"result":{}}\n{"jsonrpc":"2.0","id":$ID,"result":{}}'
    assert client.call("raw", line=stray) == {}
    assert not any(b"999999" in line for line in client.lines if len(line) < 100)


def test_a_banner_goes_to_stderr_as_plain_text(client):
    eventually(lambda: "one: Scripted server" in client.stderr)
    assert "\x1b" not in client.stderr
    assert all(json.loads(line)["jsonrpc"] == "2.0" for line in client.lines)


def test_an_error_result_of_a_tool_with_an_output_schema_passes_as_it_is(gateway):
    tool = {"name": "answer", "inputSchema": {}, "outputSchema": {"required": ["a"]}}
    client = gateway({"one": scripted("handshake", "--tools", json.dumps([tool]))})
    failed = {"isError": True, "content": [{"type": "text", "text": "no"}]}
    assert client.call("answer", result=failed) == failed


def test_a_request_before_any_hello_is_told_what_to_send(tmp_path):
    config = write_config(tmp_path, {"one": scripted("handshake")})
    with StdioClient(["-c", config]) as client:
        assert client.request("ping")["result"] == {}
        assert rule_of(client.request("tools/list")) == "wire.no_session"
        client.open()
        assert rule_of(client.request("initialize")) == "wire.initialized"


def test_a_crash_fails_its_own_calls_and_the_server_comes_back(gateway):
    client = gateway({"a": scripted("handshake"), "b": scripted("stateless")})
    client.request("resources/subscribe", {"uri": "scripted://note"})
    failed = client.call("a__crash")
    assert failed["isError"]
    assert "'a' exited with status 3" in text_of(failed)
    assert not client.call("b__echo").get("isError")
    client.call("a__touch", uri="scripted://note")
    client.expect("notifications/resources/updated")
    statuses = [
        record["status"]
        for record in audit_records()
        if record.get("tool") == "crash" and "status" in record
    ]
    assert statuses == ["failed"]


def test_a_server_that_keeps_crashing_is_started_ever_more_slowly(gateway):
    client = gateway({"one": scripted("handshake")})
    messages = [text_of(client.call("crash")) for _ in range(5)]
    assert "Try again in" in messages[-1]
    assert "Try again in" not in messages[1]


def test_a_hung_server_times_out_and_is_replaced(gateway):
    client = gateway({"one": scripted("handshake", timeout_seconds=0.3)})
    first = client.call("inspect")["structuredContent"]["pid"]
    assert "did not answer within 0.3 seconds" in text_of(client.call("hang"))
    eventually(lambda: not is_running(first))
    assert client.call("inspect")["structuredContent"]["pid"] != first


def test_one_slow_call_does_not_cost_a_healthy_server_its_life(gateway):
    client = gateway({"one": scripted("handshake", timeout_seconds=1)})
    first = client.call("inspect")["structuredContent"]["pid"]
    assert text_of(client.call("work", tag="kept alive", steps=6, pause=0.25)) == "kept alive"
    assert "did not answer" in text_of(client.call("work", steps=1, pause=5))
    assert client.call("inspect")["structuredContent"]["pid"] == first


def test_a_server_that_cannot_start_does_not_stop_the_others(gateway):
    client = gateway({"gone": {"command": ["no-such-program"]}, "good": scripted("handshake")})
    assert all(tool["name"].startswith("good__") for tool in client.listed())
    assert "could not be started (no-such-program" in text_of(client.call("gone__x"))
    assert not client.call("good__echo").get("isError")


def test_a_lone_server_that_never_starts_says_so(gateway):
    client = gateway({"one": scripted("handshake", "--never-start", start_seconds=0.2)})
    assert "did not answer within 0.2" in client.request("tools/list")["error"]["message"]


@pytest.mark.parametrize(("code", "is_named"), [("ENOTEMPTY", True), ("EACCES", False)])
def test_a_broken_npx_cache_is_named(gateway, code, is_named):
    """A shell stands in for npx, and fails in npm's words."""
    modules = "/home/me/.npm/_npx/0123456789abcdef/node_modules"
    said = f"npm error {code}: directory not empty, rename '{modules}/a' -> '{modules}/.a-x'"
    client = gateway({"one": {"command": ["sh", "-c", 'echo "$0" >&2; exit 217', said]}})
    message = client.request("tools/list")["error"]["message"]
    assert "status 217" in message
    assert ("Delete the folder _npx/0123456789abcdef in" in message) == is_named


def test_a_slow_starter_is_announced_when_it_is_up(gateway, tmp_path):
    gate = tmp_path / "gate"
    os.mkfifo(gate)
    late = scripted("handshake")
    late["command"] = ["sh", "-c", 'read _ < "$0"; exec "$@"', str(gate), *late["command"]]
    client = gateway({"late": late, "good": scripted("handshake")})
    assert all(tool["name"].startswith("good__") for tool in client.listed())
    gate.write_text("\n")
    client.expect("notifications/tools/list_changed")
    assert "late__echo" in [tool["name"] for tool in client.listed()]


@pytest.mark.parametrize("ending", ["close", signal.SIGTERM, signal.SIGKILL])
def test_no_child_outlives_the_gateway(gateway, ending):
    client = gateway({"one": scripted("handshake")})
    pids = client.call("dig_in")["structuredContent"]["pids"]
    for token in range(10):
        client.start("tools/call", {"name": "wait", "_meta": {"progressToken": token}})
        client.expect("notifications/progress")
    assert all(map(is_running, pids))
    client.process.stdin.close() if ending == "close" else client.process.send_signal(ending)
    eventually(lambda: not any(map(is_running, pids)))


def test_requests_from_a_file_are_answered_into_a_file(tmp_path):
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}
    (tmp_path / "in").write_text(f"{json.dumps(hello)}\r\n{CALL % '{}'}")
    with open(tmp_path / "in") as stdin, open(tmp_path / "out", "w") as stdout:
        command = [*MANTLET, "run", "--", *scripted("handshake")["command"]]
        subprocess.run(command, stdin=stdin, stdout=stdout, check=True)
    replies = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert {reply["id"] for reply in replies if "result" in reply} == {1, "bad"}


def test_a_configured_server_gets_only_what_its_config_names(gateway):
    server = scripted("handshake", env={"NAMED": "${FROM}"})
    client = gateway({"one": server}, client={"env": {"FROM": "a", "CANARY": "b"}})
    env = client.call("inspect")["structuredContent"]["env"]
    assert env["NAMED"] == "a"
    assert "PATH" in env
    assert not {"FROM", "CANARY"} & env.keys()


def test_a_wrapped_command_gets_what_the_client_set():
    with StdioClient(["--", *scripted("handshake")["command"]], env={"CANARY": "b"}) as client:
        client.open()
        assert client.call("inspect")["structuredContent"]["env"]["CANARY"] == "b"
