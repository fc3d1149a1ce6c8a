"""The official conformance suite, run through `mantlet serve` against our fixture server."""

import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import listening, serving
from tests.support.programs import ROOT, node_env, require

pytestmark = pytest.mark.slow

FIXTURE = [sys.executable, str(ROOT / "tests" / "servers" / "conformance.py")]
REQUIRED = {"2025-11-25": 30, "2026-07-28": 37}

# The suite runs these without scoring them. The fixture passes them, so Mantlet must as well.
ALSO_PASSED = {
    "2025-11-25": ["server-session-lifecycle"],
    "2026-07-28": ["http-header-validation", "http-custom-header-server-validation"],
}


@contextlib.contextmanager
def endpoint(route, folder):
    with contextlib.ExitStack() as stack:
        if route == "stdio":
            upstream = f"command = {json.dumps(FIXTURE)}"
        else:
            url = stack.enter_context(listening([*FIXTURE, "--port", "{port}"])).url
            upstream = f'url = "{url}"'
        if route != "direct":
            config = folder / "mantlet.toml"
            config.write_text(f"[servers.fixture]\n{upstream}\n")
            url = stack.enter_context(serving(config))
        yield url


def required_scenarios(suite, revision):
    """The list that the suite itself ships for this revision."""
    text = (Path(suite).resolve().parents[1] / "requirements" / f"{revision}.yaml").read_text()
    return re.findall(r"- (\S+)", re.search(r"^server:\n((?: .*\n)+)", text, re.MULTILINE)[1])


def faults(results, scenario):
    """What went wrong in a scenario. A warning counts: the fixture alone draws none."""
    reports = list(results.glob(f"server-{scenario}-[0-9][0-9][0-9][0-9]-*/checks.json"))
    checks = [check for report in reports for check in json.loads(report.read_text())]
    found = [
        f"{check['status']} {check['id']}: {check.get('errorMessage', check['description'])}"
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ]
    # Some scenarios accept any text or any tool error, so a refusal would pass for an answer.
    # Only messages that the suite malforms on purpose may be refused.
    rules = re.findall(r'"rule": "([^"]+)"', json.dumps(checks))
    found += [f"refused by {rule}" for rule in rules if not rule.startswith("wire.")]
    return found or ([] if any(c["status"] == "SUCCESS" for c in checks) else ["no check passed"])


# "direct" leaves Mantlet out, to tell a fault of the fixture from a fault of the relay.
@pytest.mark.parametrize("route", ["direct", "stdio", "http"])
@pytest.mark.parametrize("revision", REQUIRED)
def test_every_required_scenario_passes(revision, route, tmp_path):
    suite, results = require("conformance"), tmp_path / "results"
    with endpoint(route, tmp_path) as url:
        run = subprocess.run(
            [suite, "server", "--url", url, "--requirements", revision, "--output-dir", results],
            env=node_env(),
            capture_output=True,
            text=True,
        )

    required = required_scenarios(suite, revision)
    found = {name: faults(results, name) for name in required + ALSO_PASSED[revision]}
    failed = {name: reasons for name, reasons in found.items() if reasons}
    assert not failed, f"{json.dumps(failed, indent=2)}\n{run.stderr}"
    assert sum(not found[name] for name in required) == REQUIRED[revision]
    assert run.returncode == 0, run.stdout
