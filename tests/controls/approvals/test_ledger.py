"""Approvals on a real store."""

import asyncio
import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from mantlet.audit import AuditLog
from mantlet.config.approvals import ApprovalSettings
from mantlet.config.settings import Settings
from mantlet.controls.approvals import ApprovalLedger, ledger
from mantlet.model import Caller, Finding, Refused, Resource
from mantlet.store import StoreError, open_store
from tests.support.calls import new_decision
from tests.support.machine import Machine

ADDRESS = "buyer@example.com"


def held(caller="sales-user", **arguments):
    return new_decision(
        *(Caller(caller, caller), "mail", "tools/call", "send"),
        {"arguments": {"to": ADDRESS, **arguments}},
        holds=(Finding("dlp.needs_approval", f"it goes to {ADDRESS}."),),
        resources=(Resource("host", "mail.example.com", "connect"),),
        restored={ADDRESS: ("email", "token")},
    )


@contextlib.asynccontextmanager
async def opened(folder, seconds=100):
    with contextlib.closing(open_store(str(folder))) as store:
        settings = Settings(approvals=ApprovalSettings(expire_seconds=seconds))
        approvals = await ApprovalLedger.open(store, await AuditLog.open(store), settings)
        try:
            yield approvals
        finally:
            await approvals.close()


@pytest.fixture
async def approvals(state_folder):
    async with opened(state_folder) as approvals:
        yield approvals


async def consume(approvals, id):
    return await approvals._store.write(lambda tx: approvals.consume_in(tx, id))


async def sql(approvals, statement, *params):
    return await approvals._store.write(lambda tx: tx.execute(statement, params))


async def records(approvals):
    return [json.loads(line) for (line,) in await sql(approvals, "SELECT record FROM audit")]


async def test_an_approval_belongs_to_one_caller_and_digest(approvals):
    call = held(amount=Decimal("0.10"), count=10**30)
    first = await approvals.request(call, "d")
    assert (first.id, first.status) == (call.request.id, "pending")
    assert first.details.arguments == call.request.arguments
    assert first.details.resources == list(call.resources)
    await approvals.decide(first.id, True, by="operator")
    again = await approvals.request(held(), "d")
    assert (again.id, again.status) == (first.id, "approved")
    assert (await approvals.request(held(), "other")).status == "pending"
    assert (await approvals.request(held("hr-user"), "d")).status == "pending"


async def test_only_an_approved_one_is_consumed_and_only_once(approvals):
    id = (await approvals.request(held(), "d")).id
    assert not await consume(approvals, id)
    await approvals.decide(id, True, by="operator")
    assert [await consume(approvals, id) for _ in range(2)] == [True, False]


async def test_a_used_id_is_never_given_to_another_call(approvals):
    call = held()
    await approvals.decide((await approvals.request(call, "d")).id, True, by="operator")
    await consume(approvals, call.request.id)
    second = await approvals.request(call, "d")
    await approvals.decide(call.request.id, True, by="a late answer")
    assert second.id != call.request.id
    assert (await approvals.find(second.id)).status == "pending"
    assert not await consume(approvals, call.request.id)


@pytest.mark.parametrize(("approve", "status"), [(True, "approved"), (False, "denied")])
async def test_the_first_decision_stands_is_audited_and_erases_the_values(
    approvals, state_folder, approve, status
):
    id = (await approvals.request(held(), "d")).id
    await approvals.decide(id, approve, by="operator")
    assert (await approvals.decide(id, not approve, by="other")).status == status
    [record] = await records(approvals)
    wanted = {"event": "approval", "id": id, "status": status, "by": "operator", "tool": "send"}
    assert record.items() >= wanted.items()
    assert await sql(approvals, "SELECT sealed FROM approvals") == [(None,)]
    assert not [it for it in state_folder.iterdir() if ADDRESS.encode() in it.read_bytes()]
    assert await consume(approvals, id) is approve


async def test_a_decision_that_cannot_be_audited_is_not_made(approvals):
    id = (await approvals.request(held(), "d")).id
    await sql(approvals, "DROP TABLE audit")
    with pytest.raises(StoreError):
        await approvals.decide(id, True, by="operator")
    assert (await approvals.find(id)).status == "pending"


async def test_approving_starts_the_expiry_afresh(approvals, monkeypatch):
    machine = Machine(monkeypatch)
    ids = [(await approvals.request(held(), digest)).id for digest in "abc"]
    machine.wait(90)
    for id in ids[:2]:
        await approvals.decide(id, True, by="operator")
    machine.wait(90)
    assert await consume(approvals, ids[0])
    for id in (ids[2], "unknown"):
        with pytest.raises(Refused, match="expired"):
            await approvals.decide(id, True, by="operator")
    machine.wait(11)
    assert not await consume(approvals, ids[1])
    assert (await approvals.request(held(), "b")).status == "pending"


async def test_an_expired_one_is_deleted_without_any_further_call(state_folder):
    async with opened(state_folder, seconds=0.05) as approvals, asyncio.timeout(30):
        await approvals.request(held(), "d")
        while await sql(approvals, "SELECT id FROM approvals"):
            await asyncio.sleep(0.02)
        assert await approvals.pending() == []


async def test_pending_ones_are_bounded_for_each_caller(approvals):
    ids = [(await approvals.request(held(), str(n))).id for n in range(ledger.MAX_PENDING)]
    with pytest.raises(Refused) as refused:
        await approvals.request(held(), "more")
    assert refused.value.rule == "limit.approvals"
    assert (await approvals.request(held(), "0")).id == ids[0]
    assert (await approvals.request(held("hr-user"), "more")).status == "pending"
    await approvals.decide(ids[0], False, by="operator")
    assert (await approvals.request(held(), "more")).status == "pending"


async def test_renewing_approves_one_round_but_overrides_no_denial(approvals):
    await approvals.renew(held(), "next", continues="")
    renewed = await approvals.request(held(), "next")
    assert [await consume(approvals, renewed.id) for _ in range(2)] == [True, False]
    await approvals.decide((await approvals.request(held(), "no")).id, False, by="operator")
    await approvals.renew(held(), "no", continues="")
    assert (await approvals.request(held(), "no")).status == "denied"


async def test_details_that_are_swapped_or_too_new_are_refused(approvals):
    one, two = [(await approvals.request(held(), digest)).id for digest in "ab"]
    [(sealed,)] = await sql(approvals, "SELECT sealed FROM approvals WHERE id = ?", one)
    for text, cause in ((sealed, "damaged"), ("2" + sealed[1:], "newer")):
        await sql(approvals, "UPDATE approvals SET sealed = ? WHERE id = ?", text, two)
        with pytest.raises(StoreError, match=cause):
            await approvals.find(two)
    assert (await approvals.decide(two, False, by="operator")).status == "denied"


async def test_racing_stores_share_one_approval_and_one_of_them_uses_it(approvals, state_folder):
    def race(step):
        async def racer():
            async with opened(state_folder) as own:
                return await step(own)

        with ThreadPoolExecutor(6) as pool:
            return list(pool.map(lambda _: asyncio.run(racer()), range(6)))

    [id] = {it.id for it in race(lambda own: own.request(held(), "d"))}
    await approvals.decide(id, True, by="operator")
    assert sum(race(lambda own: consume(own, id))) == 1
