"""Work through a real gateway, learn, and start the gateway again on the draft."""

import contextlib
import http.server
import json
import sqlite3
import sys
import threading
import tomllib
from pathlib import Path

import pytest

from mantlet.cli import main
from tests.support.clients import HttpClient, StdioClient, rule_of
from tests.support.configs import write_config
from tests.support.processes import serving
from tests.support.tokens import Issuer

pytestmark = pytest.mark.slow

SERVER = """
import json, sys
schema = {"type": "object", "properties": {"command": {"type": "string"}}}
for request in map(json.loads, sys.stdin):
    results = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "echo", "version": "1"}},
        "tools/list": {"tools": [{"name": it, "inputSchema": schema} for it in ("exec", "other")]},
        "tools/call": {"content": [{"type": "text", "text": "not really run"}]},
    }
    if "id" in request:
        result = results.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""

CONFIG = """\
# The team's gateway.
[servers.web]
builtin = "fetch"
egress = ["127.0.0.1:{port}", "localhost:{port}"]

[servers.db]
builtin = "sql"
database = "shop.db" # a copy

[servers.files]
builtin = "files"
roots = ["project", "archive"]

[servers.ops]
command = ["${{PYTHON}}", "-S", "server.py"]
roots = ["project"]
tools.exec.args.command = {{ guard = "shell", allow = ["cat", "grep", "wc"] }}

