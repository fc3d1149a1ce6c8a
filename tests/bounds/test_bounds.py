"""docs/limits.md, the source and what really happens agree on every limit."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from tests.bounds.rows import GROUPS, PASSES, rows_in, table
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


def test_the_table_and_the_tests_have_the_same_rows(rows):
    assert sorted(row.what for row in rows) == sorted(table())


def test_the_table_has_the_values_of_the_source(rows):
    stated, named = table(), [row for row in rows if row.source]
    assert {it.what: stated[it.what].value for it in named} == {it.what: it.value for it in named}


def test_the_keys_are_in_the_configs_schema():
    known = set(re.findall(r'"(\w+)": \{', (ROOT / "mantlet.schema.json").read_text()))
    assert {part for it in table().values() if it.key for part in it.key.split(".")} <= {
        *known,
        "TOOL",
    }


def test_a_row_without_a_probe_names_a_test_that_exists(rows):
    for row in (it for it in rows if it.probe is None):
        file, name = row.tested_by.split("::")
        assert row.source, row.what
        assert f"def {name}(" in (ROOT / "tests" / file).read_text(), row.what


@pytest.mark.timeout(1800 if FULL_SIZE else 120)
@pytest.mark.parametrize("group", GROUPS)
def test_input_passes_at_each_limit_and_not_past_it(group, tmp_path):
    stated = table()
    expected = {it.what: [PASSES, stated[it.what].past] for it in rows_in(group) if it.probe}
    code, outcomes = capped(tmp_path, group)
    assert outcomes == expected
    assert code == 0


def test_costly_input_within_the_limits_ends_under_the_caps(tmp_path):
    expected = {row.what: [PASSES, PASSES] for row in rows_in("costs")}
    assert capped(tmp_path, "costs") == (0, expected)


def test_the_caps_stop_a_greedy_row(tmp_path):
    assert capped(tmp_path, "greedy", "1") == (-signal.SIGXCPU, {"Memory": [PASSES, "MemoryError"]})
