"""The shipped profiles and the built-in servers, end to end."""

import http.server
import json
import sqlite3
import subprocess
import threading

import psycopg
import pytest

from tests.support.clients import StdioClient, rule_of, text_of
from tests.support.configs import audit_records, scripted
from tests.support.programs import node_env, require

pytestmark = pytest.mark.slow


@pytest.fixture
def sites():
    """Two loopback sites that count their requests. `/away` on the first leads to the second."""

    class Page(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            self.send_response(302 if self.path == "/away" else 200)
            self.send_header("Location", f"http://{servers[1].host}/")
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"the page")

    servers = [http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page) for _ in range(2)]
    for server in servers:
        server.requests, server.host = 0, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield servers
    for server in servers:
        server.shutdown()
        server.server_close()


def test_the_git_server(tmp_path):
    def git(*words):
        return subprocess.check_output([require("git"), "-C", tmp_path, *words], text=True)

    git("init", "-q")
    for name in (".env", "-n"):
        (tmp_path / name).write_text("canary")
    server = [require("mcp-server-git", environment="servers"), "--repository", tmp_path]
    with StdioClient(["--", *server], env={"MANTLET_STATE": str(tmp_path / "state")}) as client:
        client.open()
        for tool, arguments in [
            ("git_add", {"files": ["-n"]}),
            ("git_commit", {"message": "-m first"}),
            ("git_create_branch", {"branch_name": "fix/a"}),
            ("git_show", {"revision": "HEAD"}),
            ("git_log", {}),
            ("git_branch", {"branch_type": "local"}),
        ]:
            result = client.call(tool, repo_path=".", **arguments)
            assert not result.get("isError"), result
        for tool, arguments, rule in [
            ("git_diff", {"target": "--output=x"}, "path.option_like"),
            ("git_checkout", {"branch_name": "-f"}, "path.option_like"),
            ("git_show", {"revision": "HEAD:.env"}, "path.credential"),
            ("git_add", {"files": [".env"]}, "path.credential"),
            ("git_status", {"repo_path": ".."}, "path.outside_root"),
        ]:
            assert rule_of(client.call(tool, **{"repo_path": ".", **arguments})) == rule
    assert git("ls-tree", "--name-only", "HEAD") == "-n\n"


@pytest.mark.parametrize("kind", ["reference", "built-in"])
def test_a_fetch_is_checked_at_every_hop(gateway, sites, kind):
    allowed, other = sites
    server = {"builtin": "fetch"}
    if kind == "reference":
        program = require("mcp-server-fetch", environment="servers")
        server = {"command": [program, "--ignore-robots-txt", "--allow-private-ips"]}
    guard = {"guard": "url", "allow_hosts": [allowed.host]}
    client = gateway({"web": {**server, "tools": {"fetch": {"args": {"url": guard}}}}})

    assert "the page" in text_of(client.call("fetch", url=f"http://{allowed.host}/"))
    assert rule_of(client.call("fetch", url=f"http://{other.host}/")).startswith("url.")
    assert client.call("fetch", url=f"http://{allowed.host}/away")["isError"]
    if kind == "reference":
        prompt = {"name": "fetch", "arguments": {"url": f"http://{other.host}/"}}
        assert rule_of(client.request("prompts/get", prompt)).startswith("url.")
    assert sum(str(record.get("rule")).startswith("url.") for record in audit_records()) >= 2
    assert (allowed.requests, other.requests) == (2, 0)


@pytest.mark.parametrize("kind", ["reference", "built-in", "built-in on SQLite"])
def test_a_database_is_only_read(gateway, postgres, tmp_path, kind):
    on_sqlite = kind.endswith("SQLite")
    database = str(tmp_path / "a.db") if on_sqlite else postgres.create_database()
    with (sqlite3 if on_sqlite else psycopg).connect(database) as connection:
        connection.execute("CREATE TABLE orders AS SELECT 'first order' AS title")
    server = {"builtin": "sql", "database": database}
    if kind == "reference":
        server = {"command": [require("mcp-server-postgres"), database]}
    client = gateway({"db": server}, client={"env": node_env()})

    assert rule_of(client.call("query", sql="COMMIT; DROP TABLE orders")).startswith("sql.")
    assert rule_of(client.call("query", sql="DELETE FROM orders")) == "sql.write"
    assert "first order" in text_of(client.call("query", sql="SELECT title FROM orders"))
    assert audit_records()[-2]["resources"][0]["name"].endswith(".orders")


# One needs a newer Python and the other an account, so a stand-in takes their name.
@pytest.mark.parametrize(
    ("name", "tool", "good", "bad", "rule"),
    [
        (
            "postgres-mcp",
            "execute_sql",
            {"sql": "SELECT 1"},
            {"sql": "DROP TABLE t"},
            "sql.statement",
        ),
        (
            "github-mcp-server",
            "get_file_contents",
            {"owner": "o", "repo": ".github", "path": "/"},
            {"owner": "o", "repo": "r", "path": "../../../other"},
            "path.outside_root",
        ),
    ],
)
def test_a_profile_applies_by_the_servers_name(gateway, name, tool, good, bad, rule):
    listed = json.dumps([{"name": tool, "inputSchema": {"properties": {key: {} for key in good}}}])
    client = gateway({"one": scripted("handshake", "--name", name, "--tools", listed)})
    assert client.call(tool, **good)["structuredContent"] == good
    assert rule_of(client.call(tool, **bad)) == rule
