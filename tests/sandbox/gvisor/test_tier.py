"""What the gVisor tier does beyond the contract."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from mantlet.sandbox.contract import Job, Limits, Spec, Unavailable
from mantlet.sandbox.gvisor.tier import GvisorTier
from tests.sandbox.tiers import descendants, is_running, prepared
from tests.support.clients import eventually
from tests.support.programs import ROOT, require

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="gVisor needs Linux")]

PATIENT = Limits(timeout_seconds=60, cpu_seconds=60, cpu_cores=2, disk_mb=8)
NOBODY = 65534


async def run_on(tier, kind, code):
    worker = await tier.start()
    try:
        return await worker.run(Job(kind, code))
    finally:
        await worker.discard()


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"platfrom": "kvm"}, "platform, runsc"),
        ({"runsc": "/nowhere/runsc"}, "apt install runsc"),
        ({"runsc": "true"}, "late 2022"),
        ({"platform": "imaginary"}, "imaginary"),
    ],
)
async def test_a_tier_that_cannot_be_had_says_why(options, remedy, tmp_path, monkeypatch):
    require("runsc")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(Unavailable, match=remedy):
        await GvisorTier(Spec(options=options)).prepare()
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
async def test_unexpected_calls_are_counted_and_a_flood_hides_none():
    code = """
import ctypes, socket
libc = ctypes.CDLL(None)
for _ in range(2000):
    libc.unshare(0)
libc.chroot(b"/missing")
with socket.create_server(("127.0.0.1", 0)) as own:
    socket.create_connection(own.getsockname()).close()
"""
    async with prepared("gvisor", Spec(limits=PATIENT)) as tier:
        ran = await run_on(tier, "python", code)
    assert ran.syscalls == {"unshare": 2000, "chroot": 1, "connect": 1}, ran.stderr


@pytest.mark.slow
async def test_ordinary_work_counts_no_calls():
    code = """
import asyncio, getpass, multiprocessing, subprocess, pandas
asyncio.run(asyncio.to_thread(multiprocessing.Lock))
subprocess.run(["bash", "-c", "id; ls -l /usr | sort"], stdout=subprocess.DEVNULL, check=True)
print(pandas.Series([1, 2]).sum())
"""
    spec = Spec(limits=PATIENT, python=require("python", environment="pandas"))
    async with prepared("gvisor", spec) as tier:
        ran = await run_on(tier, "python", code)
    assert (ran.stdout, ran.syscalls) == ("3\n", {}), ran.stderr


@pytest.mark.slow
async def test_shared_memory_is_capped_and_a_worker_leaves_no_files(tmp_path, monkeypatch):
    deep = tmp_path / ("long" * 30)  # too long for a socket's address
    deep.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    async with prepared("gvisor", Spec(limits=PATIENT)) as tier:
        before = set(deep.rglob("*"))
        ran = await run_on(tier, "shell", "head -c 12M /dev/zero >/dev/shm/big")
        starting = asyncio.create_task(tier.start())
        await asyncio.sleep(0.05)
        starting.cancel()
        await asyncio.wait([starting])
        assert set(deep.rglob("*")) == before
    assert "No space left" in ran.stderr
    assert not list(deep.iterdir())


HOLDER = """
import asyncio, json, msgspec, sys
from mantlet.sandbox.contract import Job, Limits, Spec
from mantlet.sandbox.gvisor.tier import GvisorTier

async def main():
    limits = Limits(memory_mb=64, timeout_seconds=60, cpu_seconds=60, cpu_cores=2)
    tier = GvisorTier(Spec(limits=limits, inputs=(sys.argv[1],)))
    await tier.prepare()
    runs = []
    for kind, code in json.loads(sys.argv[2]):
        worker = await tier.start()
        runs.append(await worker.run(Job(kind, code)))
        await worker.discard()
    worker = await tier.start()
    print(msgspec.json.encode([tier.unenforced, *runs]).decode(), flush=True)
    await worker.run(Job("python", "import time; time.sleep(60)"))

asyncio.run(main())
"""


@pytest.fixture
def home():
    """A folder of an ordinary user, with a copy of what the tier imports."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(ROOT / "src/mantlet", folder / "mantlet")
        shutil.copytree(Path(sysconfig.get_path("platlib"), "msgspec"), folder / "msgspec")
        for private in ("tmp", "granted"):
            (folder / private).mkdir(0o700)
        (folder / "granted/data").write_text("given\n")
        if not os.geteuid():
            for path in (folder, *folder.rglob("*")):
                os.chown(path, NOBODY, NOBODY)
        yield folder


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_it_works_for_an_ordinary_user_whose_death_leaves_nothing(home):
    require("runsc")
    is_root = not os.geteuid()
    jobs = [
        ("shell", f"id -u; cat {home}/granted/data; touch {home}/granted/new || unshare true"),
        ("python", "print(len(b'x' * 40_000_000))"),
        ("python", "import time; x = b'x' * 100_000_000; time.sleep(30)"),
    ]
    python = "/usr/bin/python3" if is_root else sys.executable
    with subprocess.Popen(
        [python, "-c", HOLDER, str(home / "granted"), json.dumps(jobs)],
        stdout=subprocess.PIPE,
        cwd=home,
        env={"PATH": os.environ["PATH"], "TMPDIR": str(home / "tmp")},
        **({"user": NOBODY, "group": NOBODY, "extra_groups": []} if is_root else {}),
    ) as holder:
        said = holder.stdout.readline()
        started = descendants(holder.pid)
        holder.kill()
    unenforced, shell, small, large = json.loads(said)
    assert set(unenforced) <= {"cpu_cores"}
    assert (shell["stdout"], shell["syscalls"]) == (f"{NOBODY}\ngiven\n", {"unshare": 1})
    assert (small["stdout"], small["limit"], large["limit"]) == ("40000000\n", None, "memory")
    assert started
    eventually(lambda: not any(map(is_running, started)))
    assert not list((home / "tmp").iterdir())


@pytest.mark.slow
async def test_the_cpu_quota_binds_and_the_start_is_not_charged():
    limits = Limits(cpu_cores=0.2, timeout_seconds=2)
    async with prepared("gvisor", Spec(limits=limits)) as tier:
        if "cpu_cores" in tier.unenforced:
            pytest.skip("this host gives us no cgroup for the CPU")
        ran = await run_on(tier, "python", "while True: pass")
    assert ran.limit == "time"
    assert 0 < ran.cpu_seconds < 0.8


@pytest.mark.slow
async def test_waiting_for_a_core_is_not_counted_as_cpu_time():
    """Twelve processes share the time of one core, as on a busy host."""
    spins = """
import os, time
end = time.time() + 0.9
for _ in range(11):
    if not os.fork():
        break
while time.time() < end: pass
"""
    limits = Limits(cpu_cores=1, cpu_seconds=2.5, timeout_seconds=60)
    async with prepared("gvisor", Spec(limits=limits)) as tier:
        if "cpu_cores" in tier.unenforced:
            pytest.skip("this host gives us no cgroup for the CPU")
        ran = await run_on(tier, "python", spins)
    assert (ran.exit_code, ran.limit, ran.cpu_seconds < 2.5) == (0, None, True)
