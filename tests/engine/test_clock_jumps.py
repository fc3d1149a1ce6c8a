"""Setting the clock lifts no restriction, lengthens no permission and locks nobody out."""

import asyncio
from datetime import timedelta

import pytest

from mantlet.admin.console.access import Access
from mantlet.audit import AuditLog, checkpoints, maintenance, retention
from mantlet.audit.signing import Signer
from mantlet.config.audit import AuditSettings
from mantlet.dlp.tokens import Value
from mantlet.store import open_store
from tests.engine.desk import CALLER, DENIED, HELD, desk_in
from tests.support import vault as vaults
from tests.support.machine import DAY, HOUR, YEAR, Machine
from tests.support.vault import hashicorp_vault  # noqa: F401 - a fixture

either_way = pytest.mark.parametrize("jump", [-DAY, -600, YEAR])


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


@pytest.fixture
async def desk(tmp_path, machine):
    async with desk_in(tmp_path) as desk:
        await desk.read_both()
        yield desk


@either_way
async def test_labels_and_denials_keep_their_time(desk, machine, jump):
    await desk.decide("no", False)
    for by in (jump, -jump):
        machine.set_clock(by)
        await desk.approvals.ledger.sweep()
        assert [await desk.send("no"), await desk.send()] == [DENIED, HELD]
    machine.wait(901)
    assert await desk.send("no") == HELD
    machine.wait(HOUR + 1)
    assert await desk.send() == "ok"


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_day_back_and_forward_again_that_cannot_be_measured(desk, machine, restarts):
    await desk.decide("no", False)
    for by in (-DAY, DAY):
        if restarts:
            machine.restart()
        (machine.set_clock if restarts else machine.wait)(by)
        await desk.approvals.ledger.sweep()
        assert [await desk.send("no"), await desk.send()] == [DENIED, HELD]


@pytest.mark.parametrize("is_off", [False, True])
async def test_a_week_asleep_or_switched_off_is_a_week(desk, machine, is_off):
    await desk.decide("no", False)
    if is_off:
        machine.restart()
    machine.wait(7 * DAY)
    assert await desk.send("no") == "ok"


@pytest.mark.parametrize("restarts", [False, True])
async def test_what_was_decided_while_the_clock_was_ahead_does_not_last(desk, machine, restarts):
    machine.set_clock(YEAR)
    await desk.decide("no", False)
    await desk.decide("yes", True)
    await desk.allow_destination()
    if restarts:
        machine.restart()
    machine.set_clock(-YEAR)
    await desk.approvals.ledger.sweep()
    assert [await desk.send("no"), await desk.send()] == [DENIED, HELD if restarts else "ok"]
    machine.wait(1801)
    assert [await desk.send(it) for it in ("no", "yes", "other")] == [HELD] * 3
    machine.wait(HOUR + 1)
    assert await desk.send() == "ok"


@either_way
async def test_no_permission_is_lengthened(desk, machine, jump):
    await desk.decide("yes", True)
    await desk.allow_destination()
    machine.wait(800)
    machine.set_clock(jump)
    machine.wait(1001)
    assert [await desk.send("yes"), await desk.send("other")] == [HELD, HELD]


@either_way
async def test_rates_and_alerts_keep_their_time(tmp_path, machine, jump):
    async def alerts():
        return [it["name"] for it in (await desk.callers.described())[0]["signals"]]

    async with desk_in(tmp_path, limits={"calls_per_minute": 16}) as desk:
        for id in range(16):
            await desk.call("look", id=id)
        machine.set_clock(jump)
        assert (await desk.call("look"), await alerts()) == ("limit.rate", ["enumeration"])
        machine.wait(61)
        assert await desk.call("look") == "ok"
        machine.wait(900)
        assert await alerts() == []


async def test_a_suspension_has_no_end(desk, machine):
    await desk.callers.suspend(CALLER.id, "ada")
    machine.set_clock(YEAR)
    assert await desk.call("look") == "anomaly.suspended"


