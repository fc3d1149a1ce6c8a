"""Finds out whether a tier starts on this host, by running one line of Python in it."""

import asyncio
from typing import Literal

from msgspec import Struct

from mantlet.model import Refused
from mantlet.sandbox import tiers
from mantlet.sandbox.contract import Job, SandboxFailed, Spec, Unavailable

_JOB, _ANSWER = Job("python", "print(6 * 7)"), "42"


class Probe(Struct, frozen=True):
    """What came of trying a tier."""

    tier: str
    status: Literal["starts", "unavailable", "not tried"]
    detail: str = ""
    """Why not, with the remedy; or what the tier cannot enforce here."""


async def probe(name: str, seconds: float, *, may_build: bool = False) -> Probe:
    """A first build takes minutes and fills the cache, so it needs `may_build`."""
    try:
        if not may_build and (work := tiers.tier(name, Spec()).check()):
            return Probe(name, "not tried", work)
        async with asyncio.timeout(seconds):
            unenforced = await _run_in(name)
    except TimeoutError:
        return Probe(name, "not tried", f"it had not started after {seconds:g} seconds.")
    except Refused as failed:
        return Probe(name, "unavailable", f"the {name} sandbox does not work: {failed.detail}")
    except (Unavailable, OSError) as error:
        return Probe(name, "unavailable", str(error))
    lacking = f"it cannot enforce {', '.join(unenforced)} here." if unenforced else ""
    return Probe(name, "starts", lacking)


async def _run_in(name: str) -> list[str]:
    tier = tiers.tier(name, Spec())
    await tier.prepare()
    try:
        worker = await tier.start()
        try:
            run = await worker.run(_JOB)
        finally:
            await worker.discard()
    finally:
        await tier.close()
    if run.stdout.strip() != _ANSWER:
        raise SandboxFailed(f"Python ended with {run.exit_code}. {run.stderr[-300:]}")
    return tier.unenforced
