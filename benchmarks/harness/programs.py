"""Where Mantlet, its peers and the benchmarks' servers are. `scripts/bench.py` installs them."""

import subprocess
import sys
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
