"""Runs one version of Mantlet: the release, or today's."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from unittest import mock

from tests.support import clients

RELEASE = "3068734"


@dataclass
class Version:
    command: list
    env: dict

    def run(self, line, status=0):
        """The stdout of `mantlet LINE`, which must end with this status."""
        done = self.start([*self.command, *shlex.split(line)])
        assert done.returncode == status, (line, done.returncode, done.stdout, done.stderr)
        return done.stdout

    def json(self, line, status=0):
        return json.loads(self.run(line, status))

    def python(self, *arguments):
        done = self.start([sys.executable, *arguments])
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, argv):
        env = {**os.environ, **self.env}
        return subprocess.run(
            argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def client(self, arguments, name="editor"):
        """A client of `mantlet run ARGUMENTS`, which cannot show a form."""
        with mock.patch.object(clients, "MANTLET", self.command):
            words = shlex.split(arguments)
            client = clients.StdioClient(words, env=self.env, name=name, capabilities={})
        client.open()
        return client


def lacking(old, new, place=""):
    """The places at which `new` does not hold all that `old` does. It may hold more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{place}/{key} is gone" for key in old.keys() - new.keys()]
        pairs = [(key, old[key], new[key]) for key in old.keys() & new.keys()]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        gone, pairs = [], zip(range(len(old)), old, new, strict=True)
    else:
        return [] if old == new else [f"{place} was {old!r}, and is {new!r}"]
    return gone + [line for key, a, b in pairs for line in lacking(a, b, f"{place}/{key}")]
