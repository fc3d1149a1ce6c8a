"""Getting a tier for a test, and seeing what it leaves behind."""

import contextlib
from pathlib import Path

import msgspec
import pytest

from mantlet.sandbox import tiers
from mantlet.sandbox.contract import Unavailable
from tests.support.programs import TOOLS

TIERS = list(tiers.TIERS)


def scale(name):
    """How much slower than the host a tier may be. Without KVM, the microVM is emulated."""
    return 12 if name == "microvm" else 3


def in_soak(*values):
    """A case that only `scripts/soak.py` runs, since a quicker tier shows the same."""
    return pytest.param(*values, marks=pytest.mark.soak)


def guest_kernel():
    """The kernel that `scripts/test.py` unpacks."""
    for kernel in TOOLS.glob("kernel/boot/vmlinuz-*"):
        return kernel
    pytest.skip("there is no guest kernel; `python3 scripts/test.py` unpacks one")


@contextlib.asynccontextmanager
async def prepared(name, spec):
    if name == "microvm":
        options = {"kernel": str(guest_kernel()), **spec.options}
        spec = msgspec.structs.replace(spec, options=options)
    tier = tiers.tier(name, spec)
    try:
        await tier.prepare()
    except Unavailable as error:
        pytest.skip(str(error))
    try:
        yield tier
    finally:
        await tier.close()


def _stat(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None


def is_running(pid):
    stat = _stat(pid)
    return stat is not None and stat[0] != "Z"


def descendants(ancestor):
    stats = {int(it.name): _stat(it.name) for it in Path("/proc").iterdir() if it.name.isdigit()}
    parents = {pid: int(stat[1]) for pid, stat in stats.items() if stat and stat[0] != "Z"}
    found = {ancestor}
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return found - {ancestor}
