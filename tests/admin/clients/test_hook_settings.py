"""`init` puts hooks into the clients' settings and takes them out, and `doctor` examines them."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from mantlet.admin.clients.reading import decode
from mantlet.cli import main
from mantlet.config.hooks import user_config
from mantlet.known_clients import CLIENTS
from tests.support.client_configs import TOKEN, own_home  # noqa: F401
from tests.support.programs import MANTLET

HOOKS = {row.hooks.word: row.hooks for row in CLIENTS if row.hooks}
MINE = '{"matcher": "Bash", "hooks": [{"type": "command", "command": "lint TOKEN"}]}'
SAVED = [
    "",
    "{}",
    "{\n}\n",
    "// nothing yet",
    '{"hooks":{}}',
    '{ "hooks": { "EVENT": [ ] } }',
    '{"theme":"dark","env":{"KEY":"TOKEN"}}',
    '\ufeff{\r\n\t"theme": "dark"\r\n}',
    '{\n  // mine\n  "theme": "dark", // as ever\n}\n',
    '{\n  "theme": "dark" // as ever\n}\n',
    f'{{\n    "hooks": {{\n        "EVENT": [\n            {MINE}\n        ]\n    }}\n}}\n',
    f'{{"version": 1, "hooks": {{"Stop": [{MINE}], "EVENT": [{MINE}, 7,]}}}}',
]


def file_of(word, text=None):
    file = Path.home() / HOOKS[word].file
    file.parent.mkdir(exist_ok=True)
    if text is not None:
        text = text.replace("EVENT", HOOKS[word].events[0]).replace("TOKEN", TOKEN)
        file.write_bytes(text.encode())
    return file


def read(file):
    return decode(file.read_text("utf-8-sig"), "json")


def init(*options):
    return main(["init", "--yes", *map(str, options)])


def handler(word, event=0):
    last = read(file_of(word))["hooks"][HOOKS[word].events[event]][-1]
    return last["hooks"][0] if HOOKS[word].is_grouped else last


@pytest.fixture
def doctor(capsys, monkeypatch):
    monkeypatch.setattr("mantlet.admin.doctor.examination.TIERS", ())

    def findings():
        capsys.readouterr()
        status = main(["doctor", "--json"])
        rows = json.loads(capsys.readouterr().out)
        assert status == any(row["level"] == "fix" for row in rows)
        return {row["check"]: row for row in rows if row["check"] != "config.empty"}

    return findings


@pytest.mark.parametrize("word", ["claude-code", "gemini", "cursor"])
@pytest.mark.parametrize("text", SAVED)
def test_hooks_go_in_once_and_come_out_to_the_same_bytes(word, text, capsys, state_folder):
    file = file_of(word, text)
    original, before = file.read_bytes(), read(file)
    assert init() == 0
    shown, installed = capsys.readouterr().out, file.read_bytes()
    for index, event in enumerate(HOOKS[word].events):
        assert f"{MANTLET[0]} hook {word}" in handler(word, index)["command"]
        assert read(file)["hooks"][event][:-1] == before.get("hooks", {}).get(event, [])
        assert f"+{event}: " in shown
    assert TOKEN not in shown + "".join(map(Path.read_text, state_folder.glob("init/*")))
    assert b"\r" not in original or b"\n" not in installed.replace(b"\r\n", b"")
    assert init() == 0
    assert "Nothing to change." in capsys.readouterr().out
    assert file.read_bytes() == installed
    assert init("--undo") == 0
    assert file.read_bytes() == original
    assert not list(state_folder.glob("init/*"))


def test_each_clients_file_is_made_if_its_folder_is_there_and_removed_again(capsys):
    assert init() == 0
    assert not list(Path.home().iterdir())
    files = [file_of(word) for word in HOOKS]
    for options in (["--no-hooks"], ["--dry-run"], ["--undo"]):
        assert init(*options) == 0
        assert not any(map(Path.exists, files))
    capsys.readouterr()
    assert init() == 0
    assert capsys.readouterr().out.count("Codex skips a hook until you trust it") == 1
    assert all(file.read_text() == json.dumps(read(file), indent=2) + "\n" for file in files)
    assert (handler("claude-code")["onFailure"], handler("cursor")["failClosed"]) == ("block", True)
    assert (handler("codex")["timeout"], handler("gemini")["timeout"]) == (30, 30_000)
    assert read(file_of("cursor"))["version"] == 1
    assert init("--undo", "--no-hooks") == 0
    assert all(map(Path.exists, files))
    assert init("--undo") == 0
    assert not any(map(Path.exists, files))


@pytest.mark.parametrize("first", [[], ["--no-hooks"]])
def test_servers_and_hooks_in_one_file_are_one_change(first, capsys):
    """With --no-hooks, the first run writes what the release wrote."""
    file = file_of("gemini", '{\n "mcpServers": {"notes": {"command": "notes", "args": []}}\n}')
    original, codex = file.read_bytes(), file_of("codex")
    assert init(*first) == 0
    capsys.readouterr()
    assert init("--json") == 0
    listing = json.loads(capsys.readouterr().out)
    [listed] = listing["files"]
    assert listed.keys() == {"client", "file", "written", "servers"}
    assert [server["status"] for server in listed["servers"]] == ["already protected"]
    assert {row["file"]: row["written"] for row in listing["hooks"]} == {
        str(file): bool(first),
        str(codex): bool(first),
    }
    assert read(file).keys() == {"mcpServers", "hooks"}
    assert init("--undo") == 0
    assert file.read_bytes() == original


@pytest.mark.parametrize("word", ["codex", "cursor"])
def test_what_the_user_adds_later_stays(word):
    file, event = file_of(word), HOOKS[word].events[0]
    init()
    settings, mine = read(file), {"command": "lint"}
    listed = settings["hooks"][event]
    (listed[0]["hooks"] if HOOKS[word].is_grouped else listed).append(mine)
    file.write_text(edited := json.dumps(settings, indent=3))
    init()
    assert file.read_text() == edited
    init("--undo")
    left = {"matcher": ".*", "hooks": [mine]} if HOOKS[word].is_grouped else mine
    assert read(file) == {**HOOKS[word].required, "hooks": {event: [left]}}


def test_a_hook_that_the_user_wrote_is_neither_repeated_nor_removed():
    mine = [{"hooks": [{"type": "command", "command": "mantlet hook codex -c '/my own.toml'"}]}]
    file = file_of("codex", json.dumps({"hooks": {"EVENT": mine}}))
    init()
    assert read(file)["hooks"]["PreToolUse"] == mine
    assert "hook codex -c '/my own.toml'" in handler("codex", 1)["command"]
    init("--undo")
    assert read(file) == {"hooks": {"PreToolUse": mine}}


def test_a_named_file_is_changed_alone_and_a_moved_folder_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    others = [file_of("claude-code"), file_of("codex")]
    assert init("--client-config", tmp_path / "settings.json") == 0
    assert "hooks" in read(tmp_path / "settings.json")
    assert not any(map(Path.exists, others))


@pytest.mark.parametrize("text", ["{", "[]", "a = 1", '{"hooks": []}', '{"hooks": {"EVENT": {}}}'])
def test_a_file_that_cannot_be_understood_costs_only_itself(text, capsys, doctor):
    file, other = file_of("claude-code", text), file_of("codex")
    original = file.read_bytes()
    assert init() == 2
    assert str(file) in capsys.readouterr().err
    assert (file.read_bytes(), other.exists()) == (original, True)
    assert doctor()["config.invalid"]["file"] == str(file)


def test_a_mantlet_that_has_gone_blocks_and_is_reported_and_repaired(doctor):
    file = file_of("gemini")
    init()
    installed = file.read_text()
    file.write_text(installed.replace(MANTLET[0], "/gone/mantlet"))
    assert subprocess.run(handler("gemini")["command"], shell=True).returncode == 2
    assert "/gone/mantlet" in doctor()["hook.no_mantlet"]["message"]
    init()
    assert file.read_text() == installed


@pytest.mark.slow
def test_doctor_follows_a_hook_from_missing_to_firing(doctor):
    file = file_of("claude-code")
    assert doctor().keys() == {"hook.missing"}
    init()
    assert doctor().keys() == {"hook.silent", "hook.filter"}
    assert "hooks are a filter" in doctor()["hook.filter"]["message"]
    event = {"session_id": "s", "cwd": "/", "hook_event_name": "UserPromptSubmit", "prompt": "Hi"}
    command = handler("claude-code")["command"]
    subprocess.run(command, shell=True, input=json.dumps(event).encode(), check=True)
    assert doctor().keys() == {"hook.firing", "hook.filter"}
    os.utime(file, (0, file.stat().st_mtime + 3600))
    assert "not since" in doctor()["hook.silent"]["message"]
    config = Path(user_config())
    config.write_text("hooks.exec = true")
    assert doctor().keys() == {"hook.silent", "hook.exec"}
    config.write_text("hooks.exec = 1")
    assert doctor().keys() == {"hook.config"}


@pytest.mark.parametrize(
    ("old", "new", "check"),
    [('".*"', '"Bash"', "hook.partial"), ('"timeout": 30', '"timeout": 4', "hook.timeout")],
)
def test_a_weakened_hook_is_reported_and_repaired(old, new, check, doctor):
    file = file_of("claude-code")
    init()
    file.write_text(file.read_text().replace(old, new, 1))
    assert doctor().keys() == {check, "hook.filter"}
    init()
    assert check not in doctor()
    assert len(read(file)["hooks"]["PreToolUse"]) == 1


@pytest.mark.parametrize(
    ("word", "name", "text"),
    [
        ("claude-code", ".claude/settings.local.json", '{"disableAllHooks": true}'),
        ("gemini", ".gemini/settings.json", '{"hooksConfig": {"enabled": false}}'),
        ("gemini", ".gemini/settings.json", '{"hooksConfig": {"disabled": ["COMMAND"]}}'),
        ("codex", "~/.codex/config.toml", "features.hooks = false"),
    ],
)
def test_doctor_finds_the_switch_that_turns_hooks_off(word, name, text, doctor):
    file_of(word)
    init()
    assert "hook.disabled" not in doctor()
    switch = Path(name).expanduser().absolute()
    switch.parent.mkdir(exist_ok=True)
    switch.write_text(text.replace("COMMAND", handler(word)["command"]))
    assert str(switch) in doctor()["hook.disabled"]["fix"]


def test_doctor_says_when_the_hooks_policy_does_not_load(doctor):
    file_of("claude-code")
    init()
    config = Path(user_config())
    config.write_text('policy = "own.cedar"')
    config.with_name("own.cedar").write_text("permit (principal, action")
    assert "own.cedar" in doctor()["hook.config"]["fix"]
    config.with_name("own.cedar").write_text("permit (principal, action, resource);")
    assert "hook.config" not in doctor()


def test_doctor_says_when_exec_is_on_and_has_no_sandbox(doctor, monkeypatch):
    file_of("claude-code")
    init()
    Path(user_config()).write_text("hooks.exec = true")
    monkeypatch.setattr("mantlet.admin.doctor.examination.TIERS", ("namespace",))
    monkeypatch.setenv("PATH", os.devnull)
    assert doctor()["hook.exec"]["level"] == "fix"


def test_doctor_says_which_hooks_codex_does_not_trust(doctor):
    file = file_of("codex", f'{{"hooks": {{"EVENT": [{MINE}]}}}}')
    init()

    def trust(place):
        places = (place, "post_tool_use:0:0", "user_prompt_submit:0:0", "session_start:0:0")
        tables = (f'[hooks.state."{file}:{place}"]\ntrusted_hash = "x"\n' for place in places)
        file.with_name("config.toml").write_text("".join(tables))

    trust("pre_tool_use:0:0")
    assert doctor()["hook.untrusted"]["message"].endswith(" for PreToolUse.")
    trust("pre_tool_use:1:0")
    assert doctor().keys() == {"hook.silent", "hook.filter"}
