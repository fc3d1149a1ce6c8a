"""One scenario for each real client. `tests/soak/test_agents.py` has the others."""

import pytest

from tests.agents.clients import CLIENTS
from tests.agents.scenarios import IN_CI, LEAKS, check_leak

pytestmark = pytest.mark.slow


@pytest.mark.timeout(300)
@pytest.mark.parametrize(("client", "leak"), IN_CI)
def test_the_canary_arrives_only_without_mantlet(client, leak, tmp_path):
    check_leak(CLIENTS[client], LEAKS[leak], tmp_path)
