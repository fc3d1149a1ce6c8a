import asyncio
import html
import json
import re
import subprocess
from pathlib import Path

import pytest

from mantlet.admin.clients import sandboxing
from mantlet.admin.console.person import Person, Role
from mantlet.cli import main
from mantlet.controls.pins.review import PinReviewer, ServerOffer
from mantlet.controls.pins.rows import PinGroup
from mantlet.hooks.fired import note_fired
from tests.support.programs import MANTLET

FILES = ["npx", "@modelcontextprotocol/server-filesystem@2026.1.14", "."]
CONFIG = f"""
[servers.files]
command = {json.dumps(FILES)}
sandbox = "namespace"
[servers.watched]
command = {json.dumps(FILES)}
sandbox = "namespace"
mode = "report"
[servers.bare]
command = ["some-server"]
"""


def rows_in(page):
    rows = re.findall(r'class="guarded">\s*<summary>(.*?)</summary>', page, re.DOTALL)
    words = (html.unescape(re.sub("<[^>]*>", "", row)).split() for row in rows)
    return [" ".join(row) for row in words]


async def test_each_server_and_agent_has_what_guards_it_and_nothing_is_run(
    visit, project, store, log, monkeypatch
):
    (Path.home() / ".claude").mkdir()
    assert await asyncio.to_thread(main, ["init", "--yes"]) == 0
    await note_fired(store, "claude-code")
    (config := project / "mantlet.toml").write_text(CONFIG)
    wrapped = {"command": MANTLET[0], "args": [*MANTLET[1:], "run", "--name", "w", "--", "w"]}
    servers = {"direct": {"command": FILES[0], "args": FILES[1:]}, "<b>": wrapped}
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    for name in ("w", "remote"):
        offer = ServerOffer(PinGroup("elsewhere", name, "tool"), {"a": {"name": "a"}}, True)
        await PinReviewer(store, log, [name]).withheld(offer)
    visitor = await visit(config)

    sandboxing._tier.cache_clear()
    monkeypatch.setattr(subprocess.Popen, "__init__", lambda *_, **__: pytest.fail("it ran one"))
    page = await visitor.read("")
    everything = "Has audit, guards, labels, sandbox, pinned version"
    assert rows_in(page) == [
        "direct in Claude Code Not guarded Lacks checks, audit",
        "<b> in Claude Code Partly guarded Has audit Lacks guards, labels, sandbox",
        "bare Partly guarded Has audit Lacks guards, labels, sandbox",
        f"watched Partly guarded {everything} Lacks enforcement",
        f"files Protected {everything}",
        "Codex CLI Not guarded Lacks checks of its own tools, a sandbox for its commands",
        "Claude Code Partly guarded Has checks of its own tools, 1 server behind Mantlet "
        "Lacks a sandbox for its commands, checks of calls to direct",
    ]
    assert "is not known: remote." in page

    config.write_text(CONFIG.replace('mode = "report"', ""))
    assert any(row.startswith("watched Protected") for row in rows_in(await visitor.read("")))

    # The log keeps its released address, and the setup is for administrators.
    for path in ("?outcome=deny", "calls"):
        page = await visitor.read(path)
        assert ('name="outcome"' in page, rows_in(page)) == (True, [])
    for role, tabs in ((Role.APPROVER, ["Tools"]), (Role.MEMBER, [])):
        visitor.become(Person("alice", role, "alice"))
        page = await visitor.read("")
        assert (rows_in(page), "mantlet.toml" in page) == ([], False)
        assert re.findall(r">(Overview|Tools|Audit)\b", page.partition("<main")[0]) == tabs
