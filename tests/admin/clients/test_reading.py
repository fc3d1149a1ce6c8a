import json
import os
import sys
from pathlib import Path

import pytest

from mantlet.admin import clients
from mantlet.admin.clients import reading
from mantlet.admin.clients.entries import words_of
from mantlet.admin.clients.locations import project_of
from mantlet.admin.clients.protection import Unprotected, choose
from mantlet.model import SetupError
from tests.support.client_configs import SAVED, save, save_servers


def test_all_seven_clients_are_found(tmp_path):
    saved = {(client, str(save(tmp_path, client))) for client in SAVED}
    assert {(client.name, file) for file, client in clients.find().items()} == saved


@pytest.mark.parametrize(
    ("platform", "variable", "file"),
    [
        ("linux", "CODEX_HOME", "config.toml"),
        ("linux", "CLAUDE_CONFIG_DIR", ".claude.json"),
        ("linux", "XDG_CONFIG_HOME", "Code/User/profiles/1a/mcp.json"),
        ("darwin", "HOME", "Library/Application Support/Claude/claude_desktop_config.json"),
        ("win32", "APPDATA", "Code/User/mcp.json"),
        ("win32", "APPDATA", "devin/mcp_config.json"),
        ("darwin", "HOME", ".config/devin/mcp_config.json"),
        ("darwin", "HOME", ".config/zed/settings.json"),
        ("darwin", "XDG_CONFIG_HOME", "opencode/opencode.json"),
        ("linux", "CLINE_DIR", "data/settings/cline_mcp_settings.json"),
        (
            "win32",
            "LOCALAPPDATA",
            "Packages/Claude_x/LocalCache/Roaming/Claude/claude_desktop_config.json",
        ),
    ],
)
def test_each_platforms_folders_are_searched(platform, variable, file, tmp_path, monkeypatch):
    """Only the platform's name is imitated."""
    saved = save_servers(tmp_path / "moved" / file)
    with monkeypatch.context() as patch:
        patch.setenv(variable, str(tmp_path / "moved"))
        patch.setattr(sys, "platform", platform)
        found = clients.find()
    assert list(found) == [str(saved)]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("any", '{"tool_servers": {"a": {"command": "x"}}}', "layout"),
        ("any", '{"a": {"command": "x"}}', "layout"),
        ("any", '{"mcpServers": [{"command": "x"}]}', "layout"),
        ("any", "[]", "layout"),
        ("any", '"mcpServers": {}', "not valid JSON"),
        ("any", "```json\n{}\n```", "Markdown"),
        ("any", '[servers.a]\ncommand = ["x"]', "layout"),
        (".gemini/settings.json", '{"mcp_servers": {"a": {"command": "x"}}}', "layout"),
        (".codex/config.toml", '[mcpServers.a]\ncommand = "x"', "layout"),
        ("any", '{"mcpServers": {"a": {}, "a": {}}}', '"a" is given twice'),
        ("any", '{"mcpServers": {,}}', "line 1, column 17"),
        ("any", '{"mcpServers": {}} /* open', "not valid JSON"),
        ("any", '{"a":' * 100_000, "nested too deeply"),
        ("any", "a = " + "[" * 100_000, "nested too deeply"),
        ("any", '{"a": ' + "1" * 100_000 + "}", "number that is too long"),
        ("any", "{" + '"\\' * 200_000, "not valid JSON"),
        ("any", "{" + "/*" * 200_000, "not valid JSON"),
        ("any", " " * (1 << 20) + "{}", "is over 1 MB"),
    ],
    ids=lambda it: it[:30],
)
def test_what_cannot_be_understood_is_reported(name, text, cause, monkeypatch):
    monkeypatch.setattr(reading, "MOST_BYTES", 1 << 20)
    save_servers(name).write_text(text)
    with pytest.raises(SetupError, match=cause):
        clients.read(name)


@pytest.mark.parametrize("text", ["", '{"hooks": {"a": {"command": "x"}}, "//": "a", "//": "b"}'])
def test_a_settings_file_may_have_no_servers(text):
    save_servers(".gemini/settings.json").write_text(text)
    assert clients.read(".gemini/settings.json").entries == ()


def test_a_wrapped_entry_says_what_it_wraps():
    args = [
        "mantlet@1",
        "run",
        "--root=/a",
        "--sandbox",
        "--egress",
        "h",
        "--",
        "npx",
        "--root",
        "b",
    ]
    [entry] = clients.read(save_servers("any", a={"command": "uvx", "args": args})).entries
    assert (entry.wrapped.roots, entry.wrapped.egress) == (("/a",), ("h",))
    assert entry.wrapped.sandbox
    assert entry.server_command == ("npx", "--root", "b")


def test_a_command_line_is_split_and_a_path_with_spaces_is_not():
    Path("my server").touch()
    for path in (r"C:\Program Files\nodejs\npx.cmd", "./my server", "/Apps/My App/bin/x"):
        assert words_of(path) == (path,)
    assert words_of('docker run -i "my img"') == ("docker", "run", "-i", "my img")
    assert words_of(r'"C:\My Tools\x.exe" -v') == (r"C:\My Tools\x.exe", "-v")
    assert words_of("${workspaceFolder}/bin/python x.py") == (
        "${workspaceFolder}/bin/python",
        "x.py",
    )


def entries_in(file, document):
    save_servers(file).write_text(json.dumps(document))
    return clients.read(file).entries


@pytest.mark.parametrize(
    "file",
    ["opencode.json", ".opencode/opencode.jsonc", ".zed/settings.json", ".devin/config.json"],
)
def test_a_projects_general_settings_are_found_and_need_no_servers(file):
    assert entries_in(file, {"theme": "dark"}) == ()
    assert list(clients.find()) == [os.path.abspath(file)]
    assert project_of(os.path.abspath(file)) == os.getcwd()


def test_both_layouts_of_opencode_are_read(tmp_path):
    local = {"type": "local", "command": ["my notes", "-v"], "environment": {"A": "b"}}
    file = tmp_path / "home/.config/opencode/opencode.json"
    for servers in ({"servers": local}, {"servers": {"a": local}, "timeout": {"startup": 9}}):
        [entry] = entries_in(file, {"mcp": servers})
        assert (entry.server_command, entry.env) == (("my notes", "-v"), {"A": "b"})
        assert entry.project is None


def test_keys_that_opencode_shares_do_not_make_a_file_its_own():
    [entry] = entries_in("any", {"mcp": {"servers": {"a": {"url": "http://localhost"}}}})
    assert entry.client.name == "VS Code"


@pytest.mark.parametrize(
    ("file", "document", "reason"),
    [
        (".zed/settings.json", {"context_servers": {"a": {"settings": {}}}}, "an extension"),
        ("opencode.json", {"mcp": {"a": {"enabled": True}}}, "another config"),
        ("opencode.json", {"mcp": {"a": {"type": "local", "command": []}}}, "no command"),
    ],
)
def test_an_entry_that_mantlet_cannot_start_is_named_with_the_reason(file, document, reason):
    [entry] = entries_in(file, document)
    with pytest.raises(Unprotected, match=reason):
        choose(entry)
