"""Where Mantlet, its peers and the benchmarks' servers are. `scripts/bench.py` installs them."""

import contextlib
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SERVERS = ROOT / "benchmarks" / "servers"

MANTLET = [sys.executable, "-m", "mantlet"]
ECHO = [sys.executable, str(SERVERS / "echo.py")]


def peer(environment, program="python"):
    path = ROOT / ".tools" / "python" / environment / "bin" / program
    if not path.exists():
        sys.exit(f"{environment} is not installed: run this through scripts/bench.py")
    return str(path)


def version(package):
    """The version of a peer, whose environment has its name."""
    code = f"from importlib.metadata import version; print(version({package!r}))"
    return subprocess.check_output([peer(package), "-c", code], text=True).strip()


@contextlib.contextmanager
def listening(argv):
    """Start an HTTP server with `{port}` filled in, and yield its process and its endpoint."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryFile("w+") as log:
        words = [str(word).replace("{port}", str(port)) for word in argv]
        process = subprocess.Popen(words, stdout=log, stderr=log)
        try:
            while not _accepts(port):
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(log.read())
                time.sleep(0.02)
            yield process, f"http://127.0.0.1:{port}/mcp"
        finally:
            process.terminate()
            process.wait()


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def memory_mib(pid, *, peak=False):
    """The resident memory of one process, without its children. Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[1]) / 1024
