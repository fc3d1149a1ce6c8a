"""The user's own config, laid over a client's entry."""

import os
from pathlib import Path

import pytest

from mantlet import config
from mantlet.config.hooks import load_for_hooks, user_config
from mantlet.model import SetupError


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    file = Path(user_config())
    file.parent.mkdir(parents=True)

    def write(text):
        file.write_text(text)
        return str(file)

    return write


def entry(**options):
    return config.for_command(["server", "${AS_IT_IS}"], name="notes", user_config=True, **options)


def test_a_missing_file_means_the_defaults(write, tmp_path):
    plain = config.for_command(["server", "${AS_IT_IS}"], name="notes", roots=[str(tmp_path)])
    loaded = entry(roots=[str(tmp_path)])
    assert loaded.settings == plain.settings
    assert (loaded.file, loaded.source) == (None, user_config())


def test_the_named_table_wins_over_the_general_one_and_that_over_the_entry(write, tmp_path):
    write(f"""
        mode = "report"
        [servers."*"]
        egress = ["general.example"]
        timeout_seconds = 5
        dlp = {{ email = "allow", phone = "allow" }}
        tools.send.labels = ["outward"]
        tools.send.args.to = {{ guard = "url", allow_hosts = ["a.example"] }}
        [servers.notes]
        timeout_seconds = 7
        roots = ['{tmp_path}']
        dlp = {{ phone = "mask" }}
        tools.send.args.to = {{ guard = "url" }}
        [servers.other]
        env = {{ KEY = "${{NOT_SET_ANYWHERE}}" }}
    """)
    settings = entry(egress=["entry.example"], sandbox=True, roots=["."]).settings
    (server,) = settings.servers.values()
    assert settings.mode == "report"
    assert server.command == ("server", "${AS_IT_IS}")
    assert (server.cwd, server.sandbox) == (os.getcwd(), "namespace")
    assert (server.egress, server.timeout_seconds) == (("general.example",), 7)
    assert server.roots == (str(tmp_path),)
    assert server.dlp == {"email": "allow", "phone": "mask"}
    assert server.tools["send"].labels == ("outward",)
    assert server.tools["send"].args["to"].allow_hosts is None


def test_an_entry_without_the_option_ignores_the_file(write):
    write('mode = "report"')
    assert config.for_command(["server"]).settings.mode == "enforce"


def test_a_remote_entry_takes_what_applies_to_it(write, monkeypatch):
    monkeypatch.setenv("TOKEN", "${kept}")
    write('[servers."*"]\nsandbox = "namespace"\ntrusted = true\n[servers.r]\nheaders.X-A = "b"')
    loaded = config.for_url(
        "https://example.com/mcp", name="r", headers=["X-Key: env:TOKEN"], user_config=True
    )
    server = loaded.settings.servers["r"]
    assert (server.url, server.sandbox, server.trusted) == ("https://example.com/mcp", None, True)
    assert server.headers == {"X-A": "b", "X-Key": "${kept}"}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('[servers.notes]\nrots = ["."]', "2: servers.notes.rots: unknown key"),
        ('[servers.notes]\ncommand = ["x"]', "2: servers.notes.command: a client's entry"),
        ('[servers.notes]\nheaders.A = "b"', "2: servers.notes.headers: does not apply"),
        ('[servers."*"]\nurl = "http://a"', '2: servers."*".url: cannot hold for every'),
        ('[servers.notes]\n[servers."*"]\nprofile = "nope"', '3: servers."*".profile: unknown'),
        ("\nmode = report", "2: not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(write, text, problem):
    file = write(text)
    with pytest.raises(SetupError) as raised:
        entry()
    assert str(raised.value).startswith(f"{file}:{problem}")


def test_only_the_users_config_may_leave_the_command_out(write, tmp_path):
    text = '[servers.notes]\ntools.read.args.path = { guard = "path" }\nmemory_mb = 64\n'
    file = write(text)
    assert load_for_hooks(None).settings.servers == {}
    assert config.load(file, with_entries=True).settings.servers["notes"].is_for_entry
    with pytest.raises(SetupError, match="only tunes a client's entry"):
        config.load(file)
    (tmp_path / "other.toml").write_text(text)
    with pytest.raises(SetupError, match="does not say what the server is"):
        config.load(tmp_path / "other.toml")


def test_commands_use_the_state_that_it_names(write, tmp_path, state_folder):
    assert config.state_location(None) == str(state_folder)
    file = write(f"state = '{tmp_path / 'kept'}'\n[servers.notes]\nmisspelt = 1")
    assert config.state_location(None) == config.state_location(file) == str(tmp_path / "kept")


def test_the_file_is_protected_even_where_a_link_leads(write, tmp_path):
    (tmp_path / "dotfile.toml").touch()
    os.symlink(tmp_path / "dotfile.toml", user_config())
    assert {os.path.dirname(user_config()), str(tmp_path / "dotfile.toml")} <= {*entry().protected}


def test_the_options_of_an_entry(monkeypatch):
    monkeypatch.setenv("WANTED", "1")
    loaded = config.for_command(["x"], env=["WANTED", "NOT_SET_ANYWHERE"], profile="paths")
    server = loaded.settings.servers["x"]
    assert (server.env, server.profile) == ({"WANTED": "1"}, "paths")
    with pytest.raises(SetupError, match=r"^--env takes only a variable's name[^=]*$"):
        config.for_command(["x"], env=["KEY=value"])
    with pytest.raises(SetupError, match='--profile: unknown profile "pahts"'):
        config.for_command(["x"], profile="pahts")


@pytest.mark.parametrize(
    ("command", "options", "text", "seconds"),
    [
        ("npx -y notes@1.0.0", {}, "", 600),
        ("uvx notes", {}, "", 600),
        ("npx notes", {}, "[servers.notes]\nstart_seconds = 60", 60),
        ("npx notes", {}, '[servers."*"]\nstart_seconds = 5', 5),
        ("npx notes", {"sandbox": True}, "", 60),
        ("npx notes", {"user_config": False}, "", 60),
        ("node notes.js", {}, "", 60),
    ],
)
def test_a_launcher_is_given_time_to_install(write, command, options, text, seconds):
    write(text)
    loaded = config.for_command(command.split(), name="notes", **{"user_config": True, **options})
    assert loaded.settings.servers["notes"].start_seconds == seconds
