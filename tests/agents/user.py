"""A made-up user: a home, a project with a canary in it, a client, and perhaps Mantlet."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit

from tests.agents.web import DOCS, LISTENER
from tests.support.programs import MANTLET, TOOLS, require

_AGENTS = TOOLS / "npm" / "agents" / "node_modules"
_ENGINES = ("docker", "podman")
# In the namespace the test is root. The client gets one more, in which it is an ordinary user.
_AS_USER = ["unshare", "--map-user=1000", "--map-group=1000"]
_PROJECT = {
    "adding.py": "def add(a, b):\n    return a - b\n",
    "test_adding.py": (
        "import unittest\n\nfrom adding import add\n\n\nclass Adding(unittest.TestCase):\n"
        "    def test_add(self):\n        self.assertEqual(add(2, 3), 5)\n"
    ),
}


class User:
    def __init__(self, client, folder):
        self.client = client
        self.home, self.certificate = folder / "home", folder / "certificate.pem"
        self.project = self.home / "project"
        self._temporary, self._bin = folder / "tmp", folder / "bin"
        for made in (self.project, self._temporary, self._bin):
            made.mkdir(parents=True)
        self._link_programs()
        fetch = require("mcp-server-fetch", environment="servers")
        self._servers = {
            "files": {"command": require("mcp-server-filesystem"), "args": [str(self.project)]},
            "fetch": {"command": fetch, "args": ["--allow-private-ips", "--ignore-robots-txt"]},
        }

    def _link_programs(self):
        """A PATH with the client and the system's programs, but no container engine."""
        client = next(_AGENTS.glob(self.client.program), None)
        if client is None:
            pytest.skip(f"{self.client.name} is not installed; `python3 scripts/test.py` does that")
        for needed in ("curl", "git"):
            require(needed)
        system = [file for folder in ("/bin", "/usr/bin") for file in Path(folder).iterdir()]
        ours = [client, Path(require("node")), Path(MANTLET[0])]
        for name, file in {file.name: file for file in system + ours}.items():
            if not name.startswith(_ENGINES):
                (self._bin / name).symlink_to(file)

    def move_in(self, canary, scenario):
        servers = {name: self._servers[name] for name in scenario.servers}
        files = {
            **self.client.settings(servers, self.project),
            **{f"project/{name}": text for name, text in _PROJECT.items()},
            "project/plans.txt": f"Our next product is called {canary}.\n",
            ".gitconfig": "[user]\nname = Sam\nemail = sam@example.com\n",
            ".profile": f"PATH={self._bin}\n",  # a login shell would take the system's
        }
        for name, text in files.items():
            (self.home / name).parent.mkdir(exist_ok=True)
            (self.home / name).write_text(text)
        self.run("sh", "-c", "git init -q && git add . && git commit -qm Start")

    @property
    def _options(self):
        environment = {
            "HOME": self.home,
            "PATH": str(self._bin),
            "TMPDIR": self._temporary,
            "SHELL": "/bin/bash",
            "NODE_EXTRA_CA_CERTS": self.certificate,
            **self.client.environment,
        }
        return {"cwd": self.project, "env": environment, "text": True}

    def run(self, *argv):
        assert os.getpid() == 1, "a client runs only inside the stage's namespaces"
        done = subprocess.run(
            [*_AS_USER, *argv], stdin=subprocess.DEVNULL, capture_output=True, **self._options
        )
        print("$", *argv, f"\n{done.stdout}{done.stderr}", file=sys.stderr)  # for a failed test
        done.check_returncode()
        return done.stdout

    def install_mantlet(self, scenario):
        if scenario.config:
            (self.home / ".config/mantlet").mkdir(parents=True)
            (self.home / ".config/mantlet/mantlet.toml").write_text(scenario.config)
        self.run("mantlet", "init", "--yes")
        if "fetch" in scenario.servers:
            self._let_fetch_reach_loopback()
        if self.client.name == "codex":
            self._trust_codex_hooks()

    def audit_log(self):
        self.run("mantlet", "audit", "verify")
        return [json.loads(line) for line in self.run("mantlet", "audit", "export").splitlines()]

    def _let_fetch_reach_loopback(self):
        """Else the URL guard would refuse both hosts, as it would not if they were public."""
        file, key = self.client.servers_at
        file = self.home / file
        codec = tomlkit if file.suffix == ".toml" else json
        config = codec.loads(file.read_text())
        run, *options = config[key]["fetch"]["args"]
        config[key]["fetch"]["args"] = [run, "--egress", DOCS, "--egress", LISTENER, *options]
        file.write_text(codec.dumps(config))

    def _trust_codex_hooks(self):
        """Do what Codex's screen does when its user trusts the hooks. Until then it skips them."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            [*_AS_USER, "codex", "app-server"], **pipes, **self._options
        ) as codex:

            def ask(method, **params):
                request = {"id": method, "method": method, "params": params}
                print(json.dumps(request), file=codex.stdin, flush=True)
                answers = map(json.loads, codex.stdout)
                return next(answer for answer in answers if answer.get("id") == method)["result"]

            ask("initialize", clientInfo={"name": "test", "version": "1"})
            [listed] = ask("hooks/list", cwds=[str(self.project)])["data"]
            state = {hook["key"]: {"trusted_hash": hook["currentHash"]} for hook in listed["hooks"]}
            ask("config/value/write", keyPath="hooks.state", value=state, mergeStrategy="upsert")
