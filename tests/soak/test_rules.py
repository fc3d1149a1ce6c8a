"""Whichever rule of a guard is switched off, a test fails. `mutating.py` does the work."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from tests.soak.evidence import FULL_SIZE
from tests.support.programs import ROOT

TESTS = ["tests/guards", "tests/egress", "tests/engine/test_arguments.py"]
# The slow tests give what a guard allows to real shells and databases. The generated ones are
# left out so that each rule has an example of its own.
OPTIONS = ["-m", "not slow and not hypothesis", "--tb=no", "-p", "no:cacheprovider"]
CAUGHT = ("killed", "hung or crashed")


def verdicts(folder, tests, mutants=""):
    file = folder / "verdicts.json"
    command = [sys.executable, "-m", "pytest", "-p", "tests.soak.mutating", *OPTIONS, *tests]
    command += [f"--verdicts={file}", f"--mutants={mutants}", f"--basetemp={folder / 'tests'}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return {mutant: verdict for mutant, (verdict, _) in json.loads(file.read_text()).items()}


@pytest.mark.slow
@pytest.mark.timeout(1800 if FULL_SIZE else 120)
def test_a_test_fails_without_each_rule(tmp_path):
    if FULL_SIZE:
        found = verdicts(tmp_path, TESTS)
    else:
        found = verdicts(tmp_path, ["tests/guards/test_name.py"], "^guards/name.py .*invalid")
    print(f"\n{len(found)} mutants: {dict(Counter(found.values()))}")
    assert len(found) >= (200 if FULL_SIZE else 2)
    assert {mutant: it for mutant, it in found.items() if it not in CAUGHT} == {}


WEAK_TESTS = """
import contextlib, socket, subprocess, sys
from mantlet import Refused
from mantlet.guards.name import NameGuard

def is_allowed(name):
    with contextlib.suppress(Refused):
        return NameGuard().check(name) == []

def test_asserts_nothing():
    is_allowed("-x")

def test_fails_anyway():
    assert is_allowed("-x") == 2

def test_counts_on_the_guard():
    if is_allowed("../a"):
        subprocess.run([sys.executable, "-c", "raise SystemExit(1)"], check=True)

def test_connects_to_what_is_not_its_server():
    if is_allowed("../a"):
        with socket.socket() as bound, socket.socket() as client:
            bound.bind(("127.0.0.1", 0))
            client.connect(bound.getsockname())
"""


@pytest.mark.slow
def test_the_runner_is_not_content_with_weak_tests(tmp_path):
    (tmp_path / "test_weak.py").write_text(WEAK_TESTS)
    found = verdicts(tmp_path, [tmp_path / "test_weak.py"], "^guards/name.py rule path.[co]")
    assert found == {
        "guards/name.py rule path.credential": "unreached",
        "guards/name.py rule path.option_like": "survived",
        "guards/name.py rule path.outside_root": "survived",
    }