@pytest.mark.parametrize(
    "kind", ["state", "memory", pytest.param("hashicorp", marks=pytest.mark.slow)]
)
async def test_a_token_keeps_its_time_when_the_clock_goes_back(tmp_path, request, machine, kind):
    settings = {"vault": kind}
    if kind == "hashicorp":
        settings = vaults.mounted(request.getfixturevalue("hashicorp_vault"))
    async with vaults.opened(tmp_path, **settings) as (vault, _):
        machine.set_clock(YEAR)
        made = await vault.tokenize("ada", "s", b"", [Value("email", "a@example.com")])
        tokens = list(made.values())
        machine.set_clock(-YEAR)
        assert list(await vault.resolve("ada", tokens)) == tokens
        machine.wait(vaults.TTL + 1)
        assert await vault.resolve("ada", tokens) == {}
        await vault.erase_expired()
        assert await vault.resolve("ada", tokens) == {}


def test_a_console_link_and_session_end_on_time(machine):
    access = Access(1)
    session = access.sign_in(access.new_link())
    link, cookies = access.new_link(), {session.name: session.cookie}
    machine.set_clock(-DAY)
    machine.wait(HOUR)
    assert access.sign_in(link) is None
    assert access.session(session.name, cookies) is session
    machine.wait(12 * HOUR)
    assert access.session(session.name, cookies) is None


class TestPruning:
    @pytest.fixture(autouse=True)
    async def _log(self, tmp_path, machine):
        machine.set_clock(-YEAR)  # `datetime.now` is not patched, so it is a year ahead of the log
        self.store = open_store(str(tmp_path))
        self.log, self.signer = await AuditLog.open(self.store), await Signer.open(None, self.store)
        await self.write()
        yield
        self.store.close()

    async def write(self):
        await self.log.append("decision", {})
        await self.store.write(lambda tx: checkpoints.write(tx, "local", self.signer))

    async def left(self):
        rows = await self.store.look_up("SELECT record FROM audit")
        return sum('"decision"' in record for (record,) in rows)

    async def left_after_pruning(self):
        before = await self.store.write(lambda tx: retention.old_before(tx, timedelta(days=30)))
        await retention.prune(self.store, self.signer, before, is_uploading=False)
        return await self.left()

    async def test_a_start_a_year_ahead_prunes_nothing(self, machine, monkeypatch):
        prune, pruned = retention.prune, asyncio.Event()

        async def observed(*arguments, **options):
            await prune(*arguments, **options)
            pruned.set()

        monkeypatch.setattr(retention, "prune", observed)
        machine.set_clock(YEAR)
        async with maintenance.maintained(AuditSettings(retain_days=30), self.store, self.log):
            await asyncio.wait_for(pruned.wait(), 30)
        assert await self.left() == 1

    @pytest.mark.parametrize("restarts", [False, True])
    async def test_a_leap_ages_nothing_but_time_still_does(self, machine, restarts):
        assert await self.left_after_pruning() == 1
        if restarts:
            machine.restart()
        machine.set_clock(YEAR)
        for days, left in ((0, 1), (29, 1), (2, 0)):
            machine.wait(days * DAY)
            assert await self.left_after_pruning() == left

    async def test_a_record_dated_a_year_back_takes_no_others_with_it(self, machine):
        machine.set_clock(-YEAR)
        await self.write()
        machine.set_clock(YEAR)
        assert await self.left_after_pruning() == 2

    async def test_a_machine_that_starts_once_a_week_still_prunes(self, machine, caplog):
        left = []
        for _ in range(11):
            machine.restart()
            machine.wait(7 * DAY)
            left.append(await self.left_after_pruning())
        assert (left[:4], left[-1]) == ([1] * 4, 0)
        assert "7.0 days" in caplog.text

    async def test_nights_switched_off_count(self, machine):
        for _ in range(29):
            machine.restart()
            machine.wait(DAY)
            assert await self.left_after_pruning() == 1
        machine.wait(2 * DAY)
        assert await self.left_after_pruning() == 0
