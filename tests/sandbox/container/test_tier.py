"""What only the container tier has, on a real Podman."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from mantlet.sandbox.container.tier import ContainerTier
from mantlet.sandbox.contract import Job, Limits, Spec, Unavailable
from tests.sandbox.tiers import prepared
from tests.support.clients import eventually
from tests.support.programs import path_for_anyone, require

NOBODY = 65534
SYSTEM_PYTHON = "/usr/bin/python3"
LIMITS = Limits(timeout_seconds=30)


def podman(*arguments):
    command = [require("podman"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def traces_of(pid):
    """The containers that a process has made, and every program that mentions one."""
    mark = f"mantlet-{pid}-"
    lines = podman("ps", "--all", "--external", "--format={{.Names}}").split()
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            lines.append(file.read_text(errors="replace"))
    return [line[:200] for line in lines if mark in line]


def on_podman(options=None, **spec):
    require("podman")
    options = {"engine": "podman", **(options or {})}
    return prepared("container", Spec(limits=LIMITS, options=options, **spec))


async def run_on(tier, code, kind="python"):
    worker = await tier.start()
    try:
        return await worker.run(Job(kind, code))
    finally:
        await worker.discard()


@pytest.mark.parametrize(
    ("spec", "remedy"),
    [
        (Spec(options={"img": "x"}), "It has: engine, image, runtime"),
        (Spec(options={"engine": "lxc"}), "Use podman or docker"),
        (Spec(options={"image": "x"}, python=SYSTEM_PYTHON), "not both"),
        (Spec(inputs=("/no/such/folder",)), "does not exist"),
        (Spec(), "apt install podman"),
    ],
)
async def test_a_mistake_is_refused_with_its_remedy(spec, remedy, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unavailable, match=remedy):
        await ContainerTier(spec).prepare()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "folder", "remedy"),
    [
        ({"image": "localhost/absent"}, "in", "Run `podman pull localhost/absent`"),
        ({"runtime": "absent"}, "in", "with the runtime absent"),
        ({}, "in,readonly=false", "Rename it"),
    ],
)
async def test_what_podman_cannot_do_is_refused(options, folder, remedy, tmp_path):
    require("podman")
    (tmp_path / folder).mkdir()
    spec = Spec(options={"engine": "podman", **options}, inputs=(str(tmp_path / folder),))
    with pytest.raises(Unavailable, match=remedy):
        await ContainerTier(spec).prepare()
    assert not traces_of(os.getpid())


@pytest.mark.slow
async def test_ordinary_work_runs_without_the_hosts_proxy(tmp_path, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://proxy.invalid")
    (folder := tmp_path / "sales é=1").mkdir()
    (folder / "data").write_text("given")
    code = f"""
import multiprocessing, os
if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        absolute = pool.map(abs, [-1])
    print(absolute, open({str(folder / "data")!r}).read(), os.getenv("https_proxy"))
"""
    async with on_podman(inputs=(str(folder),)) as tier:
        ran = await run_on(tier, code)
    assert ran.stdout == "[1] given None\n", ran.stderr
    assert not traces_of(os.getpid())


@contextlib.contextmanager
def image_of_system_python(folder, *changes):
    """A real image with no registry: the system's Python, and the libraries that it links."""
    asks = "import _ctypes, os; print(os.path.dirname(os.__file__), _ctypes.__file__)"
    library, extension = subprocess.check_output([SYSTEM_PYTHON, "-c", asks], text=True).split()
    linked = subprocess.check_output(["ldd", SYSTEM_PYTHON, extension], text=True).split()
    with tarfile.open(folder / "image.tar", "w", dereference=True) as tar:
        for path in {SYSTEM_PYTHON, *(it for it in linked if it[0] == "/" and it[-1] != ":")}:
            tar.add(path)
        unneeded = ("__pycache__", "config-", "/test")
        tar.add(library, filter=lambda it: None if any(w in it.name for w in unneeded) else it)
    name = f"localhost/mantlet-test:{uuid.uuid4().hex}"
    podman("import", *(f"--change={it}" for it in changes), str(folder / "image.tar"), name)
    try:
        yield name
    finally:
        podman("rmi", name)


