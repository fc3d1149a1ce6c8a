"""Versions, sandboxes and roots in entries that `init` writes, or wrote before."""

import hashlib
import json
import subprocess
from pathlib import Path

import pytest

from mantlet import config
from mantlet.admin import clients
from mantlet.admin.clients import sandboxing
from mantlet.cli import main
from tests.promises.conftest import release  # noqa: F401
from tests.support.client_configs import SAVED, as_started, save, save_servers
from tests.support.clients import StdioClient, rule_of, text_of
from tests.support.programs import MANTLET, node_env, require

FILES = "@modelcontextprotocol/server-filesystem"


def init(*options):
    assert main(["init", "--yes", "--no-hooks", *options]) == 0


def only(file):
    [entry] = clients.read(file).entries
    return entry


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def in_cache(wanted, name="notes", version="1.2.3"):
    key = hashlib.sha512(wanted.encode()).hexdigest()[:16]
    folder = Path.home() / f".npm/_npx/{key}/node_modules/{name}"
    folder.mkdir(parents=True)
    (folder / "package.json").write_text(json.dumps({"version": version}))


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".mcp.json", '{"mcpServers": {"a": {"command": "npx", "args": ["notes@latest", "-v"]}}}'),
        (".mcp.json", '{"mcpServers": {"a": {"command": "npx  notes@latest -v"}}}'),
        (".codex/config.toml", "[mcp_servers.a]\ncommand = 'npx'\nargs = ['notes@latest', '-v']"),
        ("opencode.json", '{"mcp": {"a": {"command": ["npx", "notes@latest", "-v"]}}}'),
    ],
)
@pytest.mark.parametrize("is_cached", [True, False])
def test_the_version_in_use_is_pinned_once_it_is_known_and_undone(file, text, is_cached, capsys):
    (file := save_servers(file)).write_text(text)
    if not is_cached:
        init()
        assert "lacks sandbox, pinned version" in capsys.readouterr().out
    in_cache("notes@latest")
    init()
    assert only(file).server_command == ("npx", "notes@1.2.3", "-v")
    assert "has pinned version" in capsys.readouterr().out
    init()
    assert "Nothing to change." in capsys.readouterr().out
    init("--undo")
    assert file.read_text() == text


@pytest.mark.parametrize(
    ("old", "new", "args"),
    [('"-v"', '"-q"', ("notes", "-q")), ("1.2.3", "2.0.0", ("notes@2.0.0", "-v"))],
)
def test_undo_takes_out_its_own_version_and_keeps_the_users_edit(old, new, args, state_folder):
    in_cache("notes")
    file = save_servers(".mcp.json", a={"command": "npx", "args": ["notes", "-v"]})
    init()
    edit(file, old, new)
    init("--undo")
    assert only(file).args == args
    assert not list(state_folder.glob("init/*"))


def test_a_sandbox_is_added_once_it_starts_but_not_after_the_user_took_it_away(monkeypatch):
    Path("npx").touch(0o755)
    file = save_servers(".mcp.json", a={"command": str(Path("npx").absolute()), "args": [FILES]})
    monkeypatch.setattr(sandboxing, "_of_command", lambda *_: None)
    monkeypatch.setattr(sandboxing, "_tier", lambda *_: ())
    init()
    assert not only(file).wrapped.sandbox
    monkeypatch.setattr(sandboxing, "_tier", lambda *_: ("--sandbox",))
    init()
    edit(file, '"--sandbox", ', "")
    init()
    assert not only(file).wrapped.sandbox


def test_a_variable_that_was_set_later_and_misses_the_sandbox_is_named(capsys):
    args = ["run", "--name", "a", "--user-config", "--sandbox", "--env", "A", "--", "x"]
    save_servers(".mcp.json", a={"command": MANTLET[0], "args": args, "env": {"A": "", "B": ""}})
    init()
    printed = capsys.readouterr().out
    assert "Add --env B" in printed
    assert "Add --env A" not in printed


def test_an_upgrade_keeps_the_users_options_and_leaves_their_own_entries(capsys):
    options = ["run", "--name", "a", "--profile", "none", "--root", "docs", "--", "x"]
    theirs = {"command": "mantlet", "args": ["run", "--", "y"]}
    file = save_servers(".mcp.json", a={"command": MANTLET[0], "args": options}, b=theirs)
    init()
    a, b = clients.read(file).entries
    assert (list(a.args), b.written) == ([*options[:3], "--user-config", *options[3:]], theirs)
    assert "does not follow your config" in capsys.readouterr().out


