"""A changed launch command or URL is not run or contacted until a person has accepted it."""

import os
import shutil
import socket
import subprocess

import pytest

from mantlet.cli import main
from tests.support.clients import eventually, rule_of, text_of
from tests.support.configs import scripted, write_config
from tests.support.programs import MANTLET, require

pytestmark = pytest.mark.slow


def marking(mark, **settings):
    """A server that leaves a file behind when it is run."""
    command = scripted("handshake")["command"]
    return {"command": ["sh", "-c", 'touch "$0"; exec "$@"', str(mark), *command], **settings}


def accept(folder):
    assert main(["pins", "accept", "--yes", "-c", str(folder / "mantlet.toml")]) == 0


@pytest.mark.parametrize("revision", ["handshake", "stateless"])
def test_it_runs_only_once_accepted_and_then_without_a_restart(gateway, tmp_path, revision):
    gateway({"s": scripted("handshake")}, revision)  # its tools are not pinned yet
    client = gateway({"s": marking(tmp_path / "ran")}, revision)
    assert client.listed() == client.listed("prompts/list", "prompts") == []
    assert rule_of(client.call("echo")) == "pin.changed"
    assert rule_of(client.request("resources/read", {"uri": "a://b"})) == "pin.changed"
    assert not (tmp_path / "ran").exists()
    accept(tmp_path)
    if revision == "handshake":
        client.expect("notifications/tools/list_changed")
    assert "echo" in [tool["name"] for tool in client.listed()]
    assert (tmp_path / "ran").exists()


def test_a_changed_url_is_not_contacted(gateway):
    other = scripted("handshake")
    gateway({"s": other, "t": other})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        client = gateway({"s": {"url": url, "headers": {"X-Key": "made-up"}}, "t": other})
        assert {tool["name"][:3] for tool in client.listed()} == {"t__"}
        assert rule_of(client.call("s__echo")) == "pin.changed"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("command", ["scan", "doctor"])
def test_other_commands_do_not_run_it_either(gateway, tmp_path, command):
    gateway({"s": scripted("handshake")})
    config = write_config(tmp_path, {"s": marking(tmp_path / "ran")})
    (tmp_path / "bin").mkdir()
    for program in ("sh", "touch"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    env = {"HOME": str(tmp_path), "PATH": str(tmp_path / "bin")}
    env["MANTLET_STATE"] = os.environ["MANTLET_STATE"]

    def output():
        argv = [*MANTLET, command, "-c", config]
        done = subprocess.run(argv, env=env, cwd=tmp_path, capture_output=True, check=False)
        return " ".join((done.stdout + done.stderr).decode().split())

    assert "launch command or URL has changed" in output()
    assert not (tmp_path / "ran").exists()
    accept(tmp_path)
    assert "has changed" not in output()
    assert (tmp_path / "ran").exists()


def test_a_sandbox_is_not_prepared_until_then(gateway, tmp_path):
    """Preparing is what begins an install. Here it would stop the gateway, over the option."""
    require("bwrap")
    gateway({"s": scripted("handshake")})
    client = gateway({"s": {"command": ["npx", "--no-such", "x"], "sandbox": "namespace"}})
    assert rule_of(client.call("echo")) == "pin.changed"
    assert "--no-such" not in client.stderr
    accept(tmp_path)
    assert "cannot be sandboxed" in text_of(client.call("echo"))
    eventually(lambda: "--no-such is not supported" in client.stderr)


def test_a_sandboxed_server_starts_once_accepted(gateway, tmp_path):
    require("bwrap")
    gateway({"s": scripted("handshake")})
    client = gateway({"s": scripted("stateless", sandbox="namespace")})
    assert client.listed() == []
    accept(tmp_path)
    assert "echo" in [tool["name"] for tool in client.listed()]
