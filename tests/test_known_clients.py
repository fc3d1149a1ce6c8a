"""A client is one row: a made-up one works everywhere, with no other change."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from mantlet.admin import clients
from mantlet.known_clients import CLIENTS
from tests.support.client_configs import SAVED, TOKEN, own_home, save  # noqa: F401
from tests.support.programs import ROOT

# In a process of its own, so that the row is there before any module reads the table.
WITH_ROW = """
import sys
from mantlet import known_clients

known_clients.CLIENTS += (
    known_clients.KnownClient(
        name="Quill",
        user_files=(".quill/agent.json",),
        moved_by=("QUILL_HOME", ".quill"),
        project_file=".quill/project.json",
        keys=(("agent", "toolboxes"),),
        url_keys={"remoteAddress": "/events$"},
        headers_key="sends",
        disabled_by=("active", False),
        variable="${quill:NAME}",
    ),
)
"""
COMMAND = "from mantlet.cli import main; sys.exit(main(sys.argv[1:]))"
HELD = """
from mantlet.guards.path.client_files import hold
from mantlet.guards.totals import Writes
from mantlet.model import Resource
for file in sys.argv[1:]:
    print(bool(hold(["."], False, "write", [Resource("file", file, "write")], Writes())))
"""
SERVERS = {
    "local": {"command": "notes", "args": ["--all"], "active": False},
    "remote": {"remoteAddress": "http://localhost/mcp", "sends": {"Authorization": TOKEN * 2}},
    "old": {"remoteAddress": "http://localhost/events"},
}


def with_row(code, *words):
    done = subprocess.run(
        [sys.executable, "-c", WITH_ROW + code, *map(str, words)], capture_output=True, text=True
    )
    assert not done.stderr
    return done.stdout


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("QUILL_HOME", str(tmp_path / "moved"))
    file = tmp_path / "moved/agent.json"
    file.parent.mkdir()
    file.write_text(json.dumps({"agent": {"toolboxes": SERVERS}}, indent=3))
    return file


@pytest.mark.slow
def test_a_new_row_goes_through_init_and_undo(config):
    original = config.read_bytes()
    assert clients.find() == {}
    [listed] = json.loads(with_row(COMMAND, "init", "--yes", "--json"))["files"]
    assert (listed["client"], listed["file"]) == ("Quill", str(config))
    assert [(server["status"], server["disabled"]) for server in listed["servers"]] == [
        ("protected", True),
        ("protected", False),
        ("protected", False),
    ]
    wrapped = json.loads(config.read_text())["agent"]["toolboxes"]
    options = ["--name", "local", "--user-config", "--profile", "auto"]
    assert wrapped["local"]["args"] == ["run", *options, "--", "notes", "--all"]
    assert wrapped["remote"]["env"] == {
        "MANTLET_REMOTE_ADDRESS": "http://localhost/mcp",
        "MANTLET_HEADER_AUTHORIZATION": TOKEN * 2,
    }
    with_row(COMMAND, "init", "--undo", "--yes")
    assert config.read_bytes() == original


@pytest.mark.slow
def test_a_new_row_is_in_the_help_and_in_the_doctors_advice(config):
    assert "Quill" in with_row(COMMAND, "init", "--help")
    copy = config.rename("any-name")
    examine = """
from mantlet.admin import clients
from mantlet.admin.doctor.entries import check_entry
print([list(check_entry(entry, True)) for entry in clients.read(sys.argv[1]).entries])
"""
    assert "write ${quill:NAME} in its place" in with_row(examine, copy)


@pytest.mark.slow
def test_writes_to_a_new_rows_files_are_held(config):
    files = [config, "/p/.quill/project.json", "/p/.quill/agent.json", "/p/.quill/notes.txt"]
    assert with_row(HELD, *files).split() == ["True", "True", "True", "False"]


@pytest.mark.parametrize("name", ["Claude Code", "VS Code", "Windsurf", "Codex CLI", "Gemini CLI"])
def test_a_config_of_any_name_is_told_by_its_content(name, tmp_path):
    assert clients.read(save(tmp_path, name).rename("any-name")).client.name == name


def test_no_other_code_names_a_client():
    assert {client.name for client in CLIENTS if client.user_files} == SAVED.keys()
    named = re.compile("|".join(f'"{name}"' for name in SAVED) + r"|client\.name (?:[=!]=|in) ")
    sources = Path(ROOT, "src").rglob("*.py")
    assert [file.name for file in sources if named.search(file.read_text())] == ["known_clients.py"]
