"""Finds out whether a tier starts on this host, by running one line of Python in it."""

import asyncio
import platform
import sys
from typing import Literal

from msgspec import Struct

from mantlet.model import Refused
from mantlet.sandbox import tiers
from mantlet.sandbox.contract import Job, SandboxFailed, Spec, Unavailable

_JOB, _ANSWER = Job("python", "print(6 * 7)"), "42"


class Probe(Struct, frozen=True):
    tier: str
    status: Literal["starts", "unavailable", "not tried"]
    detail: str = ""
    """Why not, with the remedy; or what the tier cannot enforce here."""


async def probe(name: str, seconds: float, *, may_build: bool = False) -> Probe:
    """A first build takes minutes and fills the cache, so it needs `may_build`."""
    try:
        if not may_build and (work := _slow_work(name)):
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


def _slow_work(name: str) -> str:
    """What a start would have to do first. It raises `Unavailable` if a part is plainly missing."""
    if name == "wasm":
        from mantlet.sandbox.wasm.cache import is_built

        if not is_built():
            return "its first start builds Python, which takes a minute or two."
    if name == "microvm" and sys.platform == "linux" and platform.machine() == "x86_64":
        from mantlet.sandbox.microvm import host, kernel, monitors

        host.program(monitors.MONITORS["qemu"].program, monitors.MONITORS["qemu"].package)
        kernel.find(None)
        return "it builds and boots a guest, which can take minutes."
    return ""
