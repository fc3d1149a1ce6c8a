"""Plays a client's part: it sends events in that client's dialect, and reads the answers."""

import contextlib
import itertools
import json
import re
from pathlib import Path

from mantlet.audit import reader
from mantlet.config.hooks import load_for_hooks, user_config
from mantlet.hooks.adapters import ADAPTERS
from mantlet.hooks.judge import open_hooks

SHELLS = {"claude-code": "Bash", "codex": "Bash", "gemini": "run_shell_command", "cursor": "Shell"}
_CALLS = itertools.count()


def a_secret():
    return "ghp_" + "a1B2c3D4e5" * 3 + "F6g7H8"


def make_home(folder, monkeypatch):
    """A home with credentials, and a project in it. Returns the project."""
    home = Path(folder).resolve() / "home"
    for name, text in {
        ".ssh/id_ed25519": "made up",
        ".aws/credentials": "made up",
        ".docker/config.json": "{}",
        ".codex/auth.json": "{}",
        ".npmrc": "//a.example/:_authToken=made-up",
        "project/.npmrc": "save-exact=true\n//a.example/:_authToken=${NPM_TOKEN}\n",
        ".bashrc": "",
        "notes.txt": "mine",
        "project/deploy/.aws/credentials": "made up",
        "project/.env": "KEY=made-up",
        "project/prod.env": "KEY=made-up",
        "project/.env.example": "KEY=",
        "project/README.md": "# Project",
        "project/src/app.py": "print(1)",
        "project/build/app.o": "",
        "project/server.pem": "-----BEGIN " + "PRIVATE KEY-----",
        "project/chain.pem": "-----BEGIN CERTIFICATE-----",
        "project/.git/config": '[remote "origin"]\n\turl = git@forge.example:a/b.git\n',
    }.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    (home / "project/src/harmless.txt").symlink_to(home / ".ssh/id_ed25519")
    monkeypatch.setenv("HOME", str(home))
    for variable in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    return home / "project"


@contextlib.asynccontextmanager
async def agent_in(project, client="claude-code", config=None):
    if config is not None:
        Path(user_config()).parent.mkdir(parents=True, exist_ok=True)
        Path(user_config()).write_text(config)
    async with open_hooks(load_for_hooks(None)) as hooks:
        yield Agent(hooks, client, project)


class Agent:
    def __init__(self, hooks, client, project, conversation="one"):
        self.hooks, self.client, self.project = hooks, client, project
        self.conversation = conversation
        self.store = hooks._store
        self.call = {}

    async def send(self, moment, **members):
        name = next(name for name, own in ADAPTERS[self.client].events.items() if own == moment)
        key = "conversation_id" if self.client == "cursor" else "session_id"
        event = {"hook_event_name": name, key: self.conversation, "cwd": str(self.project)}
        answer = await self.hooks.answer(self.client, json.dumps(event | members).encode())
        assert b'"allow"' not in answer
        return json.loads(answer or "{}")

    async def before(self, tool, **arguments):
        self.call = {"tool_name": tool, "tool_input": arguments}
        if self.client != "gemini":
            self.call["tool_use_id"] = f"call-{next(_CALLS)}"
        return await self.send("before", **self.call)

    async def after(self, response):
        return await self.send("after", **self.call, tool_response=response)

    async def use(self, tool, response="", **arguments):
        """The verdict on a call, which then runs if it has passed."""
        verdict = verdict_of(await self.before(tool, **arguments))
        if verdict == "pass":
            await self.after(response)
        return verdict

    async def run(self, command, response=""):
        return await self.use(SHELLS[self.client], response, command=command)

    async def records(self, *events):
        found = [json.loads(line) async for page in reader.pages(self.store) for line in page]
        return [record for record in found if record["event"] in events]


def reason_of(answer):
    own = answer.get("hookSpecificOutput", {}).get("permissionDecisionReason")
    return own or answer.get("reason") or answer.get("agent_message")


def verdict_of(answer):
    """ "pass", "ask", "hold", or the rule that denies."""
    if answer.get("hookSpecificOutput", {}).get("permissionDecision") == "ask":
        return "ask"
    if (reason := reason_of(answer)) is None:
        return "pass"
    return "hold" if "is holding" in reason else re.search(r"\((\w+\.\w+)\)", reason)[1]
