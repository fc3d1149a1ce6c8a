"""A root that is away, as on an unplugged drive, costs that folder alone."""

import subprocess

import pytest

from mantlet import config
from mantlet.guards import PathJail
from mantlet.model import SetupError
from tests.support.clients import StdioClient, eventually, rule_of, text_of
from tests.support.configs import scripted, write_config
from tests.support.programs import MANTLET, node_env, require

slow = pytest.mark.slow


@pytest.fixture
def here(tmp_path):
    (tmp_path / "here").mkdir()
    (tmp_path / "here/a.txt").write_text("here")
    (tmp_path / "outside.txt").write_text("outside")
    return tmp_path / "here"


@pytest.fixture
def away(tmp_path):
    (tmp_path / "unplugged/work").mkdir(parents=True)
    (tmp_path / "unplugged/work/b.txt").write_text("back")
    return tmp_path / "drive/work"


def plug_in(away):
    (away.parent.parent / "unplugged").rename(away.parent)


@slow
def test_the_other_root_works_and_the_missing_one_comes_back(gateway, tmp_path, here, away):
    client = gateway({"files": {"builtin": "files", "roots": [away, here]}})

    def read(path):
        return client.call("read_project_file", path=str(path))

    assert text_of(read(here / "a.txt")) == "here"
    assert rule_of(read(away / "b.txt")) == "path.root_missing"
    assert rule_of(read("a.txt")) == "path.root_missing"  # it still starts at the first root
    assert rule_of(read(tmp_path / "outside.txt")) == "path.outside_root"
    plug_in(away)
    assert text_of(read(away / "b.txt")) == "back"
    eventually(lambda: f"the root {away} is back" in client.stderr)
    assert client.stderr.count(f"the root {away} is missing") == 1


@slow
def test_with_every_root_missing_no_guard_lets_more_through(gateway, here, away):
    guards = {
        "strict": {"guard": "path", "optional": True},
        "loose": {"guard": "path", "optional": True, "anywhere": True},
    }
    client = gateway({"a": scripted("handshake", roots=[away], tools={"echo": {"args": guards}})})
    for argument in guards:
        assert rule_of(client.call("echo", **{argument: f"{here}/a.txt"})) == "path.outside_root"
        assert rule_of(client.call("echo", **{argument: f"{away}/new"})) == "path.root_missing"
    plug_in(away)
    for argument in guards:
        assert not client.call("echo", **{argument: f"{away}/new"}).get("isError")


@slow
def test_a_shell_guard_keeps_its_other_root(gateway, here, away):
    tools = {"echo": {"args": {"command": {"guard": "shell", "allow": ["cat"]}}}}
    client = gateway({"a": scripted("handshake", roots=[here, away], tools=tools)})
    assert not client.call("echo", command="cat a.txt").get("isError")
    assert rule_of(client.call("echo", command=f"cat {away}/b.txt")) == "path.root_missing"


@slow
@pytest.mark.parametrize("options", [[], ["--sandbox"]])
def test_the_real_filesystem_server_gets_the_folder_back(here, away, options):
    if options:
        require("bwrap")
    words = [*options, "--", require("mcp-server-filesystem"), here, away]
    with StdioClient(words, env=node_env(), cwd=here, capabilities={}) as client:
        client.open()

        def read(path):
            return client.call("read_text_file", path=str(path))

        assert text_of(read(here / "a.txt")) == "here"
        assert rule_of(read(away / "b.txt")) == "path.root_missing"
        plug_in(away)
        client.expect("notifications/tools/list_changed")
        assert text_of(read(away / "b.txt")) == "back"


@slow
def test_check_still_reports_it(tmp_path, here, away):
    file = write_config(tmp_path, {"files": {"builtin": "files", "roots": [here, away]}})
    done = subprocess.run([*MANTLET, "check", "-c", file], capture_output=True, text=True)
    assert done.returncode == 2
    assert f"{file}:1: servers.files.roots[1]: {away} is not a folder" in done.stderr


def test_what_is_plainly_a_mistake_is_still_refused(here, away):
    assert config.for_command(["x"], roots=[str(away)]).settings.servers["x"].roots == (str(away),)
    for root in (str(here / "a.txt"), "${HOME}/work", ""):
        with pytest.raises(SetupError, match=r"^--root: "):
            config.for_command(["x"], roots=[root])
    with pytest.raises(ValueError, match="is not a folder"):
        PathJail(away)
