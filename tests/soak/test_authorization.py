"""The official conformance suite's authorization scenarios, with Mantlet as the client.

At full size all of them run, and otherwise one of each kind.
"""

import json
import re
import subprocess
import sys

import pytest

from tests.soak.evidence import FULL_SIZE
from tests.support.programs import ROOT, TOOLS, node_env, require

pytestmark = pytest.mark.slow

CLIENT = f"{sys.executable} -m tests.support.conformance_client"
SUITE = TOOLS / "npm/programs/node_modules/@modelcontextprotocol/conformance"
OLDER = ["auth/2025-03-26-oauth-metadata-backcompat", "auth/2025-03-26-oauth-endpoint-fallback"]
SAMPLE = [
    "auth/metadata-default",
    "auth/basic-cimd",
    "auth/scope-step-up",
    "auth/iss-wrong-issuer",
    OLDER[1],
]


def required():
    """The suite's own list for the newest revision, which includes that of the one before."""
    file = SUITE / "requirements" / "2026-07-28.yaml"
    listed = re.search(r"^client:\n((?: .*\n)+)", file.read_text(), re.MULTILINE)[1]
    return re.findall(r"- (auth/\S+)", listed)


def test_the_suite_requires_what_the_manual_says():
    require("conformance")
    assert len(required()) == 25
    assert set(SAMPLE) <= {*required(), *OLDER}


# Each runs in the suite's default revision for it, so both generations have their turn.
@pytest.mark.parametrize("scenario", [*required(), *OLDER] if FULL_SIZE else SAMPLE)
def test_the_scenario_passes(scenario, tmp_path):
    options = ["--scenario", scenario, "--timeout", "55000", "--output-dir", tmp_path]
    command = [require("conformance"), "client", "--command", CLIENT, *options]
    run = subprocess.run(command, env=node_env(), cwd=ROOT, capture_output=True, text=True)

    [report] = tmp_path.rglob("checks.json")
    checks, said = json.loads(report.read_text()), report.with_name("stdout.txt").read_text()
    assert not [check for check in checks if check["status"] in ("FAILURE", "WARNING")], said
    assert any(check["status"] == "SUCCESS" for check in checks), said
    assert "Traceback" not in report.with_name("stderr.txt").read_text()
    assert run.returncode == 0, run.stdout
