import os
from pathlib import Path

import pytest

from mantlet.admin import clients
from mantlet.admin.clients import sandboxing
from mantlet.admin.clients.protection import Unprotected, choose
from mantlet.config.servers import is_legal_name
from mantlet.known_clients import CLIENTS
from tests.support.client_configs import save_servers

FILES = "npx -y @modelcontextprotocol/server-filesystem"
[CODEX] = (client for client in CLIENTS if client.name == "Codex CLI")
REMOTE = "https://api.example.com/mcp"


@pytest.fixture(autouse=True)
def _host(tmp_path, monkeypatch):
    """Launchers that are found and never run, on a host that is said to have a sandbox."""
    for name in ("npx", "uvx", "bunx"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in sandboxing._PROXIES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sandboxing, "_tier", lambda: ("--sandbox",))
    Path("docs").mkdir()


def chosen(line=None, *, file=".cursor/mcp.json", client=None, **written):
    if line:
        command, *args = line.split()
        written |= {"command": command, "args": args}
    [entry] = clients.read(save_servers(file, it=written), client).entries
    return choose(entry)


@pytest.mark.parametrize(
    ("line", "roots", "no_sandbox"),
    [
        (f"{FILES} ${{workspaceFolder}}/docs docs gone", ("${workspaceFolder}/docs", "docs"), None),
        (FILES, ("${workspaceFolder}",), None),
        ("uvx mcp-server-fetch", (), None),
        ("uvx mcp-server-fetch --proxy-url=http://p.test", (), "proxy"),
        (f"{FILES} ~", ("~",), "home folder"),
        (f"{FILES} /", ("/",), "home folder"),
        (f"{FILES} ${{env:DIR}}", ("${env:DIR}",), "only the client knows"),
        ("bunx @modelcontextprotocol/server-filesystem docs", ("docs",), "not supported"),
        ("mcp-server-filesystem docs", ("docs",), "not found"),
        ("uvx mcp-server-git -v --repository=docs", ("docs",), "Git identity"),
        ("node servers/src/filesystem/dist/index.js docs", ("docs",), "not known"),
        ("docker run -i img", (), "not known"),
    ],
)
def test_roots_and_the_sandbox_follow_from_the_command(line, roots, no_sandbox):
    got = chosen(line)
    assert (got.roots, "--sandbox" in got.options) == (roots, no_sandbox is None)
    assert no_sandbox is None or no_sandbox in got.gaps[-1]


def test_landlock_is_chosen_unless_a_root_holds_our_own_files(monkeypatch):
    monkeypatch.setattr(sandboxing, "_tier", lambda: ("--sandbox-tier", "landlock"))
    folder = os.path.abspath("docs")
    [entry] = clients.read(
        save_servers(".cursor/mcp.json", one={"command": "npx", "args": FILES.split()[1:]})
    ).entries
    assert sandboxing.choose(entry, "filesystem", [folder]) == (sandboxing._tier(), None)
    monkeypatch.setenv("MANTLET_STATE", f"{folder}/state")
    options, problem = sandboxing.choose(entry, "filesystem", [folder])
    assert (options, f"cannot protect {folder}/state" in problem) == ((), True)


def test_no_sandbox_where_the_entry_the_client_or_the_host_would_break(monkeypatch):
    line = f"{FILES} {os.getcwd()}"
    assert chosen(line, env={"A": "b"}).options[-3:] == ("--sandbox", "--env", "A")
    assert "variables" in chosen(line, envFile=".env").gaps[-1]
    assert "Codex waits" in chosen(line, client=CODEX).gaps[-1]
    assert chosen(line, client=CODEX, startup_timeout_sec=60).sandbox
    monkeypatch.setattr(sandboxing, "_tier", lambda: ())
    assert not chosen(line).sandbox


@pytest.mark.parametrize(
    ("written", "reason"),
    [
        ({"url": "localhost:8000/mcp"}, "not start with its url"),
        ({"url": "http://localhost/", "headers": {"Mcp-Session-Id": "1"}}, "not start with its h"),
        ({"url": "http://localhost/", "headers": {"X-User": "José"}}, "not start with its header"),
        ({"url": REMOTE, "oauth": {"clientSecret": "a"}}, "not start with its client_secret"),
        ({"url": REMOTE, "authProviderType": "google_credentials"}, "signs in"),
        ({"url": "http://localhost/mcp", "headersHelper": "x"}, "signs in"),
        ({"url": "ws://localhost/", "type": "ws"}, "only stdio and"),
        ({"url": "http://localhost/", "headers": {"A": "1", "a": "2"}}, "given twice"),
        (
            {"url": REMOTE, "bearer_token_env_var": "ghp_" + "aB3" * 12, "client": CODEX},
            "variable's name",
        ),
        ({"url": "http://localhost/", "env": {"A": "b"}, "client": CODEX}, "beside its url"),
        ({"url": "http://localhost/", "cwd": "docs", "client": CODEX}, "beside its url"),
        ({"command": "x", "args": ["\ud800"]}, "no program can be given"),
        ({"command": "cd x && node y"}, "needs a shell"),
        ({"command": ["node", "y"]}, "not a string"),
        ({"line": "docker run -i mcp/filesystem /no/such/folder"}, "container"),
        ({"line": "uvx mcp-server-git", "file": "claude_desktop_config.json"}, "--repository"),
    ],
)
def test_an_entry_that_would_stop_working_is_left(written, reason):
    with pytest.raises(Unprotected, match=reason):
        chosen(**written)


@pytest.mark.parametrize(
    "written",
    [
        {"url": "https://localhost:8443/mcp"},
        {"url": "http://tools.internal/mcp"},
        {"url": "http://localhost:${PORT}/mcp", "headers": {"Accept": "*/*"}},
        {"url": REMOTE, "headers": {"CONTEXT7_API_KEY": "a"}},
        {"url": f"{REMOTE}?apikey=a"},
        {"url": f"{REMOTE}?apiKey=${{env:KEY}}"},
        {"url": REMOTE, "headers": {"X-API-Key": "${env:KEY}"}, "oauth": {"enabled": False}},
    ],
)
def test_a_remote_server_that_needs_no_sign_in_is_protected(written):
    assert chosen(**written).options == ("--name", "it", "--user-config", "--profile", "auto")
    assert chosen(**written).sign_in is None


@pytest.mark.parametrize(
    "written",
    [
        {"url": REMOTE},
        {"url": REMOTE, "headers": {"X-Region": "north"}},
        {"url": "${env:URL}"},
        {"url": f"{REMOTE}?keyword=a&key=", "headers": {"X-Author": "me"}},
        {"url": REMOTE, "headers": {"Authorization": ""}},
        {"url": REMOTE, "type": "sse"},
        {"url": REMOTE, "authProviderType": "dynamic_discovery"},
        {"url": "http://localhost/mcp", "oauth": {"clientId": "a"}},
    ],
)
def test_a_sign_in_is_due_where_the_client_may_have_done_one(written):
    assert chosen(**written).sign_in == "mantlet login it"


def test_every_name_maps_to_a_legal_one_of_its_own():
    names = ["a-b", "a b", "a.b", "a__b", "-v", "", "日本語", "x" * 40, "x" * 41, "io.github/x_"]
    file = save_servers("any", **{name: {"command": "x"} for name in names})
    mapped = {choose(entry).options[1] for entry in clients.read(file).entries}
    assert len(mapped) == len(names)
    assert all(is_legal_name(name) and name[0] != "-" for name in mapped)