@pytest.mark.slow
async def test_an_image_brings_its_own_python_and_sees_only_what_is_granted(tmp_path):
    (granted := tmp_path / "granted").mkdir()
    (granted / "data").write_text("given")
    (granted / "key").write_text("canary")
    code = f"""
import os, sys
os.chdir({str(granted)!r})
print(sys.executable, os.path.exists("/usr/bin/env"), open("data").read() + open("key").read())
"""
    shown = {"inputs": (str(granted),), "protected": (str(granted / "key"),)}
    with image_of_system_python(tmp_path, "ENTRYPOINT /absent", "USER 0") as image:
        async with on_podman({"image": image}, **shown) as tier:
            ran = await run_on(tier, code + "print(os.getuid() > 0)")
    assert ran.stdout == f"{SYSTEM_PYTHON} False given\nTrue\n", ran.stderr


@pytest.mark.slow
async def test_an_image_with_a_volume_is_refused(tmp_path):
    with (
        image_of_system_python(tmp_path, "VOLUME /data") as image,
        pytest.raises(Unavailable, match="VOLUME"),
    ):
        await ContainerTier(Spec(options={"engine": "podman", "image": image})).prepare()


@pytest.mark.slow
async def test_runsc_can_be_the_runtime():
    require("runsc")
    async with on_podman({"runtime": "runsc"}) as tier:
        ran = await run_on(tier, "dmesg; touch /x", "shell")
    assert "gVisor" in ran.stdout
    assert ran.exit_code == 1
    assert not traces_of(os.getpid())


@pytest.mark.slow
async def test_a_cancelled_start_leaves_no_container():
    async with on_podman() as tier:
        starting = asyncio.create_task(tier.start())
        await asyncio.sleep(0.05)
        starting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await starting
    assert not traces_of(os.getpid())


HOLDER = """
import asyncio
from mantlet.sandbox.container.tier import ContainerTier
from mantlet.sandbox.contract import Job, Spec

async def main():
    tier = ContainerTier(Spec(options={"engine": "podman"}))
    await tier.prepare()
    print(flush=True)
    worker = await tier.start()
    await worker.run(Job("python", "import time; time.sleep(300)"))

asyncio.run(main())
"""


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0.05, 0.1, 0.15, 1])
def test_no_container_outlives_our_death_even_while_it_starts(delay):
    require("podman")
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        time.sleep(delay)
        holder.kill()
    eventually(lambda: not traces_of(holder.pid))


ORDINARY = """
import asyncio, os
from mantlet.sandbox.container.tier import ContainerTier
from mantlet.sandbox.contract import Job, Spec

async def main():
    os.mkdir("mine", 0o700)
    open("mine/data", "w").write("given")
    tier = ContainerTier(Spec(options={"engine": "podman"}, inputs=(os.path.abspath("mine"),)))
    await tier.prepare()
    worker = await tier.start()
    probe = f"cat {os.getcwd()}/mine/data; touch {os.getcwd()}/mine/x /x; echo; id -u"
    ran = await worker.run(Job("shell", probe + "; grep CapEff /proc/self/status"))
    await worker.discard()
    await tier.close()
    print(ran.stdout, ran.stderr.count("Read-only"), flush=True)
    os.system("podman ps --all --quiet")

asyncio.run(main())
"""


@pytest.mark.slow
def test_it_works_for_an_ordinary_user():
    require("podman")
    is_root = os.geteuid() == 0
    search = path_for_anyone()
    home = Path(tempfile.mkdtemp())
    own = {"HOME": str(home), "XDG_RUNTIME_DIR": str(home), "PATH": os.defpath}
    try:
        if is_root:
            os.chown(home, NOBODY, NOBODY)
        ran = subprocess.run(
            [SYSTEM_PYTHON if is_root else sys.executable, "-c", ORDINARY],
            env={**(own if is_root else os.environ), "PYTHONPATH": search},
            cwd=home,
            capture_output=True,
            text=True,
            **({"user": NOBODY, "group": NOBODY, "extra_groups": []} if is_root else {}),
        )
    finally:
        for file in home.glob("libpod/tmp/pause.pid"):  # rootless Podman keeps one process a user
            os.kill(json.loads(file.read_text()), signal.SIGKILL)
        shutil.rmtree(home)
    user = str(NOBODY if is_root else os.getuid())
    assert ran.stdout.split() == ["given", user, "CapEff:", "0" * 16, "2"], ran.stderr
