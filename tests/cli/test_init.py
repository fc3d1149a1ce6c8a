import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from benchmarks.servers.echo import answer
from mantlet.admin import clients
from mantlet.cli import main
from tests.support.client_configs import (
    SAVED,
    TOKEN,
    as_started,
    own_home,  # noqa: F401
    save,
    save_servers,
)
from tests.support.clients import StdioClient, rule_of, text_of
from tests.support.programs import MANTLET, node_env, require


@pytest.fixture
def remote():
    """A loopback server that answers only to the token. It keeps the headers that it was sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.heard = self.headers
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            reply = answer(request["method"], request.get("params") or {}, {})
            is_known = self.headers["Authorization"] == f"Bearer {TOKEN}"
            self.send_response(401 if not is_known else 200 if "id" in request else 202)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            if is_known and "id" in request:
                reply = {"jsonrpc": "2.0", "id": request["id"], **reply}
                self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/mcp"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def init(*options):
    return main(["init", *map(str, options)])


def start(entry, **variables):
    args, env = as_started(entry, variables)
    assert [entry.command, args[0]] == [*MANTLET, "run"]
    assert TOKEN not in " ".join(args)
    return StdioClient(args[1:], env=env)


@pytest.mark.slow
@pytest.mark.parametrize("client", SAVED)
def test_a_saved_config_is_wrapped_serves_a_call_and_is_restored(
    client, tmp_path, remote, state_folder, capsys
):
    file = save(tmp_path, client, remote.url)
    original = file.read_bytes()
    assert init("--yes") == 0
    wrapped = file.read_bytes()

    for entry in clients.read(file).entries:
        with start(entry, SECRET=TOKEN, TEAM="blue") as session:
            session.open()
            assert "hello" in text_of(session.call("echo", text="hello"))
        if entry.server_command:
            assert as_started(entry, {"SECRET": TOKEN})[1] == {"NOTES": TOKEN}
    if client == "Codex CLI":
        assert (remote.heard["X-Team"], remote.heard["X-Region"]) == ("blue", "north")
    kept = b"".join(it.read_bytes() for it in state_folder.rglob("*") if it.is_file())
    assert TOKEN.encode() not in kept

    assert init("--yes") == 0
    assert file.read_bytes() == wrapped
    assert init("--undo", "--yes") == 0
    assert file.read_bytes() == original
    printed = capsys.readouterr().out
    assert client in printed
    assert TOKEN not in printed


@pytest.mark.slow
def test_the_filesystem_server_gets_its_roots_and_a_sandbox(tmp_path, monkeypatch):
    require("bwrap")
    monkeypatch.setenv("PATH", node_env()["PATH"])
    Path("note.txt").write_text("inside")
    (tmp_path / "home/canary.txt").write_text("outside")
    files = {"command": require("mcp-server-filesystem"), "args": ["${workspaceFolder}"]}
    file = save_servers(".cursor/mcp.json", files=files)
    assert init("--yes") == 0

    [entry] = clients.read(file).entries
    assert (entry.wrapped.roots, entry.wrapped.sandbox) == (("${workspaceFolder}",), True)
    with start(entry) as session:
        session.open()
        read = session.call("read_text_file", path=os.path.abspath("note.txt"))
        refused = session.call("read_text_file", path=str(tmp_path / "home/canary.txt"))
    assert text_of(read) == "inside"
    assert rule_of(refused) == "path.outside_root"


@pytest.mark.parametrize("client", SAVED)
def test_a_file_of_any_name_is_recognised_by_its_content(client, tmp_path):
    file = save(tmp_path, client).rename(tmp_path / "copy.txt")
    original = file.read_bytes()
    assert init("--client-config", file, "--yes") == 0
    assert all(entry.wrapped for entry in clients.read(file).entries)
    assert init("--client-config", file, "--undo", "--yes") == 0
    assert file.read_bytes() == original


@pytest.mark.parametrize(
    ("options", "typed", "status", "is_changed"),
    [
        ([], None, 2, False),
        (["--dry-run", "--yes"], None, 0, False),
        ([], "", 1, False),
        ([], "y", 0, True),
    ],
)
def test_nothing_changes_without_consent(
    options, typed, status, is_changed, tmp_path, state_folder, monkeypatch, capsys
):
    file = save(tmp_path, "Cursor")
    original = file.read_bytes()
    if typed is not None:
        for stream in (sys.stdin, sys.stdout):
            monkeypatch.setattr(stream, "isatty", lambda: True)
        monkeypatch.setattr("builtins.input", lambda _: typed)
    assert init(*options) == status
    assert (file.read_bytes() != original, any(state_folder.iterdir())) == (is_changed,) * 2
    printed = capsys.readouterr()
    assert '"run", "--name", "notes"' in printed.out
    assert ("add --yes" in printed.err) == (status == 2)


def test_a_file_that_changes_while_the_user_reads_the_diff_is_kept(tmp_path, monkeypatch, capsys):
    file = save(tmp_path, "Cursor")
    for stream in (sys.stdin, sys.stdout):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: file.write_text("{}") and "y")
    assert init() == 2
    assert "has changed since it was read" in capsys.readouterr().err
    assert [it.read_text() for it in file.parent.iterdir()] == ["{}"]


def test_a_broken_file_does_not_stop_the_others(tmp_path, capsys):
    broken, _ = save(tmp_path, "Claude Code"), save(tmp_path, "Cursor")
    broken.write_text('{"mcpServers": {')
    assert init("--yes", "--json") == 2
    listed = json.loads(capsys.readouterr().out)
    assert [it["file"] for it in listed["errors"]] == [str(broken)]
    [cursor] = listed["files"]
    assert cursor["written"]
    assert [it["status"] for it in cursor["servers"]] == ["protected", "protected"]


def test_what_is_printed_holds_no_secret_and_no_escape(capsys):
    key = "ghp_" + "aB3" * 12
    args = ["--api-key", TOKEN, f"postgres://me:{TOKEN}@db/x", key, f"https://h.test/s/{TOKEN}/mcp"]
    args += ["-e", f"LICENCE={TOKEN}", "--bearer", f"{TOKEN}1", f"me:{TOKEN}@tcp(db)/x"]
    args += ["-H", f"X-Org: {TOKEN}", f"--header=X-Org:{TOKEN}", f"curl -H 'X-Org: {TOKEN}'"]
    servers = {
        "a\x1b[2J": {"command": "x\x1b]0;", "args": args, "env": {"N": TOKEN}, "note": TOKEN},
        "line": {"command": f"server --token {TOKEN}"},
        "url": {"url": f"https://h.test/{TOKEN}?key={TOKEN}", "headers": {"X-Org": TOKEN}},
    }
    save_servers(".mcp.json", **servers).write_text(json.dumps({"mcpServers": servers}))
    assert init("--yes") == init("--undo", "--yes") == 0
    printed = capsys.readouterr().out
    assert printed.count(": restored") == 3
    assert not [it for it in (TOKEN, key, "\x1b") if it in printed]


def test_with_no_config_it_says_how_to_name_one(capsys):
    assert init() == 0
    assert "--client-config FILE" in capsys.readouterr().out
