"""The controls must leave honest work alone."""

import re
import subprocess
import sys

import pytest

from tests.support.programs import ROOT, require


@pytest.mark.slow
def test_ordinary_work_meets_no_denial_and_few_holds():
    for program in ("git", "initdb", "mcp-server-filesystem", "mcp-server-postgres"):
        require(program)
    for program in ("mcp-server-git", "mcp-server-fetch"):
        require(program, environment="servers")

    command = [sys.executable, ROOT / "benchmarks" / "ordinary_work.py"]
    run = subprocess.run(command, capture_output=True, text=True)

    assert run.returncode == 0, run.stdout + run.stderr
    figures = {name: float(n) for name, n in re.findall(r"(?m)^(.+): ([\d.]+)", run.stdout)}
    assert figures["calls"] >= 300
    assert figures["denials per 100 calls"] == 0
    # With no hold at all, the work would not have put the flow rule to the test.
    assert 0 < figures["holds per 100 calls"] <= 2
