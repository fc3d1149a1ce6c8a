"""Every command on a host where PostgreSQL's parser cannot be imported, as on Windows."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.clients import StdioClient, rule_of
from tests.support.configs import write_config
from tests.support.programs import MANTLET

pytestmark = pytest.mark.slow

# It has the reference server's name and tools, and needs no database.
SERVER = """
import json, sys
schema = {"type": "object", "properties": {"sql": {"type": "string"}}}
tools = [{"name": "query", "inputSchema": schema}, {"name": "ping", "inputSchema": {}}]
for request in map(json.loads, sys.stdin):
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "example-servers/postgres", "version": "1"}},
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": "answered"}]},
    }.get(request["method"])
    if "id" in request:
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


class Host:
    def __init__(self, folder):
        self.folder, self.file = folder, folder / ".mcp.json"
        (folder / "pgparse.py").write_text("raise ModuleNotFoundError('gone', name='pgparse')")
        self.server = folder / "mcp-server-postgres"
        self.server.write_text(f"#!{sys.executable} -S\n{SERVER}")
        self.server.chmod(0o755)
        self.env = {
            "HOME": str(folder),
            "PATH": str(folder),
            "MANTLET_STATE": os.environ["MANTLET_STATE"],
            "PYTHONPATH": str(folder),
        }

    def write(self, **commands):
        entries = {name: {"command": c[0], "args": c[1:]} for name, c in commands.items()}
        self.file.write_text(json.dumps({"mcpServers": entries}))

    def entries(self):
        return json.loads(self.file.read_text())["mcpServers"]

    def run(self, *words, has_parser=False):
        env = self.env | ({"PYTHONPATH": ""} if has_parser else {})
        ended = subprocess.run(
            [*MANTLET, *map(str, words)], env=env, cwd=self.folder, capture_output=True, text=True
        )
        assert "Traceback" not in ended.stderr
        assert ended.stdout, ended.stderr
        return ended.stdout

    def init(self, *words, **how):
        said = self.run("init", "--client-config", self.file, "--yes", "--json", *words, **how)
        return {server["name"]: server for server in json.loads(said)["files"][0]["servers"]}


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_init_leaves_postgres_servers_working_and_protects_the_rest(host):
    host.write(
        npm=["npx", "-y", "@modelcontextprotocol/server-postgres", "postgresql://localhost/a"],
        windows=["cmd", "/c", "npx", "@modelcontextprotocol/server-postgres"],
        uv=["uvx", "postgres-mcp"],
        image=["docker", "run", "-i", "mcp/postgres"],
        other_image=["docker", "run", "-i", "crystaldba/postgres-mcp:latest"],
        unknown=["node", "own.js", "postgresql://postgres-mcp/a"],
        plain=["node", "notes.js"],
    )
    before, listed = host.entries(), host.init()
    for name in ("npm", "windows", "uv", "image", "other_image"):
        assert (listed[name]["status"], host.entries()[name]) == ("unprotected", before[name])
        assert "pgparse" in listed[name]["reason"]
    assert listed["unknown"]["status"] == listed["plain"]["status"] == "protected"
    assert "pgparse" in str(listed["unknown"]["gaps"])
    assert "pgparse" not in str(listed["plain"])
    assert host.init(has_parser=True)["npm"]["status"] == "protected"


def test_an_entry_that_was_wrapped_before_is_told_the_way_out(host):
    host.write(db=[str(host.server), "postgresql://localhost/a"])
    original = host.entries()
    host.init(has_parser=True)
    with StdioClient(host.entries()["db"]["args"][1:], env=host.env, cwd=host.folder) as client:
        client.open()
        refusal = client.call("query", sql="SELECT 1")
    assert rule_of(refusal) == "sql.unavailable"
    assert "mantlet init --undo" in str(refusal)
    listed = host.init()["db"]
    assert listed["status"] == "unprotected"
    assert "mantlet init --undo" in listed["reason"]

    said = host.run("doctor", "--client-config", host.file, "--json")
    assert "Every query is refused" in said
    assert "mantlet init --undo" in said
    assert "tools.guarded" not in said
    assert "mode.enforce" not in said

    host.init("--undo")
    host.init()
    assert host.entries() == original
    assert "pgparse" in host.run("doctor", "--client-config", host.file, "--json")


def test_learn_drafts_a_config_that_loads_and_doctor_reads_it(host):
    config = write_config(host.folder, {"db": {"command": [host.server]}})
    with StdioClient(["-c", config]) as client:
        client.open()
        assert not client.call("query", sql="SELECT a FROM orders").get("isError")
    learnt = json.loads(host.run("learn", "-c", config, "--json"))
    assert (learnt["narrowed"], "pgparse" in str(learnt["notes"])) == ([], True)
    assert "Every query is refused" in host.run("doctor", "-c", learnt["config"], "--json")
    learnt = json.loads(host.run("learn", "-c", config, "--json", has_parser=True))
    assert "orders" in str(learnt["narrowed"])
