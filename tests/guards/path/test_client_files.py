"""A write to a client's settings is held, and other work is not."""

import json
import os
import sys

import pytest

from mantlet.admin.clients import locations
from mantlet.config import load
from mantlet.engine.dry_run import dry_run
from mantlet.guards.path import client_files
from mantlet.guards.totals import Writes
from mantlet.known_clients import CLIENTS
from mantlet.mcp_calls import new_request
from mantlet.model import Caller, Resource
from tests.support.clients import rule_of
from tests.support.configs import write_config
from tests.support.programs import node_env, require

RULE = "path.client_settings"


def is_held(path, action="write", **options):
    return client_files.finding([Resource("file", path, action)], **options) is not None


@pytest.mark.parametrize("platform", ["linux", "darwin", "win32"])
@pytest.mark.parametrize("moved", [False, True])
def test_every_location_that_init_knows_is_covered(tmp_path, monkeypatch, platform, moved):
    monkeypatch.setenv("HOME", str(tmp_path))
    for number, name in enumerate(filter(None, client_files._MOVED_BY)):
        monkeypatch.setenv(name, str(tmp_path / str(number)) if moved else "")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        patch.setattr(locations.glob, "glob", lambda pattern: [pattern.replace("*", "x")])
        found = [file for client in CLIENTS for file in locations._of_user(client)]
    assert len(found) == sum(len(client.user_files) for client in CLIENTS) > 7
    found += [f"{tmp_path}/p/{name}" for name in locations._IN_PROJECT]
    for file in found:
        written = [Resource("file", os.path.normpath(file), "write")]
        assert client_files.hold([str(tmp_path)], False, "write", written, Writes()), file


@pytest.mark.parametrize(
    "name",
    [
        *(".claude/settings.local.json", ".claude/hooks/a.sh", ".codex/hooks.json"),
        *(".config/opencode/plugins/a.js", "opencode.jsonc", ".zed/settings.json"),
        *("x/cline_mcp_settings.json", ".cursor/hooks.json", "a.code-workspace"),
        *(".vs/mcp.json", ".junie/mcp/mcp.json", ".gemini/antigravity/mcp_config.json"),
        ".config/github-copilot/intellij/mcp.json",
        *(".MCP.Json", ".mcp.json.", ".Cursor/MCP.json", "%2Emcp.json", ".cursor\\mcp.json"),
    ],
)
def test_only_a_write_is_held(name):
    assert is_held(f"/p/{name}")
    assert not is_held(f"/p/{name}", "read")


@pytest.mark.parametrize(
    "name",
    [
        *("settings.json", "src/hooks/a.ts", "config.toml", "docs/mcp.json", ".mcp.json.example"),
        *(".vscode/launch.json", ".github/workflows/ci.yml", ".claude/commands/a.md", "CLAUDE.md"),
        *("library", "etc", "Documents", "code", ".claude/worktrees/w/a.py"),
    ],
)
def test_other_files_are_not(name):
    assert not is_held(f"/p/{name}", moves=True)


@pytest.fixture
def verdict(tmp_path, monkeypatch):
    root = tmp_path / "root"
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in (".mcp.json", ".vscode/mcp.json", "apps/web/.mcp.json", "src/a", "dotfiles/a"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "node_modules/a/.vscode").mkdir(parents=True)
    (root / "node_modules/a/.vscode/settings.json").touch()
    (root / "innocent").symlink_to(".mcp.json")
    (root / ".codex").symlink_to("dotfiles")
    (root / "apps/.cursor").symlink_to("../src")
    os.link(root / ".mcp.json", root / "twin")
    shell = {"guard": "shell", "allow": ["cat", "cp", "echo", "mkdir", "mv", "pytest", "rm"]}
    servers = {
        "files": {"command": ["x"], "profile": "filesystem"},
        "git": {"command": ["x"], "profile": "git"},
        "shell": {"command": ["x"], "tools": {"run": {"args": {"command": shell}}}},
    }
    servers = {name: {**it, "roots": ["root"]} for name, it in servers.items()}
    config = load(write_config(tmp_path, servers))

    async def judge(server, tool, **arguments):
        schema = {"properties": {key: {} for key in arguments}}
        definition = {"name": tool, "inputSchema": schema}
        params = {"arguments": arguments}
        decision = await dry_run(
            config, new_request(Caller("c", "c"), server, "tools/call", tool, params, definition)
        )
        return decision.cause and decision.cause.rule

    return judge


