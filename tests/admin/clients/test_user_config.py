import re
from pathlib import Path

import pytest

from mantlet import config
from mantlet.admin.clients import user_config
from mantlet.cli import main
from mantlet.config.hooks import load_for_hooks
from mantlet.config.hooks import user_config as place
from tests.support.client_configs import save, save_servers


def init(*options):
    return main(["init", "--yes", *map(str, options)])


def write(text):
    Path(place()).parent.mkdir(parents=True, exist_ok=True)
    Path(place()).write_text(text)


def test_as_written_it_enforces_and_notifies_and_each_example_works():
    user_config.create()
    assert load_for_hooks(None).settings.mode == "enforce"
    assert load_for_hooks(None).settings.desktop_notifications
    write(re.sub(r"(?m)^# (?=\[|\S+ = )", "", user_config.TEMPLATE))
    settings = config.for_command(["notes"], profile="auto", user_config=True).settings
    assert (settings.mode, settings.hooks.readable) == ("report", ("*/tests/certs/*",))
    notes = settings.servers["notes"]
    assert (notes.dlp, notes.tools["delete_note"].destructive) == ({"email": "allow"}, True)


def test_it_comes_with_the_first_entry_and_goes_with_the_last(tmp_path):
    first, second = save(tmp_path, "Cursor"), save(tmp_path, "Zed")
    assert init("--dry-run") == 0
    assert user_config.is_missing()
    assert init() == init("--undo", "--client-config", first) == 0
    assert Path(place()).read_text() == user_config.TEMPLATE
    assert init("--undo", "--client-config", second) == 0
    assert not Path(place()).parent.exists()


@pytest.mark.parametrize("text", ["", user_config.TEMPLATE + "# mine\n"])
def test_what_the_user_wrote_outlives_init_and_undo(text, tmp_path):
    save(tmp_path, "Cursor")
    write(text)
    assert init() == init("--undo") == 0
    assert Path(place()).read_text() == text


@pytest.mark.parametrize("text", ["mode = 3", '[servers.notes]\ncommand = ["other"]'])
def test_no_entry_is_written_that_the_config_would_keep_from_starting(text, capsys):
    file = save_servers(".mcp.json", notes={"command": "notes"})
    original = file.read_bytes()
    write(text)
    assert init() == 2
    assert place() in capsys.readouterr().err
    assert file.read_bytes() == original


@pytest.mark.parametrize("folder", ["home/.config", "moved"])
def test_it_warns_of_a_config_that_a_client_may_not_find(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / folder))
    save(tmp_path, "Cursor")
    assert init() == 0
    assert ("XDG_CONFIG_HOME" in capsys.readouterr().out) == (folder == "moved")


def test_what_a_server_is_said_to_have_follows_the_config(capsys):
    github = {"url": "https://git.example.com/mcp", "headers": {"Authorization": "a"}}
    save_servers(".mcp.json", notes={"command": "notes"}, github=github)
    write('servers.github.profile = "github"')
    assert init() == 0
    printed = capsys.readouterr().out
    assert "notes: behind Mantlet; guesses guards, labels, held tools; lacks sandbox\n" in printed
    assert "github: protected; has guards, labels" in printed
    write('mode = "report"')
    assert init() == 0
    printed = capsys.readouterr().out
    assert printed.count("lacks enforcement") == 2
    assert "protected" not in printed