[servers.idle]
builtin = "files"
roots = ["archive"]
"""


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(b"hello")

    def log_message(self, *_):
        pass


@pytest.fixture
def port():
    with http.server.HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def shop(tmp_path):
    for name in ("README", "NOTES", "src/a.py", "src/b.py", "hr/pay.txt", "../archive/old"):
        (file := (tmp_path / "project" / name).resolve()).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("text")
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript('CREATE TABLE orders(n); CREATE TABLE pay(n); CREATE TABLE "p*"(n)')
    (tmp_path / "server.py").write_text(SERVER)
    return tmp_path


def outcomes(config, calls, **env):
    env["PYTHON"] = sys.executable
    with StdioClient(["-c", config], env=env, capabilities={}) as client:
        client.open()
        results = [client.call(tool, **arguments) for tool, arguments in calls]
    return [rule_of(it) if it.get("isError") else "ok" for it in results]


def test_the_draft_allows_the_work_and_refuses_the_rest(shop, port, learn, monkeypatch):
    config = shop / "mantlet.toml"
    config.write_text(CONFIG.format(port=port))
    work = [
        ("web__fetch", {"url": f"http://127.0.0.1:{port}/"}),
        ("db__query", {"sql": "SELECT * FROM orders"}),
        ("db__query", {"sql": 'SELECT n FROM "p*"'}),
        ("files__list_directory", {"path": "."}),
        ("files__read_project_file", {"path": "README"}),
        ("files__read_project_file", {"path": "src/a.py"}),
        ("ops__exec", {"command": "cat src/a.py"}),
        ("ops__exec", {"command": "cd src && grep -r text"}),
    ]
    untouched = [
        ("web__fetch", {"url": f"http://localhost:{port}/"}),
        ("db__query", {"sql": "SELECT * FROM pay"}),
        ("files__read_project_file", {"path": "hr/pay.txt"}),
        ("files__list_directory", {"path": "hr"}),
        ("files__read_project_file", {"path": "NOTES"}),
        ("files__read_project_file", {"path": str(shop / "archive/old")}),
        ("ops__exec", {"command": "wc src/a.py"}),
        ("ops__exec", {"command": "cat src/a.py > src/b.py"}),
        ("ops__exec", {"command": "cat hr/pay.txt"}),
        ("ops__exec", {"command": "grep -r text"}),
        ("ops__other", {}),
    ]
    refused = ("db__query", {"sql": "DELETE FROM pay"})
    *done, refusal = outcomes(config, [*work, refused])
    assert done == ["ok"] * len(work)
    assert refusal.startswith("sql.")

    made = learn("-c", config)  # ${PYTHON} is not set here

    assert made["replay"]["unchanged"] == made["replay"]["calls"] == len(work) + 1
    text = Path(made["config"]).read_text()
    for kept in ("# The team's gateway.", '"shop.db" # a copy', "${PYTHON}", "idle was not used"):
        assert kept in text
    assert "was given all of" not in " ".join(made["notes"])
    assert config.read_text() == CONFIG.format(port=port)
    monkeypatch.setenv("PYTHON", sys.executable)
    assert main(["check", "-c", made["config"]]) == 0
    beside = ("files__read_project_file", {"path": "src/b.py"})
    fresh = str(shop / "state")  # in the old state, what the caller has read would hold a fetch
    assert outcomes(made["config"], [*work, beside, *untouched], MANTLET_STATE=fresh) == [
        *["ok"] * (len(work) + 1),
        "url.private_host",
        "sql.table",
        *["policy.not_permitted"] * 3,
        "path.outside_root",
        "shell.program",
        *["policy.not_permitted"] * 4,
    ]

    # The policy refuses them by itself, under the config's old lists.
    config.write_text(f"policy = {json.dumps(made['policy'])}\n{config.read_text()}")
    assert outcomes(config, untouched) == ["policy.not_permitted"] * len(untouched)


def test_teams_keep_what_the_present_policy_asks_of_them(shop, learn):
    issuer = Issuer(shop)
    policy = 'permit (principal, action, resource) when { principal.scopes.contains("db") };'
    servers = {"db": {"builtin": "sql", "database": "shop.db"}}
    config = write_config(shop, servers, policy=policy, auth=issuer.settings)

    def ask(url, user, team, table, scopes=("db",)):
        with HttpClient(
            url, "stateless", headers=issuer.headers(user, teams=[team], scopes=scopes)
        ) as client:
            result = client.call("query", sql=f"SELECT n FROM {table}")
        return not result.get("isError")

    with serving(config) as url:
        assert ask(url, "ann", "sales", "orders")
        assert ask(url, "hal", "hr", "pay")
    made = learn("-c", config, "--by-team")
    assert "For EVERYONE in sales. Seen from: ann." in Path(made["policy"]).read_text()
    with serving(made["config"]) as url:
        assert ask(url, "colleague", "sales", "orders")
        assert ask(url, "hal", "hr", "pay")
        assert not ask(url, "ann", "sales", "pay")
        assert not ask(url, "ann", "sales", "orders", scopes=())


def test_without_a_config_the_commands_come_from_the_clients(shop, learn, log, monkeypatch):
    for name in ("HOME", "XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "APPDATA"):
        monkeypatch.setenv(name, str(shop / "home"))
    monkeypatch.chdir(shop)
    secrets = [f"hunter{n}" for n in range(4)]
    run = ["--name", "ops", "--root", "project", "--", sys.executable, "-S", "server.py"]
    run += ["--token", secrets[0], f"--password={secrets[1]}", f"postgres://u:{secrets[2]}@db/x"]
    entry = {"command": "mantlet", "args": ["run", *run], "env": {"OPS_KEY": secrets[3]}}
    remote = ["run", "--name", "far", "--url", f"https://far.invalid/{secrets[0]}"]
    remote = {"command": "mantlet", "args": [*remote, "--header", f"X-Key: {secrets[1]}"]}
    (shop / ".mcp.json").write_text(json.dumps({"mcpServers": {"ops": entry, "far": remote}}))
    with StdioClient(run, cwd=shop) as client:
        client.open()
        assert not client.call("exec").get("isError")
    log(server="lost")
    log(server="far")  # never started

    made = learn()

    text = Path(made["config"]).read_text()
    assert not any(it in text + json.dumps(made) for it in secrets)
    assert "FAR_URL, FAR_X_KEY" in " ".join(made["notes"])
    assert "FILL IN the command and roots of lost" in text
    server = tomllib.loads(text)["servers"]["ops"]
    assert (server["roots"], server["profile"]) == ([str(shop / "project")], "paths")
    assert server["env"] == {"OPS_KEY": "${OPS_KEY:-}"}
    assert main(["check", "-c", made["config"]]) == 0
    with StdioClient(["-c", made["config"], "--server", "ops"]) as client:
        client.open()
        assert not client.call("exec").get("isError")
        assert rule_of(client.call("other")) == "policy.not_permitted"
