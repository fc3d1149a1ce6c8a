"""What `print(1)` costs in each sandbox tier, beside starting plain Python to run it.

Cold is from starting a worker, its image already built, to the result. Ready is with one started
ahead and the machine at rest. The sustained rate includes starting and clearing away every worker.
"""

import argparse
import asyncio
import subprocess
import sys
import time
from pathlib import Path

from harness.timing import machine, percentile, table

from mantlet.config.sandbox import SandboxKeys
from mantlet.sandbox import pool, tiers
from mantlet.sandbox.contract import Job, Spec, Unavailable

JOB = Job("python", "print(1)")
PLAIN = [sys.executable, "-I", "-c", JOB.code]  # this environment has no start-up hooks to speak of
DEFAULTS = SandboxKeys()
CAPACITY = pool.Capacity(workers=DEFAULTS.workers, running=DEFAULTS.running, queue=DEFAULTS.queue)
HEADING = (
    *("Tier", "Cold ms", "Ready p50 ms", "Ready p99 ms", "Samples"),
    *("Plain Python p50 ms", "p50 ratio", "Runs a second"),
)


async def timed(runner):
    start = time.perf_counter()
    run = await runner.run(JOB)
    seconds = time.perf_counter() - start
    if (run.stdout, run.exit_code) != ("1\n", 0):
        sys.exit(f"print(1) gave {run}")
    return seconds


def plain():
    start = time.perf_counter()
    subprocess.run(PLAIN, capture_output=True, check=True)
    return time.perf_counter() - start


def turns(most, seconds):
    """Up to `most`, but once `seconds` have passed, no more than three."""
    end = time.monotonic() + seconds
    for turn in range(most):
        if turn >= 3 and time.monotonic() > end:
            return
        yield turn


async def cold(tier):
    start = time.perf_counter()
    worker = await tier.start()
    try:
        await timed(worker)
        return time.perf_counter() - start
    finally:
        await worker.discard()


async def at_rest(workers):
    async with asyncio.timeout(300):
        while not workers.is_full:
            await asyncio.sleep(0.005)


async def sustained(workers, seconds):
    """From a full pool to a full pool, so that no start goes unpaid."""

    async def caller():
        return len([await timed(workers) for _ in turns(sys.maxsize, seconds)])

    await at_rest(workers)
    start = time.perf_counter()
    runs = sum(await asyncio.gather(*(caller() for _ in range(CAPACITY.running))))
    await at_rest(workers)
    return runs / (time.perf_counter() - start)


def spec_for(name):
    """The microVM boots the kernel that `scripts/test.py` unpacks, if it is there."""
    kernel = next(Path(__file__).parents[1].glob(".tools/kernel/boot/vmlinuz-*"), None)
    return Spec(options={"kernel": str(kernel)} if kernel and name == "microvm" else {})


async def measure(name, samples, seconds):
    async with pool.opened(name, spec_for(name), CAPACITY, require_limits=False) as workers:
        await at_rest(workers)
        colds = [await cold(workers.tier) for _ in turns(20, seconds)]
        ready, peer = [], []
        for _ in turns(samples, seconds):
            await at_rest(workers)
            peer.append(plain())
            ready.append(await timed(workers))
        rate = await sustained(workers, seconds / 3)
    p50, p99, base = percentile(ready, 50), percentile(ready, 99), percentile(peer, 50)
    return (
        *(name, f"{percentile(colds, 50) * 1000:.0f}", f"{p50 * 1000:.2f}", f"{p99 * 1000:.2f}"),
        *(str(len(ready)), f"{base * 1000:.1f}", f"{p50 / base:.2f}", f"{rate:.1f}"),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tier", action="append", choices=list(tiers.TIERS), help="default: all")
    parser.add_argument("--samples", type=int, default=200, help="ready runs for each tier")
    parser.add_argument("--seconds", type=float, default=30, help="when to cut a slow tier short")
    args = parser.parse_args()
    print(machine(), end="\n\n")
    rows = [HEADING]
    for name in args.tier or tiers.TIERS:
        try:
            rows.append(asyncio.run(measure(name, args.samples, args.seconds)))
        except Unavailable as error:
            print(f"{name} is left out: {error}", end="\n\n")
    print(table(rows))
    print("\nWith fewer than 100 samples, p99 is the slowest run.")


if __name__ == "__main__":
    main()
