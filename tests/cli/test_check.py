import io
import json
import os

import pytest

from mantlet.cli import main


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def check(config, policy=None):
        if policy is not None:
            (tmp_path / "p.cedar").write_text(policy)
            config = 'policy = "p.cedar"\n' + config
        (tmp_path / "m.toml").write_text(config)
        return main(["check", "-c", "m.toml"]), *capsys.readouterr()

    return check


def test_a_valid_config_is_summarised(check):
    rule = 'permit (principal, action, resource == Tool::"fs/read_file");'
    status, out, err = check('servers.fs.command = ["mcp-server-filesystem", "."]', rule)
    assert (status, err) == (0, "")
    assert "profile: filesystem" in out
    assert f"roots: {os.getcwd()}" in out
    assert "write_file(path): path guard, access=write" in out
    assert "warning" not in out


def test_nothing_is_started_and_no_secret_is_shown(check, tmp_path, monkeypatch):
    secret = os.urandom(8).hex()
    monkeypatch.setenv("S", secret)
    status, out, _ = check("""
        state = "state"
        servers.a = { command = ["touch", "${S}"], env.K = "${S}" }
        servers.b = { url = "http://127.0.0.1/${S}", headers.K = "${S}" }
    """)
    assert status == 0
    assert secret not in out
    assert os.listdir(tmp_path) == ["m.toml"]


def test_a_name_that_the_terminal_cannot_show_is_escaped(check, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", terminal)
        check('[servers.a]\ncommand = ["x"]\ntools."\\u00e9\\u001b".args.p.guard = "name"')
    assert rb"\xe9\u001b(p)" in terminal.buffer.getvalue()


def test_a_server_that_nothing_starts_is_warned_of_outside_the_users_config(
    check, tmp_path, monkeypatch, capsys
):
    table = 'servers.fs.profile = "none"'
    assert "warning: servers.fs has no command, url or builtin" in check(table)[1]
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (own := tmp_path / "mantlet" / "mantlet.toml").parent.mkdir()
    own.write_text(table)
    assert main(["check", "-c", str(own)]) == 0
    assert "has no command" not in capsys.readouterr().out


def test_a_config_mistake(check):
    message = 'mantlet: m.toml:2: servers.a.comand: unknown key. Did you mean "command"?\n'
    assert check('[servers.a]\ncomand = ["x"]') == (2, "", message)


def test_a_policy_mistake(check):
    rule = "\npermit (principal, action, resource) when { principal.age > 1 };"
    status, out, err = check('servers.a.builtin = "files"', rule)
    assert (status, out) == (2, "")
    assert "p.cedar:2: attribute `age`" in err


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (None, "with no roots"),
        ("", "denies every tool call"),
        ('forbid (principal, action, resource == Tool::"fs__write");', 'Tool::"fs__write" matches'),
        ('forbid (principal, action, resource in Server::"sf");', 'Server::"sf" matches'),
    ],
)
def test_what_is_valid_but_surely_unmeant_gets_a_warning(check, policy, words):
    status, out, _ = check('servers.fs.command = ["mcp-server-filesystem"]', policy)
    assert status == 0
    assert words in out


def test_json_lists_guards_and_warnings_and_no_secret(tmp_path, monkeypatch, capsys):
    secret = os.urandom(8).hex()
    monkeypatch.setenv("S", secret)
    (tmp_path / "m.toml").write_text("""
        servers.a = { command = ["x", "${S}"], roots = ["."], tools.t.args.p.guard = "name" }
        servers.b = { url = "http://127.0.0.1/${S}", headers.K = "${S}" }
    """)
    assert main(["check", "-c", str(tmp_path / "m.toml"), "--json"]) == 0
    out = capsys.readouterr().out
    a, b = json.loads(out)["servers"]
    assert (a["guards"]["t"]["p"]["guard"], b["kind"], b["warnings"]) == ("name", "url", [])
    assert a["warnings"][0].startswith("no argument is held to the roots")
    assert secret not in out


@pytest.mark.parametrize(
    ("name", "text", "status"),
    [
        ("own.toml", "[hooks]\nexec = true", 0),
        ("mantlet/mantlet.toml", '[flow]\ntrusted_destinations = ["localhost"]', 0),
        ("own.toml", '[flow]\ntrusted_destinations = ["localhost"]', 2),
        ("own.toml", "[hooks]\nexecute = true", 2),
    ],
)
def test_a_config_for_hooks_needs_no_server(tmp_path, monkeypatch, name, text, status):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "mantlet").mkdir()
    (tmp_path / name).write_text(text)
    assert main(["check", "-c", str(tmp_path / name)]) == status
    assert main(["run", "-c", str(tmp_path / name)]) == 2
