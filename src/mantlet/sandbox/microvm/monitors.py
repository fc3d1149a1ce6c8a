"""How each monitor is told to run a machine: one processor, read-only disks, no network device.

Both join the guest's serial line to their own stdin and stdout. Files reach them as descriptors,
so they need no access to any folder of ours, and they open no socket.
"""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from mantlet.sandbox.contract import Unavailable
from mantlet.sandbox.memory_file import memory_file

_KERNEL_LINE = (
    # A panic, which includes the end of init, resets the machine, and that ends the monitor.
    *("console=ttyS0", "loglevel=1", "panic=-1", "oops=panic", "reboot=k"),
    *("random.trust_cpu=on", "ipv6.disable=1"),
    # The rest spares the time of looking for what is not there, or of setting up what is not used.
    *("pci=off", "i8042.noaux", "i8042.nomux", "i8042.dumbkbd", "8250.nr_uarts=1"),
    *("cryptomgr.notests", "no_timer_check", "tsc=reliable", "audit=0", "nowatchdog"),
)
_QEMU_SANDBOX = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"


class Machine(NamedTuple):
    """What one virtual machine is made of."""

    kernel: BinaryIO
    initramfs: BinaryIO
    disks: tuple[BinaryIO, ...]
    memory_mb: int
    is_accelerated: bool


class MonitorLaunch(NamedTuple):
    """A monitor's arguments, and the open files that they name."""

    arguments: list[str]
    files: tuple[BinaryIO, ...] = ()
    """What was opened for this launch alone."""


def in_memory(data: bytes) -> BinaryIO:
    file = memory_file(data)
    os.fchmod(file.fileno(), 0o444)
    return file


def _path(file: BinaryIO) -> str:
    return f"/proc/self/fd/{file.fileno()}"


def _qemu(machine: Machine) -> MonitorLaunch:
    line = [*_KERNEL_LINE, "reboot=t"]
    if machine.is_accelerated:
        processor = ["-accel", "kvm", "-cpu", "host,-vmx,-svm"]
    else:
        # The features that are taken away are slower to emulate than to do without.
        processor = ["-accel", "tcg,tb-size=128", "-cpu", "max,-erms,-la57,-svm"]
        line += [f"tsc_early_khz={_tsc_khz()}", "mitigations=off"]
    arguments = [
        # With a second interrupt controller, a disk's first read never returns.
        *("-M", "microvm,rtc=on,ioapic2=off", *processor, "-m", str(machine.memory_mb)),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-nic", "none", "-display", "none"),
        *("-sandbox", _QEMU_SANDBOX),
        *("-chardev", "stdio,id=line,signal=off", "-serial", "chardev:line"),
        *("-kernel", _path(machine.kernel), "-initrd", _path(machine.initramfs)),
        *("-append", " ".join(line)),
    ]
    for number, disk in enumerate(machine.disks):
        drive = f"id=disk{number},file={_path(disk)},format=raw,if=none,readonly=on"
        arguments += ["-drive", drive, "-device", f"virtio-blk-device,drive=disk{number}"]
    return MonitorLaunch(arguments)


def _tsc_khz() -> int:
    """An emulated guest reads the host's time stamp counter, and hangs if it must find its rate."""
    found = re.search(r"^bogomips\s*: ([\d.]+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    if not found:
        raise Unavailable("/proc/cpuinfo gives no clock rate for an emulated guest. Provide KVM.")
    return round(float(found[1]) * 500)


def _firecracker(machine: Machine) -> MonitorLaunch:
    settings: dict[str, Any] = {
        "boot-source": {
            "kernel_image_path": _path(machine.kernel),
            "initrd_path": _path(machine.initramfs),
            "boot_args": " ".join(_KERNEL_LINE),
        },
        "machine-config": {"vcpu_count": 1, "mem_size_mib": machine.memory_mb, "smt": False},
        "drives": [
            {
                "drive_id": f"disk{number}",
                "path_on_host": _path(disk),
                "is_root_device": False,
                "is_read_only": True,
            }
            for number, disk in enumerate(machine.disks)
        ],
        # Or its log would go to stdout, among the agent's frames.
        "logger": {"log_path": os.devnull},
    }
    file = in_memory(json.dumps(settings).encode())
    return MonitorLaunch(["--no-api", "--config-file", _path(file)], (file,))


class Monitor(NamedTuple):
    """A program that runs virtual machines."""

    program: str
    package: str
    can_emulate: bool
    launch: Callable[[Machine], MonitorLaunch]


MONITORS = {
    "qemu": Monitor("qemu-system-x86_64", "qemu-system-x86", True, _qemu),
    "firecracker": Monitor("firecracker", "Firecracker 1.8 or later", False, _firecracker),
}
