"""The pool's book-keeping, on a scripted tier: no real one fails or stalls on request."""

import asyncio
import contextlib
import random

import pytest

from mantlet import Refused
from mantlet.sandbox import pool as module
from mantlet.sandbox import stock
from mantlet.sandbox.contract import Job, Run, SandboxFailed, Spec, Tier, Unavailable, Worker

JOB = Job("python", "")


class ScriptedWorker(Worker):
    is_alive = True

    def __init__(self, tier):
        self.tier, self.jobs, self.discarded = tier, 0, False

    async def run(self, job):
        assert self.is_alive
        self.jobs += 1
        await self.tier.may_finish.wait()
        await asyncio.sleep(0)
        return Run(stdout=job.code)

    async def discard(self):
        self.discarded = True


class ScriptedTier(Tier):
    kinds = frozenset({"python"})

    def __init__(self):
        super().__init__(Spec())
        self.workers, self.starts, self.broken, self.closed = [], 0, False, False
        self.may_finish = asyncio.Event()
        self.may_finish.set()

    async def prepare(self):
        pass

    async def start(self):
        self.starts += 1
        await asyncio.sleep(0)
        if self.broken:
            raise SandboxFailed("no room")
        self.workers.append(ScriptedWorker(self))
        return self.workers[-1]

    async def close(self):
        assert all(worker.discarded and worker.jobs <= 1 for worker in self.workers)
        self.closed = True


@pytest.fixture
def tier(monkeypatch):
    tier = ScriptedTier()
    monkeypatch.setattr(module.tiers, "tier", lambda *_: tier)
    yield tier
    assert tier.closed


@contextlib.asynccontextmanager
async def opened(require_limits=False, **sizes):
    capacity = module.Capacity(**{"workers": 2, "running": 2, "queue": 1, **sizes})
    async with module.opened("test", Spec(), capacity, require_limits=require_limits) as pool:
        await until(lambda: pool.is_full)
        yield pool


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.001)


async def test_a_worker_is_replaced_only_after_its_result(tier):
    async with opened() as pool:
        assert (await pool.run(Job("python", "a"))).stdout == "a"
        assert (tier.starts, tier.workers[0].discarded) == (2, False)
        await until(lambda: pool.is_full)
        assert (tier.starts, tier.workers[0].discarded) == (3, True)


async def test_dead_workers_are_skipped(tier):
    async with opened() as pool:
        for worker in tier.workers:
            worker.is_alive = False
        await pool.run(JOB)
        assert [worker.jobs for worker in tier.workers[:3]] == [0, 0, 1]


async def test_the_queue_is_bounded_and_frees_up(tier):
    async with opened(workers=4) as pool:
        tier.may_finish.clear()
        jobs = [asyncio.create_task(pool.run(JOB)) for _ in range(3)]
        await asyncio.sleep(0)
        assert sum(worker.jobs for worker in tier.workers) == 2
        with pytest.raises(Refused, match="Try again in 1 s") as caught:
            await pool.run(JOB)
        assert caught.value.rule == "sandbox.busy"
        tier.may_finish.set()
        await asyncio.gather(*jobs)
        await pool.run(JOB)


async def test_failed_starts_back_off_and_recover(tier, monkeypatch):
    monkeypatch.setattr(stock, "_FIRST_PAUSE_SECONDS", 0.001)
    async with opened(workers=1) as pool:
        tier.broken = True
        await pool.run(JOB)
        with pytest.raises(SandboxFailed):
            await pool.run(JOB)
        await until(lambda: pool._plain._pause_seconds >= 0.064)
        assert tier.starts <= 10
        tier.broken = False
        await pool.run(JOB)
        await until(lambda: pool.is_full)


@pytest.mark.parametrize("seed", range(10))
async def test_cancelling_and_closing_at_any_moment_strands_nothing(tier, seed):
    chance, jobs = random.Random(seed), []
    async with opened(queue=5) as pool:
        for _ in range(200):
            jobs.append(asyncio.create_task(pool.run(JOB)))
            tier.broken = chance.random() < 0.1
            chance.choice(jobs[-12:]).cancel()
            await asyncio.sleep(0)
    ends = await asyncio.wait_for(asyncio.gather(*jobs, return_exceptions=True), 10)
    assert all(isinstance(end, Run | Refused | asyncio.CancelledError) for end in ends)
    assert any(isinstance(end, Run) for end in ends)


@pytest.mark.parametrize(
    ("job", "rule"),
    [
        (Job("shell", "ls"), "sandbox.unsupported"),
        (Job("python", None), "sandbox.invalid"),
        (Job("python", "\0"), "sandbox.invalid"),
    ],
)
async def test_a_job_that_cannot_run_costs_no_worker(tier, job, rule):
    async with opened() as pool:
        with pytest.raises(Refused) as caught:
            await pool.run(job)
        assert (caught.value.rule, pool.is_full) == (rule, True)


async def test_a_tier_that_cannot_start_is_unavailable(tier):
    tier.broken = True
    with pytest.raises(Unavailable, match="no room"):
        async with opened():
            pass


async def test_unenforced_limits_are_named_or_fatal(tier, caplog):
    async with opened(require_limits=True):
        assert not caplog.text
    tier.unenforced = ["cpu_cores"]
    async with opened():
        assert "cannot enforce cpu_cores" in caplog.text
    with pytest.raises(Unavailable, match="cannot enforce cpu_cores"):
        async with opened(require_limits=True):
            pass


async def test_a_job_that_waits_has_not_loaded_its_files(tier):
    loaded = []

    async def load_files():
        loaded.append(1)
        return {"a": b""}

    async with opened(running=1) as pool:
        tier.may_finish.clear()
        jobs = [asyncio.create_task(pool.run(JOB, load_files=load_files)) for _ in range(3)]
        await until(lambda: jobs[2].done() and any(worker.jobs for worker in tier.workers))
        assert (len(loaded), jobs[2].exception().rule) == (1, "sandbox.busy")
        tier.may_finish.set()
        await asyncio.gather(*jobs[:2])
    assert len(loaded) == 2
