"""What is particular to the microVM. Firecracker itself is never run here: see `STAND_IN`."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import mantlet
from mantlet.sandbox.contract import Job, Limits, Spec, Unavailable
from mantlet.sandbox.microvm import MicrovmTier, host, kernel, monitors
from mantlet.sandbox.microvm import tier as tier_module
from mantlet.sandbox.microvm.disk import Disk, Link
from tests.sandbox.tiers import descendants, guest_kernel, prepared
from tests.support.clients import eventually
from tests.support.programs import require

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the tier is for Linux"),
    pytest.mark.timeout(600),
]

ROOMY = Limits(timeout_seconds=120, cpu_seconds=120, cpu_cores=1)
NOBODY = 65534

# A stand-in for Firecracker. It reads the driver's config file, and has QEMU boot what that names.
# It shows that the driver hands over a whole machine, and nothing about Firecracker's behaviour.
STAND_IN = """#!/usr/bin/python3
import json, os, sys
no_api, flag, file = sys.argv[1:]
assert (no_api, flag) == ("--no-api", "--config-file")
config = json.load(open(file))
assert set(config) == {"boot-source", "machine-config", "drives", "logger"}
print("A banner comes first", flush=True)
boot = config["boot-source"]
words = f'''-M microvm,rtc=on,ioapic2=off -cpu max -nodefaults -no-reboot -display none
  -serial stdio -m {config["machine-config"]["mem_size_mib"]}
  -kernel {boot["kernel_image_path"]} -initrd {boot["initrd_path"]}'''.split()
for drive in config["drives"]:
    assert drive["is_read_only"]
    words += "-drive id={drive_id},file={path_on_host},format=raw,if=none,readonly=on".format(
        **drive).split() + ["-device", "virtio-blk-device,drive=" + drive["drive_id"]]
os.execv("QEMU", ["qemu", *words, "-append", boot["boot_args"] + " reboot=t tsc_early_khz=KHZ"])
"""

# A stand-in for a QEMU whose KVM accepts a guest and never runs it. Emulated, it only reports in.
SILENT_KVM = """#!/bin/sh
case "$*" in
  *"-accel kvm"*) echo kvm >>LOG ;;
  *) echo emulated >>LOG; printf 'boot text Y\\0'; sleep 0.1; printf '\\0\\0\\0' ;;
esac
exec sleep 60
"""


@pytest.fixture
def public():
    """A folder that a monitor, or a test, under another user can reach."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def script(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


async def run_on(tier, kind, code, data=None):
    worker = await tier.start()
    try:
        return await worker.run(Job(kind, code, data))
    finally:
        await worker.discard()


@pytest.mark.slow
async def test_the_guest_and_its_monitor_have_only_what_they_need():
    code = """
    uname -r; ls /sys/class/net /dev/vdb 2>/dev/null; tail -n +3 /proc/net/dev | cut -d: -f1
    grep CapBnd /proc/self/status | cut -f2
    for it in /dev/vda /dev/ttyS0 /dev/mem; do [ -r $it -o -w $it ] && echo $it; done
    sort <(printf 'b 2\\na 1\\n') | awk '{ print $2 }' | sed s/1/one/ | gzip | zcat >/dev/stdout
    """
    async with prepared("microvm", Spec(limits=ROOMY)) as tier:
        worker = await tier.start()
        try:
            lines = Path(f"/proc/{worker.child.pid}/status").read_text().splitlines()
            ran = await worker.run(Job("shell", code))
        finally:
            await worker.discard()
    release = guest_kernel().name.removeprefix("vmlinuz-")
    assert (ran.stdout.split(), ran.stderr) == ([release, "lo", "0" * 16, "one", "2"], "")
    monitor = {name: value.split() for name, _, value in (it.partition(":") for it in lines)}
    assert "0" not in monitor["Uid"] + monitor["Gid"]
    assert (monitor["Seccomp"], monitor["NoNewPrivs"]) == (["2"], ["1"])


@pytest.mark.slow
async def test_each_guest_gets_current_inputs_and_every_byte_crosses_the_line(tmp_path):
    folder = tmp_path / "it's $granted"
    folder.mkdir()
    every = "".join(map(chr, range(256))) * 200
    code = "import os; print(input_data['text'], end=''); result = os.listdir(input_data['folder'])"
    spec = Spec(limits=ROOMY, inputs=(str(folder),), protected=(str(folder / "state"),))
    async with prepared("microvm", spec) as tier:
        for name in ("later", "state"):
            (folder / name).write_text("x")
        ran = await run_on(tier, "transform", code, {"text": every, "folder": str(folder)})
    assert ran.result == ["later"], ran.stderr
    assert ran.stdout == every


