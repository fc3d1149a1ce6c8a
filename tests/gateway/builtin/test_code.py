"""The `code` server, through a real gateway and real sandboxes."""

import asyncio
import os
import subprocess
from decimal import Decimal

import jsonschema_rs
import pytest

from mantlet.sandbox.wasm.cache import compiled_python
from tests.gateway.builtin.code_calls import code, results
from tests.sandbox.tiers import descendants, is_running
from tests.support.clients import eventually, rule_of, text_of
from tests.support.configs import write_config
from tests.support.programs import MANTLET

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.mark.parametrize("revision", ["handshake", "stateless"])
def test_the_three_tools(gateway, tmp_path, revision):
    (tmp_path / "a.txt").write_text("given")
    client = gateway(code(inputs=["."]), revision)
    python = client.call("run_python", code="print(6 * 7)")
    shell = client.call("run_shell", command=f"cd {tmp_path}; cat a.txt mantlet.toml; exit 3")
    transform = client.call(
        "run_data_transform", code="result = {'n': sum(input_data)}", input_data=[1, 0.5]
    )
    outcome = {"stdout": "42\n", "stderr": "", "exit_code": 0, "limit": None}
    assert (python["structuredContent"], python["isError"]) == (outcome, False)
    assert text_of(python) == "42\n"
    assert (shell["structuredContent"]["stdout"], shell["isError"]) == ("given", True)
    assert "exit code 3" in text_of(shell)
    assert transform["structuredContent"]["result"] == {"n": Decimal("1.5")}
    assert text_of(transform) == '{"n":1.5}'
    for tool, result in zip(client.listed(), (python, shell, transform), strict=True):
        jsonschema_rs.validate(tool["outputSchema"], result["structuredContent"])
        assert str(tmp_path) in tool["description"]
        assert "10 s of running time" in tool["description"]
    for record in results():
        assert record["notes"]["tier"] == "namespace"
        assert record["notes"]["peak_memory_bytes"] > 0
        assert record["notes"]["cpu_us"] > 0
    assert [record.get("findings") for record in results()] == [None] * 3


def test_a_limit_is_told_to_the_model_and_the_log(gateway):
    client = gateway(code(timeout_seconds=2, memory_mb=64, output_bytes=5000))
    cases = [
        ("b'x' * (200 << 20)", "memory", "64 MB"),
        ("import time; time.sleep(60)", "time", "2 s"),
        ("print('x' * 9999)", "output", "5000 bytes"),
    ]
    for program, limit, value in cases:
        result = client.call("run_python", code=program)
        assert (result["isError"], result["structuredContent"]["limit"]) == (True, limit)
        assert f"its {limit} limit: {value}" in text_of(result)
    assert [record["notes"]["limit"] for record in results()] == ["memory", "time", "output"]
    assert {record["findings"][0]["rule"] for record in results()} == {"sandbox.limit"}


def test_a_denied_system_call_is_recorded(gateway):
    asks = "import ctypes; print(ctypes.CDLL(None).unshare(0))"  # with no flag, it does nothing
    assert text_of(gateway(code()).call("run_python", code=asks)) == "-1\n"
    [record] = results()
    assert record["notes"]["syscalls"] == "unshare=1"
    assert record["findings"][0]["rule"] == "sandbox.syscall"


def test_a_full_queue_refuses_and_a_cancelled_run_makes_room(gateway):
    client = gateway(code(running=1, queue=1, timeout_seconds=600))
    params = {"name": "run_shell", "arguments": {"command": "sleep 600"}}
    requests = [client.start("tools/call", params) for _ in range(3)]
    refusal = client.expect(lambda message: message.get("id") in requests)
    assert rule_of(refusal) == "sandbox.busy"
    for request in requests:
        client.send({"method": "notifications/cancelled", "params": {"requestId": request}})
    eventually(lambda: text_of(client.call("run_shell", command="echo a")) == "a\n")
    started = descendants(client.process.pid)
    client.process.stdin.close()
    eventually(lambda: not any(map(is_running, started)))


def test_each_tool_has_its_tier(gateway):
    tools = {"run_python": {"sandbox": "namespace"}}
    asyncio.run(compiled_python())  # or the first calls could be told to come back
    client = gateway(code(sandbox="wasm", tools=tools))
    asks = "import sys; result = sys.platform; print(result)"
    assert text_of(client.call("run_python", code=asks)) == "linux\n"
    assert client.call("run_data_transform", code=asks)["structuredContent"]["result"] == "wasi"
    assert rule_of(client.call("run_shell", command="ls")) == "sandbox.unsupported"
    assert [record["notes"]["tier"] for record in results()] == ["namespace", "wasm", "wasm"]


def test_a_shell_guard_narrows_the_shell(gateway):
    guard = {"guard": "shell", "allow": ["echo"]}
    client = gateway(code(tools={"run_shell": {"args": {"command": guard}}}))
    assert text_of(client.call("run_shell", command="echo a")) == "a\n"
    assert rule_of(client.call("run_shell", command="id")).startswith("shell.")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"sandbox_options": {"colour": "red"}}, "colour"),
        ({"inputs": ["state"]}, "never shown"),
        ({"sandbox": "gvisor"}, "runsc"),
    ],
)
def test_a_sandbox_that_cannot_be_had_stops_the_start(tmp_path, settings, words):
    (tmp_path / "state").mkdir()
    config = write_config(tmp_path, code(**settings), state="state")
    env = {**os.environ, "PATH": str(tmp_path)} if "sandbox" in settings else None
    ended = subprocess.run(
        [*MANTLET, "run", "-c", config], input="", capture_output=True, text=True, env=env
    )
    assert ended.returncode == 2
    assert words in ended.stderr
    assert "Traceback" not in ended.stderr
