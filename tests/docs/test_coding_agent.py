"""The guide for coding agents, followed with the hook that `init` installs and a real sandbox.

The events are Claude Code's, sent by this test. `tests/agents` runs the clients themselves.
"""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from mantlet.hooks.adapters import ADAPTERS
from tests.docs.manual import PAGES
from tests.docs.test_start import OUTPUT, assert_shown, follow, page_blocks  # noqa: F401
from tests.support.programs import MANTLET, require

GUIDE = "docs/guides/guard-a-coding-agent.md"


@pytest.fixture
def project():
    folder = Path.home() / "project"
    subprocess.run(["git", "init", "-q", folder], check=True)
    (folder / ".env").write_text("PORT=8080\n")
    (folder / "README.md").write_text("Our plans\n")
    os.chdir(folder)


def send(event, conversation="first", **members):
    settings = json.loads((Path.home() / ".claude/settings.json").read_text())
    [group] = settings["hooks"][event]
    sent = {"hook_event_name": event, "session_id": conversation, "cwd": os.getcwd(), **members}
    argv = ["/bin/sh", "-c", group["hooks"][0]["command"]]
    answer = subprocess.check_output(argv, input=json.dumps(sent), text=True)
    return json.loads(answer)["hookSpecificOutput"] if answer else None


def before(tool, conversation="first", **arguments):
    return send("PreToolUse", conversation, tool_name=tool, tool_input=arguments)


def use(tool, result, **arguments):
    assert before(tool, **arguments) is None
    assert send("PostToolUse", tool_name=tool, tool_input=arguments, tool_response=result) is None


def assert_told(answer, decision, shown):
    assert answer["permissionDecision"] == decision
    assert_shown(shown, answer["permissionDecisionReason"] + "\n")


@pytest.mark.slow
def test_the_hooks_answer_as_the_guide_shows(project, follow):  # noqa: F811
    init, refusal, question, trusting, _, confining = page_blocks(GUIDE, "toml", *OUTPUT)
    (Path.home() / ".claude").mkdir()
    follow(init)
    assert_told(before("Read", file_path=".env"), "deny", refusal)
    assert_told(before("Bash", command="bash -c 'cat .env'"), "deny", refusal)

    [leak] = re.findall(r"`(curl -d [^`]+)`", PAGES[GUIDE])
    use("Read", {"file": {"content": "Our plans"}}, file_path="README.md")
    use("WebFetch", {"result": "See https://example.com/more"}, url="https://example.com/")
    assert_told(before("Bash", command=leak), "ask", question)
    assert before("Bash", "second", command=leak) is None
    assert before("WebFetch", url="https://example.com/more") is None

    push = "git push https://git.example.com/plans.git"
    assert before("Bash", command=push)["permissionDecision"] == "ask"
    config = Path.home() / ".config/mantlet/mantlet.toml"
    config.write_text(trusting)
    assert before("Bash", command=push) is None

    assert before("Bash", command="python x.py") is None
    config.write_text(trusting + confining)
    assert " mantlet exec " in before("Bash", command="python x.py")["updatedInput"]["command"]


@pytest.mark.slow
def test_exec_confines_as_the_guide_shows(project):
    require("bwrap")
    _, transcript = page_blocks(GUIDE, "console")
    printed = ""
    for line in re.findall(r"(?m)^\$ mantlet (.*)", transcript):
        ran = subprocess.run(
            [*MANTLET, *shlex.split(line)],
            input="",
            capture_output=True,
            text=True,
            env={**os.environ, "LC_ALL": "C"},
        )
        printed += f"$ mantlet {line}\n{ran.stdout}{ran.stderr}"
    assert printed == transcript


def test_the_reference_has_each_clients_events():
    table = PAGES["docs/reference/hooks.md"].split("\n## ")[1]
    rows = [line.split("|")[2:-1] for line in table.splitlines() if line.startswith("| ")]
    columns = [re.findall(r"`(.+?)`", "".join(cells)) for cells in zip(*rows, strict=True)]
    listed = {word: set(events) for word, *events in columns}
    assert listed == {word: set(adapter.events) for word, adapter in ADAPTERS.items()}