@pytest.mark.slow
@pytest.mark.soak
async def test_a_session_keeps_its_variables_and_files():
    every = bytes(range(256)) * 200
    async with prepared("microvm", Spec(limits=ROOMY)) as tier:
        worker = await tier.start()
        try:
            await worker.run(Job("python", "import os", files={"a": every}), keep=True)
            copied = await worker.run(Job("python", "os.system('cp a b')"), keep=True)
        finally:
            await worker.discard()
    assert (copied.value, copied.files) == ("0", {"b": every})


@pytest.mark.slow
async def test_processes_that_fill_the_guest_together_meet_the_memory_limit():
    code = """
import os, time
def hold():
    kept = b"x" * 45_000_000
    time.sleep(100)
for _ in range(5):
    os.fork() or hold()
os._exit(128 + os.WTERMSIG(os.wait()[1]))
"""
    limits = Limits(memory_mb=64, disk_mb=8, timeout_seconds=90, cpu_seconds=90, cpu_cores=1)
    async with prepared("microvm", Spec(limits=limits)) as tier:
        ran = await run_on(tier, "python", code)
    assert (ran.exit_code, ran.limit) == (137, "memory"), ran.stderr


@pytest.mark.slow
async def test_the_firecracker_driver_hands_a_whole_machine_to_a_stand_in(public):
    text = STAND_IN.replace("QEMU", require("qemu-system-x86_64"))
    program = script(public / "stand-in", text.replace("KHZ", str(monitors._tsc_khz())))
    (public / "data").write_text("given")
    options = {"monitor": "firecracker", "program": program}
    spec = Spec(limits=ROOMY, inputs=(str(public),), options=options)
    async with prepared("microvm", spec) as tier:
        ran = await run_on(tier, "shell", f"cat {public}/data")
    assert (ran.stdout, ran.exit_code) == ("given", 0)


@pytest.mark.slow
async def test_acceleration_is_found_by_booting_once(public, monkeypatch, caplog):
    monkeypatch.setattr(tier_module, "_KVM_TRIAL_SECONDS", 1)
    log = public / "log"
    log.touch()
    log.chmod(0o666)
    options = {"program": script(public / "qemu", SILENT_KVM.replace("LOG", str(log)))}
    for _ in range(2):
        async with prepared("microvm", Spec(options=options)) as tier:
            assert not tier.is_accelerated
    assert log.read_text().split() == ["kvm", "emulated"]
    assert "is emulated" in caplog.text

    monkeypatch.setattr(tier_module, "_BOOT_SECONDS", 1)
    options |= {"acceleration": "kvm", "kernel": str(guest_kernel())}
    with pytest.raises(Unavailable, match="a working /dev/kvm"):
        await MicrovmTier(Spec(options=options)).prepare()


@pytest.mark.slow
async def test_cancelling_a_boot_leaves_nothing():
    async with prepared("microvm", Spec()) as tier:
        before = descendants(os.getpid()), os.listdir("/proc/self/fd")
        starting = asyncio.create_task(tier.start())
        await asyncio.sleep(0.05)
        assert descendants(os.getpid()) > before[0]
        starting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await starting
        eventually(lambda: (descendants(os.getpid()), os.listdir("/proc/self/fd")) == before)


ORDINARY = """
import asyncio, json, sys
from mantlet.sandbox.contract import Job, Limits, Spec
from mantlet.sandbox.microvm import MicrovmTier

async def main():
    options = {"kernel": sys.argv[1], "acceleration": "emulated"}
    tier = MicrovmTier(Spec(limits=Limits(timeout_seconds=120), options=options))
    await tier.prepare()
    worker = await tier.start()
    ran = await worker.run(Job("python", "print(6 * 7)"))
    await worker.discard()
    await tier.close()
    print(json.dumps(ran.stdout))

asyncio.run(main())
"""


