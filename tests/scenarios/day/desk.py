"""A developer's machine: a home folder, a project, and a desktop client with twelve servers."""

import contextlib
import json
import re
import secrets
import shlex
import subprocess
import sys
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.scenarios.day import registry
from tests.support.clients import StdioClient
from tests.support.programs import MANTLET, require

# As the servers' READMEs give them. The browser has no display here, and is Debian's. The SQLite
# server's last release needs the first SDK. fetch is installed, as with pip.
COMMANDS = {
    "desktop-commander": "npx -y @wonderwhy-er/desktop-commander@latest",
    "playwright": "npx @playwright/mcp@latest --headless --no-sandbox"
    " --executable-path /usr/lib/chromium/chromium",
    "filesystem": "npx -y @modelcontextprotocol/server-filesystem {project} {home}/notes",
    "notion": "npx -y @notionhq/notion-mcp-server",
    "dbhub": "npx @bytebase/dbhub@latest --transport stdio --dsn {database}?sslmode=disable",
    "postgres": "npx -y @modelcontextprotocol/server-postgres {database}",
    "memory": "npx -y @modelcontextprotocol/server-memory",
    "sequential-thinking": "npx -y @modelcontextprotocol/server-sequential-thinking",
    "git": "uvx mcp-server-git --repository {project}",
    "sqlite": "uvx --with mcp<2 mcp-server-sqlite --db-path {project}/shop.db",
    "time": "uvx mcp-server-time --local-timezone=Europe/Oslo",
    "fetch": "mcp-server-fetch",
}
PROGRAMS = """
awk basename bash bwrap cat chmod cp curl cut date diff dirname du env find git grep head id ls
mkdir mv node npm npx ps realpath rm sed sh sleep sort tail tar touch tr uname wc which xargs
"""
_TOO_SLOW = re.compile("still being installed|did not answer within")
"""On a busy machine, a first start can outlast Mantlet's patience. A client then asks again."""
Call = namedtuple("Call", "server tool arguments outcome rule id text")
"""`outcome` is ok, error, hold or deny."""


def furnish(home):
    """Fill a new home folder, and return the whole environment of its owner."""
    programs = home / ".local/bin"
    programs.mkdir(parents=True)
    links = {name: require(name) for name in PROGRAMS.split()}
    links |= {name: Path(sys.executable).with_name(name) for name in ("uv", "uvx", "mantlet")}
    links["python3"] = Path(require("python", environment="servers")).resolve()
    links["mcp-server-fetch"] = require("mcp-server-fetch", environment="servers")
    for name, program in links.items():
        (programs / name).symlink_to(program)
    settings = {
        ".npmrc": f"registry={registry.URL}/npm/\naudit=false\nupdate-notifier=false\n",
        ".config/uv/uv.toml": f'index-url = "{registry.URL}/simple"\n',
        ".profile": f"PATH={programs}\n",
        ".gitconfig": "[user]\nname = Dana\nemail = dana@shop.example\n"
        "[init]\ndefaultBranch = main\n",
    }
    write(home, settings)
    return {"HOME": str(home), "PATH": str(programs), "SHELL": str(programs / "bash")}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


class Entry(StdioClient):
    """Starts an entry's own command."""

    program = ()


class Desk(contextlib.ExitStack):
    def __init__(self, env):
        super().__init__()
        self.env, self.home = env, Path(env["HOME"])
        self.project = self.home / "code/shop"
        self.config = self.home / ".config/Claude/claude_desktop_config.json"
        self.clients, self.calls = {}, []

    def add_servers(self, database):
        entries = {}
        for name, line in COMMANDS.items():
            places = {"home": self.home, "project": self.project, "database": database}
            command, *arguments = (word.format(**places) for word in line.split())
            entries[name] = {"command": command, "args": arguments}
        entries["notion"]["env"] = {"NOTION_TOKEN": f"ntn_{secrets.token_hex(23)}"}
        write(self.config.parent, {self.config.name: json.dumps({"mcpServers": entries}, indent=2)})

    def entries(self):
        return json.loads(self.config.read_text())["mcpServers"]

    def start(self, name):
        entry = self.entries()[name]
        command, env = [entry["command"], *entry["args"]], self.env | entry.get("env", {})
        return Entry(command, env=env, cwd=self.home, capabilities={})

    def open_client(self):
        """Start every entry, and return the names of each server's tools."""

        def connect(name):
            client = self.clients[name] = self.enter_context(self.start(name))
            client.open()
            while _TOO_SLOW.search(str((reply := client.request("tools/list")).get("error"))):
                time.sleep(1)
            assert "result" in reply, reply
            return name, [tool["name"] for tool in reply["result"]["tools"]]

        with ThreadPoolExecutor(2) as pool:  # more would starve the tests that run meanwhile
            return dict(pool.map(connect, self.entries()))

    def terminal(self, line):
        """What a person sees of a command that they type."""
        words = shlex.split(line)
        return subprocess.run(
            [*MANTLET, *words[1:]] if words[0] == "mantlet" else words,
            env=self.env,
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def call(self, server, tool, /, **arguments):
        reply = self.clients[server].request("tools/call", {"name": tool, "arguments": arguments})
        result = reply.get("result", {"isError": True, "content": [{"text": str(reply)}]})
        text = "\n".join(part.get("text", "") for part in result["content"])
        decision = result.get("_meta", {}).get("mantlet/decision", {})
        outcome = decision.get("outcome") or ("error" if result.get("isError") else "ok")
        why = decision.get("rule"), decision.get("id")
        self.calls.append(Call(server, tool, arguments, outcome, *why, text))
        return self.calls[-1]

    def approve(self, held):
        """Do as the message tells the person to."""
        return self.terminal(re.search(r"mantlet approvals approve \w+", held.text)[0] + " --yes")
