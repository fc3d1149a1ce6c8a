"""The official clients at work through nginx, while the deployment changes under them."""

import collections
import contextlib
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.support.clients import eventually
from tests.support.configs import scripted, write_config
from tests.support.deployment import deployed
from tests.support.programs import TOOLS, node_env, require
from tests.support.tokens import Issuer

HERE = Path(__file__).parent
CLIENTS = "python", "python-session", "typescript-1", "typescript-2"
TOKEN_SECONDS = 10


class Traffic:
    def __init__(self, stack, deployment, token_file):
        packages = TOOLS / "npm" / "clients" / "node_modules"
        if not packages.exists():
            pytest.skip("the TypeScript clients are not installed; `python3 scripts/test.py` does")
        trusted = str(deployment.certificate)
        env = {**node_env(), "NODE_EXTRA_CA_CERTS": trusted, "SSL_CERT_FILE": trusted}
        env |= {"NO_PROXY": "localhost", "no_proxy": "localhost"}
        self.log, self.processes = deployment.folder / "events", []
        output = stack.enter_context(self.log.open("ab"))
        for program in (
            [require("node"), HERE / "node" / "clients.mjs", packages],
            [sys.executable, HERE / "python_clients.py"],
        ):
            argv = [*program, deployment.url, token_file]
            process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=output, env=env)
            self.processes.append(stack.enter_context(process))
            stack.callback(process.kill)

    def count(self, wanted):
        events = [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]
        assert [event for event in events if event[1] == "failed"] == []
        assert not any(process.poll() for process in self.processes)
        return collections.Counter(name for name, event, _ in events if event == wanted)

    def goes_on(self):
        """Wait until each client has made each of its calls once more."""
        before = self.count("passed")
        for name in CLIENTS:
            eventually(lambda name=name: self.count("passed")[name] > before[name] + 3, 120)

    def end(self):
        for process in self.processes:
            process.stdin.close()
        assert [process.wait(30) for process in self.processes] == [0, 0]
        return self.count("passed")


@contextlib.contextmanager
def refreshing(issuer, file):
    """Keep a token in `file` that is good for only a few seconds."""
    done = threading.Event()

    def refresh():
        draft = file.with_suffix(".new")
        draft.write_text(issuer.token("sales-user", exp=int(time.time()) + TOKEN_SECONDS))
        draft.replace(file)

    def keep_refreshing():
        while not done.wait(0.5):
            refresh()

    refresh()
    thread = threading.Thread(target=keep_refreshing)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def roll(folder, database, monkeypatch, restarts):
    """Fails if any call does. Returns how many calls each client made."""
    issuer = Issuer(folder, leeway_seconds=0)
    servers = {"one": scripted("handshake", shared=False), "two": scripted("stateless")}

    def configure(**more):
        return write_config(
            folder,
            servers | more,
            state=database,
            auth=issuer.settings,
            policy="permit (principal, action, resource);",
            limits={"calls_per_minute": 100_000},
            http={"drain_seconds": 25},
        )

    with deployed(folder, configure(), monkeypatch) as deployment, contextlib.ExitStack() as stack:
        for port in deployment.ports:
            deployment.start(port)
        stack.enter_context(refreshing(issuer, folder / "token"))
        traffic = Traffic(stack, deployment, folder / "token")
        traffic.goes_on()
        first_tokens_expire = time.time() + TOKEN_SECONDS
        assert all(deployment.served_by(port, [200]) for port in deployment.ports)

        configure(added=scripted("stateless"))
        eventually(lambda: len(traffic.count("heard")) == 2)
        traffic.goes_on()

        for port in deployment.ports * restarts:
            deployment.stop(port)
            traffic.goes_on()
            deployment.start(port)
            traffic.goes_on()

        eventually(lambda: time.time() > first_tokens_expire)
        traffic.goes_on()
        return traffic.end()
