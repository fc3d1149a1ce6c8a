"""What really happens at every limit is what its row, and so the reference, says."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from tests.bounds.rows import GROUPS, PASSES, STOPPED, rows_in
from tests.soak.evidence import FULL_SIZE
from tests.support.programs import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's data"),
]


@pytest.fixture(scope="module")
def rows():
    return [row for group in GROUPS for row in rows_in(group)]


def capped(folder, *arguments):
    """The exit code, and by row what happened at its limit and just past it."""
    command = [sys.executable, "-m", "tests.bounds.capped", *arguments]
    env = {**os.environ, "HOME": str(folder), "TMPDIR": str(folder), "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE)
    return done.returncode, dict(map(json.loads, done.stdout.splitlines()))


def test_no_two_rows_have_one_name(rows):
    assert len({row.what for row in rows}) == len(rows)


def test_the_keys_are_in_the_configs_schema(rows):
    known = set(re.findall(r'"(\w+)": \{', (ROOT / "mantlet.schema.json").read_text()))
    assert {part for row in rows if row.key for part in row.key.split(".")} <= {*known, "TOOL"}


def test_a_row_without_a_probe_names_a_test_that_exists(rows):
    for row in (it for it in rows if it.probe is None):
        file, name = row.tested_by.split("::")
        assert isinstance(row.source, str), row.what
        assert f"def {name}(" in (ROOT / "tests" / file).read_text(), row.what


@pytest.mark.timeout(1800 if FULL_SIZE else 120)
@pytest.mark.parametrize("group", GROUPS)
def test_input_passes_at_each_limit_and_not_past_it(group, tmp_path):
    expected = {row.what: [PASSES, row.rule or STOPPED] for row in rows_in(group) if row.probe}
    code, outcomes = capped(tmp_path, group)
    assert outcomes == expected
    assert code == 0


def test_costly_input_within_the_limits_ends_under_the_caps(tmp_path):
    expected = {row.what: [PASSES, PASSES] for row in rows_in("costs")}
    assert capped(tmp_path, "costs") == (0, expected)


def test_the_caps_stop_a_greedy_row(tmp_path):
    assert capped(tmp_path, "greedy", "1") == (-signal.SIGXCPU, {"Memory": [PASSES, "MemoryError"]})
