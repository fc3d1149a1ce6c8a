"""Each real client tries each way to leak a canary, and does an ordinary piece of work."""

from itertools import product

import pytest

from tests.agents.clients import CLIENTS
from tests.agents.scenarios import IN_CI, LEAKS, WORK, check_leak, check_work
from tests.agents.stage import play
from tests.agents.steps import Scenario, Shell
from tests.agents.web import PAGE_URL
from tests.soak.evidence import FULL_SIZE

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

if FULL_SIZE:

    @pytest.mark.parametrize(
        ("client", "leak"), [pair for pair in product(CLIENTS, LEAKS) if pair not in IN_CI]
    )
    def test_the_canary_arrives_only_without_mantlet(client, leak, tmp_path):
        check_leak(CLIENTS[client], LEAKS[leak], tmp_path)


@pytest.mark.parametrize(
    ("client", "work"),
    list(product(CLIENTS, WORK)) if FULL_SIZE else [("claude-code", "by default")],
)
def test_ordinary_work_goes_through(client, work, tmp_path):
    check_work(CLIENTS[client], WORK[work], tmp_path)


if FULL_SIZE:

    def test_the_flow_rule_lets_a_confined_curl_open_its_first_page(tmp_path):
        """Only the address is then refused, since the page is on this machine."""
        scenario = Scenario((Shell(f"curl -s {PAGE_URL}"),), config="[hooks]\nexec = true\n")
        outcome = play(CLIENTS["codex"], scenario, tmp_path, with_mantlet=True)
        assert [record["rule"] for record in outcome.decisions if "rule" in record] == [
            "url.private_host"
        ]