@pytest.mark.slow
@pytest.mark.soak
def test_it_works_without_root(public):
    require("qemu-system-x86_64")
    command, user = [sys.executable, "-c", ORDINARY, str(guest_kernel())], {}
    env = {"MANTLET_CACHE": str(public / "cache")}
    if os.geteuid() == 0:  # that user may reach neither our Python nor the checkout
        import msgspec
        import platformdirs

        for package in (mantlet, msgspec, platformdirs):
            shutil.copytree(package.__path__[0], public / package.__name__)
        shutil.copytree(guest_kernel().parents[1], public / "kernel", symlinks=True)
        copied = public / "kernel/boot" / guest_kernel().name
        command = ["/usr/bin/python3", "-c", ORDINARY, str(copied)]
        os.chown(public, NOBODY, NOBODY)
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    done = subprocess.run(command, env=env, cwd=public, capture_output=True, text=True, **user)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == "42\n"
    kinds = sorted(it.name.partition("-")[0] for it in (public / "cache/microvm").iterdir())
    assert kinds == ["boots", "kernel", "system"]


@pytest.mark.parametrize(
    ("options", "inputs", "remedy"),
    [
        ({"kernal": "x"}, (), "It has: monitor, acceleration, kernel, program"),
        ({"monitor": "xen"}, (), "Use one of: qemu, firecracker"),
        ({"monitor": "firecracker", "acceleration": "emulated"}, (), "cannot emulate"),
        ({"monitor": "firecracker", "program": "/missing"}, (), "Install Firecracker"),
        ({"kernel": "/missing"}, (), "apt-get download"),
        ({"kernel": __file__}, (), "not an x86-64 Linux kernel"),
        ({}, ("/missing",), "not a folder"),
        ({}, ("/tmp",), "Grant a folder in it"),
    ],
)
async def test_a_bad_setting_is_refused_with_its_remedy(options, inputs, remedy):
    options = {"kernel": str(guest_kernel()), "program": "true", **options}
    with pytest.raises(Unavailable, match=remedy):
        await MicrovmTier(Spec(options=options, inputs=inputs)).prepare()


def test_the_newest_kernel_that_has_modules_is_the_default(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel, "BOOT", tmp_path / "boot")
    kernel.BOOT.mkdir()
    (kernel.BOOT / "vmlinuz-7.0.0-1").touch()
    with pytest.raises(Unavailable, match="no readable kernel"):
        kernel.find(None)
    for version in ("6.1.0-9", "6.12.0-1", "6.2.0-1"):
        (kernel.BOOT / f"vmlinuz-{version}").touch()
        (tmp_path / "lib/modules" / version / "kernel").mkdir(parents=True)
    assert kernel.find(None).name == "vmlinuz-6.12.0-1"


def test_a_disk_takes_no_more_than_the_folder_holds(tmp_path):
    granted = tmp_path / "granted"
    (granted / "state").mkdir(parents=True)
    for name in ("outside", "granted/data", "granted/state/key", "granted/stately"):
        (tmp_path / name).write_text(f"text of {name}")
    (granted / "link").symlink_to(tmp_path)
    os.mkfifo(granted / "pipe")
    disk = Disk(hidden=(str(granted / "state"),))
    disk.add_copy(str(granted), "/0")
    assert list(disk.entries) == ["/", "/0", "/0/data", "/0/link", "/0/stately"]
    assert disk.entries["/0/link"] == Link(str(tmp_path))
    assert not disk.add_folder("/0/link/made")

    (tmp_path / "outside").replace(granted / "stately")  # after it was listed
    disk.write(tmp_path / "image")
    image = (tmp_path / "image").read_bytes()
    assert b"text of granted/data" in image
    assert b"text of outside" not in image


def test_the_cache_holds_only_whole_recent_files_and_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("MANTLET_CACHE", str(tmp_path))

    def fail(file):
        file.write_text("half")
        raise OSError("full")

    with pytest.raises(OSError, match="full"):
        host.cached("kind", 0, fail)
    assert not list(host.cache_folder().iterdir())
    for key in range(10):
        host.cached("kind", key, lambda file: file.write_text("whole")).close()
    with host.cached("kind", 9, fail) as file:
        assert file.read() == b"whole"
    assert len(list(host.cache_folder().iterdir())) == 8
    host.cache_folder().chmod(0o777)
    with pytest.raises(Unavailable, match="MANTLET_CACHE"):
        host.cached("kind", 9, fail)
