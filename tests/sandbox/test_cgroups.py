"""Real cgroups where this host gives us some. Version 2 is also run on a stand-in folder, which
shows what is read and written, and not that a kernel enforces it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from mantlet.sandbox import cgroups as module
from mantlet.sandbox.cgroups import Cgroups
from mantlet.sandbox.contract import Limits, Run, SandboxFailed
from tests.sandbox.tiers import is_running
from tests.support.clients import eventually

PYTHON = [sys.executable, "-S", "-c"]


@pytest.fixture
async def cgroups():
    opened = await Cgroups.open()
    if opened.unenforced:
        await opened.close()
        pytest.skip("needs cgroups: run as root, or under `systemd-run --scope -p Delegate=yes`")
    yield opened
    await opened.close()
    assert not any(folder.exists() for folder in opened._versions)


async def observed(cgroups, code, **limits):
    group = cgroups.create(Limits(**limits))
    ended = subprocess.run(group.wrap([*PYTHON, code]), capture_output=True, text=True, check=False)
    run = Run(exit_code=ended.returncode, stdout=ended.stdout)
    group.observe(run)
    await group.remove()
    assert not any(folder.exists() for folder in group._versions)
    return run


async def test_cpu_time_counts_since_it_was_last_observed(cgroups):
    group = cgroups.create(Limits())
    subprocess.run(group.wrap([*PYTHON, "pass"]), check=True)
    assert (group.limit_broken(0), group.limit_broken(60)) == ("cpu", None)
    first, second = Run(), Run()
    group.observe(first)
    group.observe(second)
    assert first.cpu_seconds > second.cpu_seconds
    assert group.limit_broken(first.cpu_seconds) is None
    await group.remove()


async def test_ordinary_work_is_counted_beneath_our_own_cgroup(cgroups):
    run = await observed(cgroups, "b'x' * (30 << 20); print(open('/proc/self/cgroup').read())")
    assert (run.exit_code, run.limit) == (0, None)
    assert run.peak_memory_bytes > 30 << 20
    assert run.cpu_seconds > 0
    ours = Path("/proc/self/cgroup").read_text().split()
    assert run.stdout.split() != ours
    for own, theirs in zip(ours, run.stdout.split(), strict=True):
        assert theirs.startswith(own.removesuffix("/mantlet-main"))


FORKS = "import os, time\nfor _ in range(9): os.fork() or (os.closerange(0, 3), time.sleep(60))"


@pytest.mark.parametrize(
    ("code", "limits", "limit"),
    [
        ("b'x' * (99 << 20)", {"memory_mb": 32}, "memory"),
        (FORKS, {"processes": 4}, "processes"),
        ("1 / 0", {}, None),
    ],
)
async def test_a_failure_is_put_down_to_its_limit(cgroups, code, limits, limit):
    run = await observed(cgroups, code, **limits)
    assert run.exit_code != 0
    assert run.limit == limit


@pytest.mark.parametrize(("seconds", "cores", "throttled"), [(0.1, 0.5, 0), (0.1, 0.05, 1)])
@pytest.mark.slow
async def test_only_what_exceeds_a_seconds_share_is_throttled(cgroups, seconds, cores, throttled):
    group = cgroups.create(Limits(cpu_cores=cores))
    spin = f"import time\nwhile time.process_time() < {seconds * (1 + throttled)}: pass"
    subprocess.run(group.wrap([*PYTHON, spin]), check=True)
    stat = (group._folders["cpu"] / "cpu.stat").read_text()
    assert ("nr_throttled 0\n" not in stat) == throttled


async def test_a_process_is_added_with_its_children_and_ended_with_the_group(cgroups):
    group = cgroups.create(Limits())
    with subprocess.Popen(["sh", "-c", "sleep 60 & echo $!; wait"], stdout=subprocess.PIPE) as sh:
        grandchild = int(sh.stdout.readline())
        group.add(sh.pid)
        await group.remove()
    assert not is_running(grandchild)
    with pytest.raises(SandboxFailed):
        group.add(os.getpid())


async def test_a_command_that_cannot_join_does_not_run(cgroups):
    group = cgroups.create(Limits())
    await group.remove()
    ended = subprocess.run(group.wrap(["echo", "ran"]), capture_output=True, check=False)
    assert (ended.returncode, ended.stdout) == (125, b"")


HOLDER = """
import asyncio, subprocess, time
from mantlet.sandbox.cgroups import Cgroups, Limits
cgroups = asyncio.run(Cgroups.open())
child = subprocess.Popen(["sleep", "60"])
cgroups.create(Limits()).add(child.pid)
print(child.pid, *cgroups._versions, flush=True)
time.sleep(60)
"""


async def test_nothing_outlives_our_own_death(cgroups):
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdout=subprocess.PIPE) as holder:
        pid, *folders = holder.stdout.readline().split()
        assert all(map(os.path.isdir, folders))
        holder.kill()
    eventually(lambda: not is_running(int(pid)) and not any(map(os.path.exists, folders)))


FILES = "cgroup.procs cgroup.subtree_control cpu.max memory.max memory.swap.max pids.max"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A delegated version 2 cgroup that holds only us. New folders get a kernel's files."""
    home = tmp_path / "cgroup fs" / "app.scope"
    for folder in (home, tmp_path / "self"):
        folder.mkdir(parents=True)
    mount = str(home.parent).replace(" ", r"\040")
    (tmp_path / "self/cgroup").write_text("0::/app.scope\n")
    (tmp_path / "self/mountinfo").write_text(f"1 0 0:1 / {mount} rw shared:9 - cgroup2 none rw\n")
    (home / "cgroup.controllers").write_text("cpu io memory pids\n")
    (home / "cgroup.subtree_control").touch()
    (home / "cgroup.procs").write_text(f"{os.getpid()}\n")

    def mkdir(folder, **_):
        os.mkdir(folder)
        for name in FILES.split():
            (folder / name).touch()

    monkeypatch.setattr(module, "_PROC", tmp_path)
    monkeypatch.setattr(module, "_is_delegated", lambda folder: folder == home)
    monkeypatch.setattr(module, "_SWEEP", ":")  # the numbers in these files are not its to end
    monkeypatch.setattr(Path, "mkdir", mkdir)
    return home


