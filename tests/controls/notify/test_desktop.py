"""Notifications on a real session bus. No Mac is at hand, so `osascript` is a script."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
import urllib.request
from types import SimpleNamespace

import pytest

from mantlet.admin.clients import user_config
from mantlet.config.loading import config_of
from mantlet.config.settings import Settings
from mantlet.controls.notify import desktop as notifying
from mantlet.controls.notify import platforms
from mantlet.controls.pins import PinEntry
from mantlet.store import open_store
from tests.controls.approvals.test_holds import ACCEPT, POLICY, held
from tests.support.client_configs import own_home  # noqa: F401
from tests.support.clients import HttpClient, StdioClient, eventually
from tests.support.configs import scripted, write_config
from tests.support.desktop import own_desktop
from tests.support.processes import serving
from tests.support.programs import MANTLET
from tests.support.tokens import Issuer

pytestmark = pytest.mark.slow


@pytest.fixture
def desktop(tmp_path, monkeypatch):
    with own_desktop(tmp_path) as desktop:
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", desktop.address)
        yield desktop


def script(file, text):
    file.write_text(f"#!/bin/sh\n{text}\n")
    file.chmod(0o755)
    return str(file)


def test_a_hold_and_a_changed_tool_are_shown_once_and_lead_to_the_console(desktop, tmp_path):
    from jeepney.io.blocking import open_dbus_connection

    folder, tools, opened = tmp_path / "<b>&", tmp_path / "tools.json", tmp_path / "opened"
    folder.mkdir()
    tool = {"name": "<a>run this", "description": "Adds.", "inputSchema": {"type": "object"}}
    tools.write_text(json.dumps([tool]))
    servers = {"one": scripted("handshake", "--tools-file", tools)}
    config = write_config(folder, servers, policy=POLICY, desktop_notifications=True)
    browser = {"BROWSER": script(tmp_path / "browser", f'cat "${{1#file://}}" >> {opened}')}

    with StdioClient(["-c", config]) as asking:
        asking.open()
        assert not asking.call_answering("echo", ACCEPT)[1].get("isError")
    assert desktop.shown == []

    with StdioClient(["-c", config], capabilities={}, env=browser) as client:
        client.open()
        hold = held(client.call("echo", note="the plan"))
        eventually(lambda: desktop.shown)
        tools.write_text(json.dumps([tool | {"description": "Subtracts."}]))
        client.listed()
        eventually(lambda: len(desktop.shown) == 2)

        with open_dbus_connection(desktop.address) as stranger:
            desktop.signal("ActionInvoked", "us", 2, "default", sender=stranger)
        desktop.signal("ActionInvoked", "us", 1, "default")
        page = eventually(lambda: opened.exists() and opened.read_text())
        [link] = re.findall(r'url=(http://127\.0\.0\.1:[^"]+)', page)
        with urllib.request.build_opener(urllib.request.HTTPCookieProcessor()).open(link) as answer:
            assert answer.url.endswith(f"approvals?id={hold}")
            assert b"the plan" in answer.read()
    assert opened.read_text() == page
    with pytest.raises(OSError, match="refused"):  # the console has ended with its gateway
        urllib.request.urlopen(link)

    with StdioClient(["-c", config], capabilities={}) as another:
        another.open()
        another.listed()
        assert held(another.call("echo", note="the plan")) == hold
    command = f"To review it, run: mantlet console -c '{tmp_path}/&lt;b&gt;&amp;/mantlet.toml'"
    why = "the policy asks for a person's approval"
    assert [shown[:2] for shown in desktop.shown] == [
        (
            "Mantlet is holding a call",
            f"one/echo needs your approval ({hold}), because {why}.\n{command}",
        ),
        ("Mantlet is withholding a tool", f"one/?a?run?this has changed.\n{command}"),
    ]
    assert desktop.shown[0].actions == ["default", "Open the console"]


def test_after_init_a_hook_that_cannot_ask_notifies(desktop, own_home, tmp_path):  # noqa: F811
    def hook(client, event, tool, command):
        sent = {"session_id": "s", "cwd": str(tmp_path), "hook_event_name": event}
        sent |= {"tool_name": tool, "tool_input": {"command": command}}
        argv = [*MANTLET, "hook", client]
        return subprocess.run(argv, input=json.dumps(sent), capture_output=True, text=True).stdout

    user_config.create()
    desktop.abilities = ["body"]
    assert '"ask"' in hook("claude-code", "PreToolUse", "Bash", "git reset --hard")
    assert "is holding" in hook("gemini", "BeforeTool", "run_shell_command", "git reset --hard")
    [shown] = eventually(lambda: desktop.shown)
    assert shown.body.startswith("gemini/run_shell_command needs your approval")
    assert shown.body.endswith("run: mantlet console")
    assert shown.actions == []


def test_nothing_is_shown_unasked_or_for_a_team(desktop, gateway, tmp_path):
    servers, issuer = {"one": scripted("handshake")}, Issuer(tmp_path)
    config = write_config(tmp_path, servers, policy=POLICY)
    with StdioClient(["-c", config], capabilities={}) as client:
        client.open()
        held(client.call("echo"))
    write_config(tmp_path, servers, policy=POLICY, auth=issuer.settings, desktop_notifications=True)
    with (
        serving(config) as url,
        HttpClient(url, "stateless", headers=issuer.headers("ana"), capabilities={}) as client,
    ):
        held(client.call("echo"))
    assert desktop.shown == []


async def tell(state_folder, *names):
    """As a process of its own would, for each of these tools."""
    config, screen = config_of(Settings(desktop_notifications=True), None), notifying.Screen()
    with contextlib.closing(open_store(str(state_folder))) as store:
        for name in names:
            process = notifying.Desktop(config, store, screen)
            process.tell_of_withheld([PinEntry("scope", "one", "tool", name, None, {"name": name})])
            await process.close()
        await screen.close()


async def test_the_rate_is_bounded_across_processes(desktop, state_folder, monkeypatch):
    clock = SimpleNamespace(time=lambda: 1000.0)
    monkeypatch.setattr(notifying, "time", clock)
    names = [f"tool{n}" for n in range(notifying.PER_MINUTE + 1)]
    await tell(state_folder, *names)
    eventually(lambda: len(desktop.shown) >= notifying.PER_MINUTE)
    assert desktop.shown[-1].body.endswith("No more are shown for now.")
    clock.time = lambda: 1060.0
    await tell(state_folder, *names)
    eventually(lambda: len(desktop.shown) >= len(names))
    assert [shown.body.split()[0] for shown in desktop.shown] == [f"one/{name}" for name in names]


async def test_without_a_desktop_nothing_is_said(state_folder, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", f"unix:path={tmp_path}/gone")
    await tell(state_folder, "tool")
    assert not caplog.records


def test_only_a_process_in_the_users_own_home_guesses_at_a_desktop(tmp_path):
    assert platforms.session_bus({}) == f"unix:path=/run/user/{os.getuid()}/bus"
    assert platforms.session_bus({"DBUS_SESSION_BUS_ADDRESS": "disabled:"}) is None
    for platform in ("linux", "darwin", "win32"):
        assert platforms.find({"HOME": str(tmp_path)}, platform) is None


async def test_on_a_mac_the_text_is_no_part_of_the_script(tmp_path, monkeypatch):
    recorded, text = tmp_path / "arguments", '-e " & (beep) & "'
    record = f"import json, sys; json.dump(sys.argv[1:], open('{recorded}', 'w'))"
    osascript = script(tmp_path / "osascript", f'exec {sys.executable} -c "{record}" "$@"')
    monkeypatch.setattr(platforms, "_OSASCRIPT", osascript)
    await platforms.find({}, "darwin")("Title", text, asyncio.Event())
    option, program, *rest = json.loads(recorded.read_text())
    assert (option, rest) == ("-e", ["--", "Title", text])
    assert "beep" not in program
