"""The threat model may cite only tests that exist."""

import re

from tests.support.programs import ROOT

PAGE = (ROOT / "docs" / "threat-model.md").read_text()
CITATION = re.compile(r"`([\w/]+\.py)::(\w+)`")


def test_every_cited_test_exists():
    cited = CITATION.findall(PAGE)
    assert len(cited) == PAGE.count(".py::") > 0
    for file, name in cited:
        source = (ROOT / "tests" / file).read_text()
        assert re.search(rf"(?m)^(async )?def {name}\(", source), f"{file} has no {name}"


def test_every_threat_cites_a_test():
    section = PAGE.split("\n## Threats\n")[1].split("\n## ")[0]
    rows = [line for line in section.splitlines() if line.startswith("|")][2:]
    assert len(rows) >= 10
    assert [row for row in rows if not CITATION.search(row)] == []
