"""A slow first preparation holds up neither `initialize` nor the other servers."""

import asyncio
import contextlib
import os
import shutil
import subprocess

import pytest

from mantlet import Refused
from mantlet.sandbox import cgroups, pool
from mantlet.sandbox.contract import Job, Spec, Unavailable
from mantlet.sandbox.wasm import cache
from tests.sandbox.tiers import descendants, is_running
from tests.support.clients import eventually, rule_of, text_of
from tests.support.configs import scripted, write_config
from tests.support.programs import MANTLET

CAPACITY = pool.Capacity(workers=1, running=1, queue=1)


def stalled(folder, name, then):
    """An environment in which the program `name` waits for the file `go`, and then runs `then`."""
    program = folder / "bin" / name
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\nuntil [ -e {folder}/go ]; do /bin/sleep 0.1; done\n{then}\n")
    program.chmod(0o755)
    return {"env": {"PATH": f"{program.parent}:{os.environ['PATH']}"}}


@pytest.mark.slow
def test_the_first_wasm_build_holds_up_nothing_and_ends_with_the_gateway(gateway, tmp_path_factory):
    folder, root = tmp_path_factory.mktemp("cache"), tmp_path_factory.mktemp("root")
    (root / "a.txt").write_text("given")
    servers = {
        "code": {"builtin": "code", "sandbox": "wasm"},
        "files": {"builtin": "files", "roots": [root]},
    }
    client = gateway(servers, client={"env": {"MANTLET_CACHE": str(folder)}})
    assert "code__run_python" in [tool["name"] for tool in client.listed()]
    assert "a.txt" in text_of(client.call("files__list_directory", path=str(root)))
    assert rule_of(client.call("code__run_shell", command="ls")) == "sandbox.unsupported"
    started = descendants(client.process.pid)
    client.process.stdin.close()
    eventually(lambda: not any(map(is_running, started)))
    assert not list(folder.glob("wasm/*.cwasm"))


@pytest.mark.slow
def test_calls_wait_for_a_slow_probe_in_a_bounded_queue(gateway, tmp_path):
    slow = stalled(tmp_path, "unshare" if os.geteuid() == 0 else "bwrap", "")
    program = next((tmp_path / "bin").iterdir())
    program.write_text(f'{program.read_text()}exec {shutil.which(program.name)} "$@"\n')
    client = gateway({"code": {"builtin": "code", "running": 1, "queue": 1}}, client=slow)
    params = {"name": "run_python", "arguments": {"code": "print(6 * 7)"}}
    requests = [client.start("tools/call", params) for _ in range(3)]
    refusal = client.expect(lambda message: message.get("id") in requests)
    assert rule_of(refusal) == "sandbox.busy"
    (tmp_path / "go").touch()
    requests.remove(refusal["id"])
    assert [text_of(client.reply_to(request)["result"]) for request in requests] == ["42\n"] * 2


@pytest.mark.slow
def test_a_sandboxed_commands_slow_probe_holds_up_no_other_server(gateway, tmp_path):
    slow = stalled(tmp_path, "unshare" if os.geteuid() == 0 else "bwrap", "exit 1")
    confined = {"command": ["/bin/cat"], "sandbox": "namespace", "start_seconds": 1}
    client = gateway({"confined": confined, "other": scripted("handshake")}, client=slow)
    assert {tool["name"].partition("__")[0] for tool in client.listed()} == {"other"}
    assert "still being prepared" in client.stderr
    (tmp_path / "go").touch()
    eventually(lambda: "the sandbox of confined could not be prepared" in client.stderr)


@pytest.mark.slow
def test_a_late_failure_is_told_to_the_model_and_the_operator(gateway, tmp_path):
    """The engine is a script: a real one does not stall on request."""
    slow = stalled(tmp_path, "podman", "echo no storage >&2; exit 1")
    settings = {"builtin": "code", "sandbox": "container", "sandbox_options": {"engine": "podman"}}
    client = gateway({"code": settings}, client=slow)
    (tmp_path / "go").touch()
    assert rule_of(client.call("run_python", code="print(1)")) == "sandbox.unavailable"
    assert "the container sandbox could not be prepared" in client.stderr
    assert "no storage" in client.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"sandbox": "wasm", "memory_mb": 8}, "at least 48"),
        ({"sandbox": "microvm", "sandbox_options": {"monitor": "other"}}, "no monitor 'other'"),
        ({"sandbox": "container", "sandbox_options": {"engine": "other"}}, "no container engine"),
    ],
)
def test_a_mistake_still_stops_the_start(tmp_path, settings, words):
    config = write_config(tmp_path, {"code": {"builtin": "code", **settings}})
    env = {**os.environ, "MANTLET_CACHE": str(tmp_path / "cache")}
    command = [*MANTLET, "run", "-c", config]
    ended = subprocess.run(command, input="", capture_output=True, text=True, env=env)
    assert ended.returncode == 2
    assert words in ended.stderr


async def test_a_call_that_has_waited_long_enough_is_told_why(tmp_path, monkeypatch):
    monkeypatch.setenv("MANTLET_CACHE", str(tmp_path))
    async with contextlib.aclosing(pool.Pool("wasm", Spec(), CAPACITY, False)) as workers:
        await workers.begin()
        with pytest.raises(Refused, match="still being prepared") as caught:
            await workers.run(Job("python", "print(1)"), patience=0.05)
    assert caught.value.rule == "sandbox.preparing"


async def test_require_limits_stops_the_start_before_a_build(tmp_path, monkeypatch):
    monkeypatch.setenv("MANTLET_CACHE", str(tmp_path))
    monkeypatch.setattr(cgroups, "_homes", list)  # as on a host that delegates none
    with pytest.raises(Unavailable, match="cannot enforce cpu_cores"):
        await pool.Pool("wasm", Spec(), CAPACITY, require_limits=True).begin()


async def test_an_early_failure_is_raised_and_a_later_caller_tries_again(monkeypatch):
    from mantlet.sandbox import preparation

    tries = []

    async def work():
        tries.append(await asyncio.sleep(0))
        if len(tries) == 1:
            raise Unavailable("the disk is full")
        return len(tries)

    shared = preparation.Preparation("a sandbox", work)
    for wait in (shared.begin, shared.result):
        with pytest.raises(Unavailable, match="disk is full"):
            await wait()
    monkeypatch.setattr(preparation, "RETRY_SECONDS", -1)
    assert await asyncio.gather(shared.result(), shared.result()) == [2, 2]
    assert await shared.result() == 2


def test_the_wasm_build_of_the_first_release_is_still_found():
    """Any edit to the build's sources, even to a comment, costs every user a new build."""
    assert cache._files()[0].stem.endswith("-58a6611fede48fc4")