@pytest.mark.slow
def test_the_releases_entries_are_upgraded_and_undone_to_the_same_bytes(release, tmp_path):  # noqa: F811
    in_cache(FILES, FILES, "2026.8.31")
    away = str(tmp_path / "unplugged")
    files = [save(tmp_path, client) for client in list(SAVED)[:7]]
    files.append(save_servers(".mcp.json", a={"command": f"npx  -y {FILES} {Path.cwd()} {away}"}))
    originals = [file.read_bytes() for file in files]
    release.run("init --yes")
    assert not only(files[-1]).wrapped.user_config

    assert main(["init", "--yes"]) == 0
    entries = [entry for file in files for entry in clients.read(file).entries]
    assert {(each.wrapped.user_config, each.wrapped.profile) for each in entries} == {
        (True, "auto")
    }
    assert f"{FILES}@2026.8.31" in entries[-1].server_command
    assert set(entries[-1].wrapped.roots) == {str(Path.cwd()), away}
    upgraded = [file.read_bytes() for file in files]
    init()
    assert [file.read_bytes() for file in files] == upgraded
    assert main(["init", "--undo", "--yes"]) == 0
    assert [file.read_bytes() for file in files] == originals


def started(entry):
    args, env = as_started(entry, {})
    return StdioClient(args[1:], env=env)


@pytest.mark.slow
def test_a_root_on_an_unplugged_drive_costs_only_itself_and_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", node_env()["PATH"])
    here, drive = Path.cwd(), tmp_path / "drive"
    server = {"command": require("mcp-server-filesystem"), "args": [str(drive), str(here)]}
    file = save_servers(".mcp.json", files=server)
    init()
    for folder in (here, drive):
        folder.mkdir(exist_ok=True)
        (folder / "note.txt").write_text("inside")
        with started(only(file)) as session:
            session.open()
            assert text_of(session.call("read_text_file", path=f"{folder}/note.txt")) == "inside"


@pytest.mark.slow
@pytest.mark.parametrize("file", [".mcp.json", ".cursor/mcp.json"])
def test_the_git_server_in_a_subfolder_is_held_to_its_repository(file, tmp_path, monkeypatch):
    top, other = Path.cwd(), tmp_path / "other"
    for folder in (top, other):
        subprocess.run([require("git"), "init", "-q", folder], check=True)
    (top / "sub").mkdir()
    monkeypatch.chdir(top / "sub")
    file = save_servers(file, git={"command": require("mcp-server-git", environment="servers")})
    init()
    with started(only(file)) as session:
        session.open()
        assert "No commits yet" in text_of(session.call("git_status", repo_path=str(top)))
        assert rule_of(session.call("git_status", repo_path=str(other))) == "path.outside_root"


@pytest.mark.parametrize(("top", "profile"), [("home", "auto"), ("project", None)])
def test_a_root_grows_neither_to_the_home_folder_nor_without_auto(
    top, profile, tmp_path, monkeypatch
):
    for name in (".git", "sub"):
        (tmp_path / top / name).mkdir()
    monkeypatch.chdir(tmp_path / top / "sub")
    loaded = config.for_command(["mcp-server-git"], name="git", roots=["."], profile=profile)
    assert loaded.settings.servers["git"].roots == (str(Path.cwd()),)


@pytest.mark.parametrize(
    ("top", "options", "has_root"),
    [
        ("project", {"profile": "auto"}, True),
        ("project", {}, False),
        ("project", {"profile": "auto", "sandbox": True}, False),
        ("home", {"profile": "auto"}, False),
    ],
)
def test_with_auto_the_git_server_needs_no_root_in_a_repository(
    top, options, has_root, tmp_path, monkeypatch
):
    for name in (".git", "sub"):
        (tmp_path / top / name).mkdir()
    monkeypatch.chdir(tmp_path / top / "sub")
    loaded = config.for_command(["mcp-server-git"], name="git", **options)
    assert loaded.settings.servers["git"].roots == (str(Path.cwd().parent),) * has_root
