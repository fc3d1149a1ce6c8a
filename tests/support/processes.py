"""HTTP servers in processes of their own, on loopback, for the length of a `with` block."""

import contextlib
import os
import re
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import MANTLET

START_SECONDS = 60
STOP_SECONDS = 10
_ANNOUNCEMENT = re.compile(r'Mantlet is serving (http://[^\s"]+)["\n]')


@dataclass
class Server:
    process: subprocess.Popen
    log: Path
    url: str = ""

    @property
    def stderr(self):
        """All that the process has printed so far."""
        return self.log.read_text(errors="replace")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def listening(argv, *, env=None, cwd=None, path="/mcp", port=None):
    """Run `argv` with `{port}` replaced by a free port; yield a `Server` once it listens."""
    port = port or free_port()
    with _running([str(word).replace("{port}", str(port)) for word in argv], env, cwd) as server:
        _wait(server, lambda: _accepts(port))
        server.url = f"http://127.0.0.1:{port}{path}"
        yield server


@contextlib.contextmanager
def announced(argv, *, env=None, cwd=None):
    """Run a command that ends in `mantlet serve`; yield a `Server` once it prints its URL."""
    with _running(argv, env, cwd) as server:
        server.url = _wait(server, lambda: _ANNOUNCEMENT.search(server.stderr))[1]
        yield server


@contextlib.contextmanager
def serving(config_path, env=None):
    """Yield the URL of `mantlet serve` on this config. `env` adds to the test's environment."""
    with announced([*MANTLET, "serve", "-c", config_path, "--port", "0"], env=env) as server:
        yield server.url


@contextlib.contextmanager
def _running(argv, env, cwd):
    # A file, unlike a pipe, cannot fill up and stall the server.
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "stderr"), "ab") as log:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**os.environ, **(env or {})},
            cwd=cwd,
        )
        server = Server(process, Path(log.name))
        try:
            yield server
        finally:
            _stop(process)
            print(server.stderr[-20_000:], end="")  # pytest shows this when the test fails


def _stop(process):
    process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _wait(server, ready):
    deadline = time.monotonic() + START_SECONDS
    while not (answer := ready()):
        if (code := server.process.poll()) is not None:
            raise RuntimeError(f"{server.process.args} exited with {code}:\n{server.stderr}")
        if time.monotonic() > deadline:
            raise TimeoutError(f"{server.process.args} never listened:\n{server.stderr}")
        time.sleep(0.02)
    return answer


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
