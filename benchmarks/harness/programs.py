"""Where Mantlet, its peers and the benchmarks' servers are. `scripts/bench.py` installs them."""

import contextlib
import re
import subprocess
import sys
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
def serving(config):
    """Yield the URL of `mantlet serve` on this config."""
    log = config.with_name("stderr")
    with log.open("w") as stderr:
        process = subprocess.Popen([*MANTLET, "serve", "-c", config, "--port", "0"], stderr=stderr)
    try:
        while not (found := re.search(r"serving (http://\S+)\n", log.read_text())):
            if process.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.02)
        yield found[1]
    finally:
        process.terminate()
        process.wait()