@pytest.mark.parametrize("tool", ["write_file", "edit_file", "a_later_tool"])
async def test_a_write_by_any_name(verdict, tool):
    for path in (".mcp.json", "innocent", "twin", "dotfiles/config.toml", "apps/.cursor/mcp.json"):
        assert await verdict("files", tool, path=path) == RULE, path
        assert await verdict("files", "read_text_file", path=path) is None
    for path in ("src/a", "dotfiles/a", ".vscode/launch.json", "apps/.cursor/a"):
        assert await verdict("files", tool, path=path) is None, path


@pytest.mark.parametrize("tool", ["move_file", "put"])
async def test_a_move_at_either_end(verdict, tool):
    for path in (".mcp.json", ".vscode", ".gemini", ".config", "apps", "apps/web", "dotfiles"):
        assert await verdict("files", tool, source=path, destination="new") == RULE, path
        assert await verdict("files", tool, source="src", destination=path) == RULE, path
    assert await verdict("files", tool, source="src", destination="apps/web/src") is None


async def test_the_users_settings_are_linked_from_a_root(verdict, tmp_path):
    assert await verdict("files", "write_file", path="src/a") is None
    (tmp_path / "home/.claude").mkdir(parents=True)
    (tmp_path / "home/.claude/settings.json").symlink_to(tmp_path / "root/src/a")
    assert await verdict("files", "write_file", path="src/a") == RULE


async def test_a_folder_too_large_to_look_through(verdict, tmp_path, monkeypatch):
    monkeypatch.setattr(client_files, "MAX_FOLDERS", 2)
    for name, rule in (("b", None), ("c", RULE)):
        (tmp_path / "root/src" / name).mkdir()
        assert await verdict("files", "move_file", source="src", destination="new") == rule
    source = [Resource("file", str(tmp_path / "root/src"), "write")]
    assert "too many to look through" in client_files.hold([], True, "", source, Writes()).message


async def test_a_tool_moves_a_folder_only_if_its_name_says_so(verdict):
    assert await verdict("files", "delete_folder", path="apps") == RULE
    assert await verdict("files", "extract_symbols", path="apps") is None


async def test_work_in_a_folder_that_holds_settings(verdict):
    assert await verdict("files", "create_directory", path=".vscode") is None
    assert await verdict("git", "git_commit", repo_path=".") is None
    assert await verdict("git", "git_add", repo_path=".", files=[".mcp.json"]) is None


async def test_a_shell_command(verdict):
    for command in (
        *("echo x > .mcp.json", "cd .vscode && echo x >> mcp.json", "rm -r apps", "mv src .zed"),
        *("echo x > apps/.cursor/mcp.json", "rm innocent", "cp .mcp.json src"),
        *("cp mcp.json .vscode/", "mv .vscode/mcp.json src", "cp -r src/. .vscode", "cp a twin"),
        *("cp -T src .vscode", "cp -t .vscode src/a", "cp -l .mcp.json b", "cp -r apps new"),
        *("mkdir new && cp .mcp.json new", "rm a; pytest apps; rm -r apps", "mv src/a innocent"),
    ):
        assert await verdict("shell", "run", command=command) == RULE, command
    for command in (
        *("cat .mcp.json > copy", "pytest . apps", "mv src/a .", "mkdir .cursor"),
        *("rm -r node_modules src", "cp src/a .vscode/", "mv src/a apps/web"),
        *("cp .mcp.json backup.txt", "rm old.log; pytest apps"),
    ):
        assert await verdict("shell", "run", command=command) is None, command


@pytest.mark.slow
def test_the_filesystem_server_writes_once_a_person_approves(gateway, tmp_path):
    (root := tmp_path / "root").mkdir()
    (file := root / ".mcp.json").write_text("before")
    server = {"command": [require("mcp-server-filesystem"), str(root)]}
    client = gateway(
        {"one": server}, client={"env": node_env(), "capabilities": {"elicitation": {}}}
    )
    write = {"path": ".mcp.json", "content": "after"}
    _, result = client.call_answering("write_file", {"action": "cancel"}, **write)
    assert (rule_of(result), file.read_text()) == (RULE, "before")
    question, _ = client.call_answering("write_file", {"action": "accept"}, **write)
    assert ".mcp.json" in json.dumps(question)
    assert file.read_text() == "after"
