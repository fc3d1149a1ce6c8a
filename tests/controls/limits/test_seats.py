import asyncio
from contextlib import closing

import pytest

from mantlet.config.limits import Limits
from mantlet.config.settings import Settings
from mantlet.controls.limits import LimitsStage, seats
from mantlet.mcp_calls import new_request
from mantlet.model import Caller, Refused
from mantlet.store import open_store

LIMITED = LimitsStage(Settings(limits=Limits(concurrent_calls=1)))


def call():
    return new_request(Caller("id", "ana"), "s", "tools/call", "echo", {})


def test_only_a_limit_that_the_config_sets_needs_a_seat():
    assert LimitsStage(Settings()).shared_quotas(call()) == ()
    assert [quota.limit for quota in LIMITED.shared_quotas(call())] == [1]


@pytest.mark.slow
async def test_a_long_call_keeps_its_seat_past_the_lease(state_folder, monkeypatch):
    monkeypatch.setattr(seats, "LEASE_SECONDS", 1)
    with closing(open_store(str(state_folder))) as store:
        shared, long = seats.SharedSeats(store), call()

        async def take(request):
            quotas = LIMITED.shared_quotas(request)
            await store.write(lambda tx: shared.take_in(tx, request, quotas))

        await take(long)
        shared.keep(long)
        await asyncio.sleep(2.1)
        with pytest.raises(Refused, match="1 calls at once"):
            await take(call())
        shared.let_lapse(long)
        await store.write(lambda tx: shared.give_back_in(tx, long))
        await take(call())
