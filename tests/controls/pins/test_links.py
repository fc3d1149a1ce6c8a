"""Pins of a config that is reached through a link, with real gateways and real links."""

import asyncio
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from mantlet.admin.console.state import State
from mantlet.cli import main
from mantlet.controls.pins.scopes import is_version_of
from tests.support.clients import StdioClient
from tests.support.configs import write_config

slow = pytest.mark.slow
SERVER = Path(__file__).with_name("offering.py")


class Site:
    """Configs in folders, links to them, and the one server that they all name."""

    def __init__(self, root, state):
        self.root, self.state = root, state
        self.command = [sys.executable, "-S", str(SERVER), str(root / "offer.json")]

    def deploy(self, folder, link):
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        write_config(self.root / folder, {"s": {"command": self.command}})
        (self.root / link).unlink(missing_ok=True)
        (self.root / link).symlink_to(self.root / folder)
        return self.root / link / "mantlet.toml"

    def pod(self, stamp):
        """As the kubelet mounts a ConfigMap. No other pod's folder is there."""
        shutil.rmtree(self.root / "etc", ignore_errors=True)
        self.deploy(f"etc/..2026_01_{stamp}_10_00_00.{stamp * 4}", "etc/..data")
        (self.root / "etc/mantlet.toml").symlink_to("..data/mantlet.toml")
        return self.root / "etc/mantlet.toml"

    def shown(self, description, *arguments, **how):
        """The tools that a new gateway lists, when `a` has this description (`None`: no list)."""
        tools = [{"name": "a", "description": description}, {"name": "b"}]
        offer = {"tools": tools, "prompts": [], "instructions": "", "page": 9}
        (self.root / "offer.json").write_text(json.dumps(offer))
        with StdioClient(arguments, **how) as client:
            client.open()
            return description and "".join(tool["name"] for tool in client.listed())

    def as_released(self, description, config):
        """Leaves what the first release did: pins under the real path, and no names."""
        self.shown(description, "-c", config.resolve())
        with closing(sqlite3.connect(self.state / "mantlet.db")) as db, db:
            db.execute("DELETE FROM pin_baselines WHERE kind LIKE 'name%'")


@pytest.fixture
def site(tmp_path, state_folder):
    return Site(tmp_path, state_folder)


def waiting(capsys, config):
    capsys.readouterr()
    assert main(["pins", "diff", "--json", "-c", str(config)]) == 0
    return [entry["name"] for entry in json.loads(capsys.readouterr().out)]


@slow
def test_the_next_pod_withholds_a_change_and_any_pod_can_accept_it(site, capsys):
    assert site.shown("Old.", "-c", site.pod("01")) == "ab"
    assert site.shown("New.", "-c", site.pod("02")) == "b"
    config = site.pod("03")
    assert waiting(capsys, config) == waiting(capsys, config.resolve()) == ["a"]
    assert asyncio.run(at_the_console(config)) == ["a"]
    assert main(["pins", "accept", "--yes", "-c", str(config)]) == 0
    assert site.shown("New.", "-c", site.pod("04")) == "ab"


async def at_the_console(config):
    state = State(str(config))
    try:
        return [entry.name for entry in await state.withheld()]
    finally:
        await state.close()


@slow
def test_the_pins_of_released_pods_apply_although_their_folders_are_gone(site, capsys):
    first = site.pod("01")
    site.as_released("Old.", first)
    site.as_released("New.", first)  # withheld here
    site.as_released("New.", site.pod("02"))  # trusted here, as a first use
    site.as_released(None, site.pod("03"))  # never asked for its tools
    config = site.pod("04")
    assert site.shown("New.", "-c", config) == "b"
    assert waiting(capsys, config) == ["a"]


@slow
@pytest.mark.parametrize("knows_pwd", [True, False])
def test_a_working_folder_behind_a_link_keeps_its_pins(site, capsys, knows_pwd):
    site.as_released("Old.", site.deploy("releases/9", "current"))
    current = site.root / "current"
    how = {"cwd": current, "env": {"PWD": str(current) if knows_pwd else "/"}}
    for release in ("releases/10", "releases/11"):
        config = site.deploy(release, "current")
        assert site.shown("New.", "-c", "mantlet.toml", **how) == "b"
        assert waiting(capsys, config) == ["a"]


@slow
def test_a_wrapped_script_in_a_release_folder_keeps_its_pins(site):
    for release, description, shown in (("1", "Old.", "ab"), ("2", "New.", "b")):
        folder = site.deploy(f"releases/{release}", "current").parent
        shutil.copy(SERVER, folder / "server.py")
        command = [sys.executable, "server.py", site.root / "offer.json"]
        assert site.shown(description, "--", *command, cwd=folder) == shown


@slow
def test_another_file_behind_a_link_inherits_the_pins_and_does_not_share_them(site, capsys):
    site.as_released("Old.", site.deploy("dotfiles", "linked"))
    assert site.shown("New.", "-c", site.root / "linked/mantlet.toml") == "b"
    config = site.deploy("moved", "linked")
    assert site.shown("New.", "-c", config) == "b"
    assert main(["pins", "accept", "--yes", "-c", str(config)]) == 0
    assert waiting(capsys, config) == []
    assert waiting(capsys, site.root / "dotfiles/mantlet.toml") == ["a"]


@slow
@pytest.mark.parametrize("folders", [("app-1.2", "app-1.2.1"), ("blue", "green")])
def test_released_pins_survive_a_link_that_moves_with_the_upgrade(site, capsys, folders):
    site.as_released("Old.", site.deploy(folders[0], "live"))
    config = site.deploy(folders[1], "live")
    assert site.shown("New.", "-c", config) == "b"
    assert waiting(capsys, config) == ["a"]


@slow
def test_released_pins_of_another_command_are_left_alone(site):
    site.as_released("Old.", site.deploy("blue", "one"))
    site.command.insert(1, "-B")
    assert site.shown("New.", "-c", site.deploy("green", "two")) == "ab"


@slow
def test_a_config_that_moves_and_leaves_a_link_keeps_its_pins(site):
    config = write_config(site.root, {"s": {"command": site.command}})
    site.as_released("Old.", config)
    config.symlink_to(config.rename(site.root / "kept.toml"))
    assert site.shown("New.", "-c", config) == "b"


@slow
def test_configs_in_numbered_folders_do_not_share(site):
    assert site.shown("One.", "-c", site.deploy("tenants/1", "one")) == "ab"
    assert site.shown("Two.", "-c", site.deploy("tenants/2", "two")) == "ab"


@pytest.mark.parametrize(
    ("other", "real", "name", "expected"),
    [
        ("/s/releases/old/m", "/s/releases/new/m", "/s/current/m", True),
        ("/s/app-1.9/m", "/s/app-1.10/m", "/s/app/m", True),
        ("/s/app-1.2/m", "/s/app-1.2.1/m", "/s/app/m", True),
        ("/s/3f2a9c1/m", "/s/b07d55e/m", "/s/live/m", True),
        ("/s/releases/1/m", "/s/releases/2/m", "/s/releases/2/m", False),
        ("/s/releases/1/other", "/s/releases/2/m", "/s/current/m", False),
        ("/t/releases/1/m", "/s/releases/2/m", "/s/current/m", False),
        ("/s/team1/m", "/s/team2/m", "/s/link/m", False),
    ],
)
def test_only_a_folder_behind_a_link_has_versions(other, real, name, expected):
    assert is_version_of(other, real, [name]) is expected
