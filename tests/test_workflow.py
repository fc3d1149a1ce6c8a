"""The GitHub workflow names tests one by one, and a moved test must not drop out of it unseen."""

import re

import pytest

from tests.support.programs import ROOT

WORKFLOW = (ROOT / ".github" / "workflows" / "ci.yml").read_text()


@pytest.mark.parametrize("named", sorted(set(re.findall(r"tests/[\w/.:]+", WORKFLOW))))
def test_what_the_workflow_names_exists(named):
    path, _, test = named.partition("::")
    assert (ROOT / path).exists()
    assert not test or f"def {test}(" in (ROOT / path).read_text()