async def test_version_2_on_a_stand_in(home):
    cgroups = await Cgroups.open()
    group = cgroups.create(Limits(memory_mb=10, processes=5), 2, 1)
    await cgroups.close()
    [folder] = home.glob("mantlet-*/1")
    assert cgroups.unenforced == []
    assert (home / "mantlet-main/cgroup.procs").read_text() == str(os.getpid())
    for parent in (home, folder.parent):
        assert (parent / "cgroup.subtree_control").read_text() == "+cpu +memory +pids"
    written = [(folder / name).read_text() for name in FILES.split()[2:]]
    assert written == ["500000 1000000", str(12 << 20), "0", "6"]
    assert str(folder / "cgroup.procs") in group.wrap(["true"])

    (folder / "memory.events").write_text("oom 2\noom_kill 1\noom_group_kill 0\n")
    (folder / "memory.peak").write_text(f"{12 << 20}\n")
    (folder / "cpu.stat").write_text("usage_usec 1500000\nuser_usec 7\n")
    run = Run(exit_code=137)
    group.observe(run)
    assert (run.limit, run.peak_memory_bytes, run.cpu_seconds) == ("memory", 10 << 20, 1.5)


async def test_a_controller_that_is_not_delegated_is_named(home):
    (home / "cgroup.controllers").write_text("memory pids\n")
    cgroups = await Cgroups.open()
    await cgroups.close()
    assert cgroups.unenforced == ["cpu_cores"]


@pytest.mark.parametrize("why", ["not delegated", "shared", "no cgroups"])
async def test_a_cgroup_that_is_not_ours_alone_is_left_as_it_is(home, monkeypatch, tmp_path, why):
    if why == "shared":
        (home / "cgroup.procs").write_text(f"{os.getpid()}\n{os.getppid()}\n")
    elif why == "no cgroups":
        (tmp_path / "self/cgroup").unlink()
    else:
        monkeypatch.setattr(module, "_is_delegated", lambda _: False)
    before = {file: file.read_text() for file in home.iterdir()}
    cgroups = await Cgroups.open()
    group = cgroups.create(Limits())
    assert group.wrap(["true"]) == ["true"]
    await group.remove()
    await cgroups.close()
    assert cgroups.unenforced == ["cpu_cores", "memory_mb", "processes"]
    assert {file: file.read_text() for file in home.iterdir()} == before
