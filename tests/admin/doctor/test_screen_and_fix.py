"""The short form, and `--fix`. The probes of sandbox tiers are stand-ins."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from mantlet.admin.explain.described import described
from mantlet.cli import main
from mantlet.config import load
from mantlet.engine.dry_run import dry_run
from mantlet.model import Caller
from mantlet.sandbox.namespace import bubblewrap
from mantlet.sandbox.probing import Probe
from tests.admin.doctor.test_doctor import SECRET, client_config, home, wrapped  # noqa: F401
from tests.support.configs import scripted

TWELVE = {
    "files": "npx -y @modelcontextprotocol/server-filesystem@2026.8.31 .",
    "git": "uvx mcp-server-git==2026.1.14 --repository .",
    "fetch": "uvx mcp-server-fetch==2025.4.7",
    "time": "uvx mcp-server-time",
    "sqlite": "uvx mcp-server-sqlite --db-path a.db",
    "memory": "npx -y @modelcontextprotocol/server-memory",
    "desktop-commander": "npx -y @wonderwhy-er/desktop-commander@latest",
    "playwright": "npx @playwright/mcp@latest",
    "notion": "npx -y @notionhq/notion-mcp-server",
    "context7": "npx -y @upstash/context7-mcp",
    "brave": "npx -y @brave/brave-search-mcp-server",
    "own": "node server.js",
}


@pytest.fixture
def doctor(monkeypatch, capsys):
    def run(*words, namespace=""):
        async def probe(tier, *_, **__):
            detail = namespace if tier == "namespace" else "Install it."
            return Probe(tier, "unavailable" if detail else "starts", detail)

        monkeypatch.setattr("mantlet.admin.doctor.examination.probe", probe)
        monkeypatch.setattr("mantlet.cli.common.lifecycle.run_until_stopped", asyncio.run)
        monkeypatch.setattr("logging.Logger.setLevel", lambda *_: None)
        capsys.readouterr()
        return main(["doctor", *map(str, words)]), capsys.readouterr().out

    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("PATH", os.devnull)
    return run


def entry(line):
    command, *args = line.split()
    return {"command": command, "args": args}


def users_config(**servers):
    (file := Path.home() / ".cursor/mcp.json").parent.mkdir()
    file.write_text(json.dumps({"mcpServers": servers}))
    return file


def test_twelve_servers_fit_one_screen(doctor):
    servers = {name: entry(line) for name, line in TWELVE.items()}
    servers["notion"]["env"] = {"NOTION_TOKEN": SECRET}
    users_config(**servers)
    assert main(["init", "--yes"]) == 0
    status, shown = doctor()
    assert len(shown.splitlines()) < 40
    assert max(map(len, shown.splitlines())) <= 80
    assert all(name in shown for name in TWELVE)
    assert "has guards" in shown
    assert "lacks sandbox" in shown
    assert SECRET not in shown
    assert status == doctor("--details")[0] == doctor("--json")[0] == 1


def test_the_worst_comes_first_however_many_there_are(doctor, tmp_path):
    servers = {f"s{n}": wrapped("--name", f"s{n}", "--", "npx", f"p{n}") for n in range(60)}
    client_config(tmp_path, **servers, bare=entry("server"))
    lines = doctor()[1].splitlines()
    assert len(lines) < 40
    assert lines[0].startswith("fix   bare: It bypasses Mantlet")
    assert "s59" in doctor("--details")[1]
    assert "gvisor does not start" in doctor("--all-tiers")[1]


def test_the_apparmor_remedy_is_on_the_screen(doctor, tmp_path, monkeypatch):
    (switch := tmp_path / "restricts").write_text("1\n")
    monkeypatch.setattr(bubblewrap, "_APPARMOR_RESTRICTS", switch)
    users_config(**{name: entry(line) for name, line in TWELVE.items()})
    main(["init", "--yes"])
    shown = doctor(namespace=(remedy := bubblewrap.needs("/usr/bin/bwrap")))[1]
    assert "apparmor_parser" in remedy
    assert remedy in " ".join(shown.split())
    assert "exec = true" not in doctor("--details", namespace=remedy)[1]
    assert "exec = true" in doctor("--details")[1]
    assert len(shown.splitlines()) < 40


def test_fix_wraps_and_upgrades_entries_but_leaves_a_shared_file(doctor, tmp_path):
    file = users_config(bare=entry("server"))
    client_config(tmp_path, shared=entry("server"))
    before = (tmp_path / ".mcp.json").read_text()
    shown = doctor("--fix")[1]
    assert "--user-config" in file.read_text()
    assert str(file) in shown
    assert not (file.parent / "hooks.json").exists()
    assert (tmp_path / ".mcp.json").read_text() == before
    assert "Nothing can be fixed safely" in doctor("--fix")[1]


@pytest.mark.slow
def test_fix_adds_guards_that_pass_ordinary_work(doctor, tmp_path):
    def tool(name, argument, description=""):
        properties = {argument: {"type": "string", "description": description}}
        return {"name": name, "inputSchema": {"type": "object", "properties": properties}}

    tools = [tool("read_file", "path"), tool("run", "command"), tool("query", "sql")]
    command = scripted("handshake", "--tools", json.dumps(tools))["command"]
    text = f'# Mine.\nmode = "report"\n[servers.one]\ncommand = {json.dumps(command)}\n'
    (config := tmp_path / "mantlet.toml").write_text(text)
    status, shown = doctor("-c", config, "--fix", "--json")
    assert status == 1
    assert [row["check"] for row in json.loads(shown) if row["level"] == "fix"] == ["mode.report"]
    assert config.read_text().startswith(text)

    def outcome(name, **arguments):
        request = described(Caller("me", "me"), "tool", f"one/{name}", arguments)
        return asyncio.run(dry_run(load(config), request)).outcome

    assert outcome("read_file", path="README.md") == "allow"
    assert outcome("run", command="npm test && git status") == "allow"
    assert outcome("query", sql="INSERT INTO a VALUES (1)") == "allow"
    assert outcome("read_file", path=".env") == "deny"
    assert outcome("query", sql="DROP TABLE a") == "hold"
