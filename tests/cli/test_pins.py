"""`mantlet pins`, on the state that a real gateway leaves."""

import json
import sys
from decimal import Decimal

import pytest

from mantlet.cli import main
from mantlet.controls.pins import file
from mantlet.model import SetupError
from tests.support.clients import StdioClient, rule_of
from tests.support.configs import scripted, write_config

SCHEMA = {"type": "object", "description": "Reads.\x1b[8m\u202e"}


@pytest.fixture
def run(capsys):
    def run(*words):
        capsys.readouterr()  # a client repeats its gateway's log when it closes
        status = main(["pins", *map(str, words)])
        out, err = capsys.readouterr()
        assert not {"\x1b", "\u202e"} & set(out + err)
        return status, out + err if status else out

    return run


@pytest.fixture
def client(gateway):
    """A client whose server has changed `notes` and added `later` since its first use."""
    notes = json.dumps([{"name": "notes", "inputSchema": {"type": "object"}}])
    client = gateway({"desk": scripted("handshake", "--tools", notes)})
    client.listed()
    client.call("add_tool", name="notes", schema=SCHEMA)
    client.call("add_tool", name="later")
    client.listed()
    return client


def waiting(run, *words):
    entries = json.loads(run("list", "--json", *words)[1])
    return {it["name"]: it["status"] for it in entries if it["status"] != "pinned"}


def at_a_terminal(monkeypatch, answer):
    monkeypatch.setattr(type(sys.stdin), "isatty", lambda _: True)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: answer())


def test_with_no_state_nothing_waits_and_none_is_made(run, state_folder):
    assert run("list", "--json") == run("diff", "--json") == (0, "[]\n")
    assert [run("diff")[0], run("accept", "--yes")[0], run("export")[0]] == [0, 0, 2]
    assert list(state_folder.iterdir()) == []


@pytest.mark.slow
def test_the_diff_is_whole_and_shows_what_is_hidden(run, client):
    status, text = run("diff", "desk/notes")
    assert (status, "later" in text) == (0, False)
    assert '+    "description": "Reads.\\u001b[8m\\u202e",' in text.splitlines()
    assert '   "name": "notes"' in text.splitlines()
    assert "\n! " in text
    (entry,) = json.loads(run("diff", "desk/notes", "--json")[1])
    assert (entry["name"], '   "name": "notes"' in entry["diff"]) == ("notes", True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["later", "desk/later", "desk__later"])
def test_only_what_is_named_is_accepted(run, client, name):
    assert run("accept", name, "--yes")[0] == 0
    assert list(waiting(run)) == ["notes"]
    assert rule_of(client.call("notes")).startswith("pin.")


@pytest.mark.slow
def test_accepting_needs_a_terminal_or_yes_and_a_known_name(run, client, tmp_path):
    for words in ([], ["later", "typo", "--yes"], ["later", "--all", "--yes"]):
        assert run("accept", *words)[0] == 2
    assert waiting(run).keys() == {"notes", "later"}
    assert run("accept", "--all", "--yes", "-c", tmp_path / "mantlet.toml")[0] == 0
    assert waiting(run) == {}
    assert client.call("later", a=1)["structuredContent"] == {"a": 1}


@pytest.mark.slow
def test_each_change_gets_its_own_answer(run, client, monkeypatch):
    at_a_terminal(monkeypatch, iter(["y", ""]).__next__)
    assert run("accept", "later", "notes")[0] == 1
    assert list(waiting(run)) == ["notes"]


@pytest.mark.slow
def test_a_change_made_while_the_person_reads_is_not_accepted(run, client, monkeypatch):
    def answer():
        client.call("add_tool", name="later", schema={"type": "object", "title": "Other"})
        client.listed()
        return "y"

    at_a_terminal(monkeypatch, answer)
    assert run("accept", "later")[0] == 1
    assert "later" in waiting(run)
    assert rule_of(client.call("later")).startswith("pin.")


@pytest.mark.slow
def test_a_config_sees_its_own_pins_and_needs_no_variables(run, client, tmp_path):
    servers = {"desk": scripted("handshake", env={"KEY": "${MANTLET_TEST_UNSET}"})}
    (tmp_path / "other").mkdir()
    assert waiting(run, "-c", write_config(tmp_path / "other", servers)) == {}
    assert waiting(run, "-c", write_config(tmp_path, servers)).keys() == {"notes", "later"}


@pytest.mark.slow
def test_a_wrapped_command_is_reviewed_without_a_config(run):
    with StdioClient(["--", *scripted("handshake")["command"]]) as client:
        client.open()
        client.listed()
        client.call("add_tool", name="later")
        client.listed()
    assert waiting(run) == {"later": "new"}
    assert (run("accept", "--yes")[0], waiting(run)) == (0, {})


@pytest.mark.slow
def test_the_export_holds_what_was_accepted_and_nothing_of_this_machine(run, client, tmp_path):
    status, text = run("export")
    assert (status, str(tmp_path) in text, "scripted.py" in text) == (0, False, False)
    (tmp_path / "pins.json").write_text(text)
    tools = {name: it for _, name, it in file.read(str(tmp_path / "pins.json"))["desk"]}
    assert (tools["notes"]["inputSchema"], "later" in tools) == ({"type": "object"}, False)


def test_a_file_is_stable_and_survives_an_editor(tmp_path):
    pins = [("prompt", "b", {"z": Decimal("1.10"), "a": "\U000e0041\u2028é"}), ("tool", "a", {})]
    data = file.dumps({"desk": [*reversed(pins), ("command", "", {"command": ["server"]})]})
    assert data == file.dumps({"desk": pins})
    assert "\U000e0041" not in data.decode()
    (tmp_path / "pins.json").write_bytes(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))
    assert file.read(str(tmp_path / "pins.json")) == {"desk": pins}


PIN = {"kind": "tool", "name": "a", "definition": {}}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("<<<<<<< HEAD", "not valid JSON"),
        ([], "object"),
        ({"servers": {}}, "version"),
        ({"version": 2, "other": 1}, "Upgrade"),
        ({"version": 1, "servers": {"a": [PIN, PIN]}}, "twice"),
        ({"version": 1, "servers": {"a": [{**PIN, "kind": "command"}]}}, "command"),
    ],
)
def test_a_mistaken_file_is_refused(tmp_path, value, cause):
    (tmp_path / "pins.json").write_text(value if isinstance(value, str) else json.dumps(value))
    with pytest.raises(SetupError, match=cause):
        file.read(str(tmp_path / "pins.json"))


@pytest.mark.slow
def test_an_export_takes_the_place_of_a_teammates_first_use(run, client, tmp_path):
    (folder := tmp_path / "teammate").mkdir()
    (folder / "pins.json").write_text(run("export")[1])
    extra = json.dumps([{"name": "extra", "inputSchema": {"type": "object"}}])
    servers = {"desk": scripted("handshake", "--tools", extra)}
    with StdioClient(["-c", write_config(folder, servers, pins="pins.json")]) as teammate:
        teammate.open()
        assert rule_of(teammate.call("extra")) == "pin.new"
        assert teammate.call("echo", a=1)["structuredContent"] == {"a": 1}
