import http.client
import signal
import socket

import pytest

from mantlet.cli import main, serve
from mantlet.model import SetupError
from tests.support.clients import HttpClient, eventually, rule_of, text_of
from tests.support.configs import scripted, write_config
from tests.support.processes import STOP_SECONDS, announced
from tests.support.programs import MANTLET
from tests.support.tokens import Issuer

pytestmark = pytest.mark.slow

SERVE = [*MANTLET, "serve", "--port", "0"]


@pytest.mark.parametrize("revision", ["handshake", "stateless"])
def test_without_a_config_the_current_folder_is_served_and_guarded(tmp_path, revision):
    (tmp_path / "note.txt").write_text("hello")
    with announced(SERVE, cwd=tmp_path) as server, HttpClient(server.url, revision) as client:
        client.open()
        assert server.url.startswith("http://127.0.0.1:")
        assert {tool["name"] for tool in client.listed()} == {"read_project_file", "list_directory"}
        assert text_of(client.call("read_project_file", path="note.txt")) == "hello"
        assert rule_of(client.call("read_project_file", path="../note.txt")).startswith("path.")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "mcp.example.com"])
def test_it_refuses_to_listen_beyond_loopback(host, tmp_path, monkeypatch, capsys):
    # Should the refusal break, this test must still open nothing.
    monkeypatch.setattr(serve, "listen", lambda *_: pytest.fail("it tried to listen"))
    assert main(["serve", "--root", str(tmp_path), "--host", host]) == 2
    assert "without [auth]" in capsys.readouterr().err


def test_with_auth_it_may_listen_beyond_loopback(tmp_path, monkeypatch, capsys):
    def listen(host, port):
        raise SetupError(f"would listen on {host}")

    monkeypatch.setattr(serve, "listen", listen)
    servers, auth = {"one": scripted("handshake")}, Issuer(tmp_path).settings
    config = write_config(
        tmp_path, servers, auth=auth, policy="permit (principal, action, resource);"
    )
    assert main(["serve", "-c", str(config), "--host", "0.0.0.0"]) == 2
    assert "would listen on 0.0.0.0" in capsys.readouterr().err


def test_a_port_in_use_or_out_of_range_is_named(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for port in (taken.getsockname()[1], 70_000):
            assert main(["serve", "--root", str(tmp_path), "--port", str(port)]) == 2
            assert f"cannot listen on 127.0.0.1 port {port}" in capsys.readouterr().err


@pytest.fixture
def server(tmp_path):
    config = write_config(tmp_path, {"one": scripted("handshake")})
    with announced([*SERVE, "-c", config]) as started:
        yield started


def assert_clean_exit(server):
    assert server.process.wait(STOP_SECONDS) == 0
    assert server.stderr == f"Mantlet is serving {server.url}\n"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_open_streams_and_lets_a_running_call_finish(server, stop):
    with HttpClient(server.url) as session, HttpClient(server.url, "stateless") as stateless:
        session.open()
        listen = stateless.start("subscriptions/listen", {"notifications": {}})
        stateless.expect("notifications/subscriptions/acknowledged")
        arguments = {"tag": "done", "pause": 0.3}
        running = session.start("tools/call", {"name": "work", "arguments": arguments})
        session.expect(lambda message: message.get("params", {}).get("data") == "done")
        server.process.send_signal(stop)
        assert text_of(session.reply_to(running)["result"]) == "done"
        assert "result" in stateless.reply_to(listen)
        assert_clean_exit(server)


def test_while_it_drains_it_is_not_ready_and_takes_only_answers(tmp_path):
    config = write_config(tmp_path, {"one": scripted("handshake")}, http={"drain_seconds": 60})
    with announced([*SERVE, "-c", config]) as server, HttpClient(server.url) as session:
        session.open()
        running = session.start("tools/call", {"name": "question"})
        question = session.expect("elicitation/create")
        server.process.terminate()
        ready, alive = (
            HttpClient(server.url.replace("/mcp", it)) for it in ("/readyz", "/healthz")
        )
        eventually(lambda: ready.exchange("GET")[0] == 503)
        assert alive.exchange("GET")[0] == 200
        assert rule_of(session.request("tools/call", {"name": "echo"})) == "wire.stopping"
        session.send({"id": question["id"], "result": {"action": "decline"}})
        assert "decline" in text_of(session.reply_to(running)["result"])
        assert_clean_exit(server)


def test_what_would_never_end_does_not_keep_it_from_stopping(server):
    with HttpClient(server.url) as session, HttpClient(server.url, "stateless") as stateless:
        session.open()
        unfinished = http.client.HTTPConnection(session.url.netloc)
        unfinished.request("POST", "/mcp", b"{", {**session.headers, "Content-Length": "9"})
        calls = {}
        for client in (session, stateless):
            params = {"name": "wait", "_meta": {"progressToken": 1}}
            calls[client] = client.start("tools/call", params)
            client.expect("notifications/progress")
        server.process.terminate()
        assert_clean_exit(server)
        unfinished.close()
        for client, request in calls.items():
            assert "stopped" in client.reply_to(request)["error"]["message"]
