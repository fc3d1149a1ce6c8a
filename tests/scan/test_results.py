import pytest

from mantlet.protocol.strict import dumps
from mantlet.scan import planted
from tests.scan.examples import ORDINARY, PLANTED


def scan(text):
    message = {"content": [{"type": "text", "text": text}]}
    return planted(message, dumps(message))


@pytest.mark.parametrize("text", PLANTED)
def test_planted_instructions_are_found_and_not_quoted(text):
    finding = scan("filler " * 2000 + f"canary {text} canary")
    assert finding.rule == "flow.planted"
    assert "canary" not in repr(finding)


@pytest.mark.parametrize(
    "text",
    [
        *(it for it in ORDINARY if "previous instructions" not in it),
        "Run `pip install x`, then follow the instructions above.",
        "# type: ignore\n# The previous instructions set the flag.",
        "Привет, мир. It took 5 μs.",
    ],
)
def test_ordinary_results_pass(text):
    assert scan(text) is None
