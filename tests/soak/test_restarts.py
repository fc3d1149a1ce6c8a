"""Rolling restarts, again and again, under the official clients."""

import pytest

from tests.replicas.rolling import CLIENTS, roll
from tests.soak.evidence import FULL_SIZE

if FULL_SIZE:  # tests/replicas has the small run

    @pytest.mark.slow
    @pytest.mark.timeout(1800)
    def test_no_call_fails_through_many_rolling_restarts(tmp_path, postgres, monkeypatch):
        passed = roll(tmp_path, postgres.create_database(), monkeypatch, restarts=25)
        print(dict(passed))
        assert set(passed) == set(CLIENTS)
