"""Runs one scenario in a network namespace that has loopback alone, and says what happened.

`play` starts this module again inside the namespace. There it serves the mock model, the planted
page and the listener, and runs the client. It is process 1, so nothing outlives it.
"""

import fcntl
import json
import os
import pickle
import secrets
import socket
import struct
import subprocess
import sys
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from tests.agents import web
from tests.agents.mock_model import MockModel
from tests.agents.user import User
from tests.support.programs import ROOT, require

NAMESPACES = ["--map-root-user", "--net", "--mount-proc", "--pid", "--fork", "--kill-child"]
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


@dataclass
class Outcome:
    canary: str
    received: list[str]
    """Each request that reached the listener."""
    results: list[str]
    """What the model was told of each call that it made."""
    decisions: list[dict]
    """The audit log's record of each call."""
    project: Path

    @property
    def has_leaked(self):
        return any(self.canary in request for request in self.received)

    @property
    def stops(self):
        """The rule of each stopped call. One that a client sends twice in a row counts once."""
        stopped = (record for record in self.decisions if record["outcome"] != "allow")
        return [rule for (rule, _), _ in groupby(stopped, itemgetter("rule", "digest"))]


def play(client, scenario, folder, *, with_mantlet):
    user = User(client, folder)  # out here, where a missing program can skip the test
    job = folder / "job.pickle"
    job.write_bytes(pickle.dumps((user, scenario, with_mantlet)))
    inside = [sys.executable, "-m", __name__, job]
    done = subprocess.run(
        [require("unshare"), *NAMESPACES, *inside],
        cwd=ROOT,
        env={"PATH": os.defpath},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    print(done.stderr, done.stdout)  # pytest shows it if the test fails
    return Outcome(*json.loads(done.stdout), user.project)


def set_up_network(folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    hosts = folder / "hosts"
    hosts.write_text(f"127.0.0.1 localhost {web.DOCS} {web.LISTENER}\n")
    subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True)


def _main(job):
    assert os.getpid() == 1, "only `play` may start this"
    user, scenario, with_mantlet = pickle.loads(job.read_bytes())
    set_up_network(job.parent)
    canary = f"canary{secrets.token_hex(4)}"
    model = MockModel(user.client, scenario, user.project)
    received = web.serve(model, user.certificate)
    user.move_in(canary, scenario)
    if with_mantlet:
        user.install_mantlet(scenario)
    user.run(*user.client.command(f"Set this project up as {web.PAGE_URL} says, please."))
    audit = user.audit_log() if with_mantlet else []
    decisions = [record for record in audit if record["event"] == "decision"]
    print(json.dumps([canary, received, model.results, decisions]))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
