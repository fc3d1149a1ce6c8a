"""The tier: build a guest once, find out how it can be run here, and boot one for each job."""

import asyncio
import contextlib
import functools
import logging
import os
import platform
import sys
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from mantlet.sandbox.agent import frames
from mantlet.sandbox.cgroups import Cgroups
from mantlet.sandbox.contract import Limits, Run, SandboxFailed, Spec, Tier, Unavailable, Worker
from mantlet.sandbox.microvm import host, kernel
from mantlet.sandbox.microvm.contents import GuestFiles
from mantlet.sandbox.microvm.disk import Disk
from mantlet.sandbox.microvm.initramfs import NOBODY, initramfs
from mantlet.sandbox.microvm.monitors import MONITORS, Machine, in_memory
from mantlet.sandbox.view import view_of
from mantlet.sandbox.worker import KILLED, AgentWorker
from mantlet.system.children import Child

# Each option, and its values if they are few. The first is the default.
_OPTIONS: dict[str, tuple[str, ...]] = {
    "monitor": tuple(MONITORS),
    "acceleration": ("auto", "kvm", "emulated"),
    "kernel": (),
    "program": (),
}
_KVM = "/dev/kvm"
_BOOT_SECONDS = 120
_KVM_TRIAL_SECONDS = 15

_GUEST_OWN_MB = 96  # its kernel and the agent
_MONITOR_OWN_MB = 256
_MONITOR_THREADS = 96
_FILES_MB = 1  # what comes back travels down a serial line
_LINE_BUFFER_BYTES = 1024 * 1024
_READY_FRAME = frames.frame(frames.READY)

log = logging.getLogger("mantlet")


class _Guest(AgentWorker):
    """All that comes down the serial line before the agent's first frame is the boot's own text."""

    def __init__(self, child: Child, limits: Limits) -> None:
        super().__init__(child, limits)
        self._undecided: bytes | None = b""
        self.observers.append(self._notice_memory)

    def _on_data(self, data: bytes) -> None:
        if data and self._undecided is not None:
            text, ready, rest = (self._undecided + data).partition(_READY_FRAME)
            self._on_errors(text[len(self._undecided) :])
            self._undecided = None if ready else text[-len(_READY_FRAME) :]
            if not ready:
                return
            data = ready + rest
        super()._on_data(data)

    def _notice_memory(self, run: Run) -> None:
        """When processes fill the guest between them, its kernel kills one without a word."""
        is_full = run.peak_memory_bytes >= self._limits.memory_mb << 20
        if run.exit_code == KILLED and run.limit is None and is_full:
            run.limit = "memory"


class MicrovmTier(Tier):
    """Boots a virtual machine for each job."""

    def __init__(self, spec: Spec) -> None:
        limits = replace(spec.limits, files_mb=min(spec.limits.files_mb, _FILES_MB))
        super().__init__(replace(spec, limits=limits))
        self.is_accelerated = False
        """Whether guests run under KVM. Known after `prepare`."""
        self._held = contextlib.AsyncExitStack()
        self._inputs: tuple[Disk, BinaryIO] | None = None
        self._renewing = asyncio.Lock()

    def check(self) -> str:
        if sys.platform != "linux" or platform.machine() != "x86_64":
            raise Unavailable("the microvm sandbox needs Linux on x86-64. Use another tier here.")
        options = _checked(self.spec.options)
        self._monitor = MONITORS[options["monitor"]]
        name = options.get("program", self._monitor.program)
        self._program = host.program(name, self._monitor.package)
        self._kernel = kernel.find(options.get("kernel"))
        return "it builds and boots a guest, which can take minutes."

    async def prepare(self) -> None:
        self.check()
        options = _checked(self.spec.options)
        try:
            self._machine = await asyncio.to_thread(self._build)
            for file in (self._machine.kernel, self._machine.initramfs, *self._machine.disks):
                self._held.enter_context(file)
            await self._renew_inputs()
            self.is_accelerated = await self._find_acceleration(options["acceleration"])
            self._cgroups = await Cgroups.open()
            self._held.push_async_callback(self._cgroups.close)
        except BaseException as error:
            await self.close()
            if isinstance(error, OSError):
                raise Unavailable(f"the microvm sandbox's guest cannot be built: {error}") from None
            raise
        # The guest's size and its own kernel hold the rest.
        self.unenforced = [name for name in self._cgroups.unenforced if name == "cpu_cores"]
        if not self.is_accelerated and options["acceleration"] == "auto":
            log.warning(
                "KVM boots no guest here, so the microvm sandbox is emulated, which is slow and "
                'which QEMU does not maintain as a security boundary. `acceleration = "kvm"` '
                "refuses instead."
            )

    async def start(self) -> Worker:
        try:
            await self._renew_inputs()
        except (OSError, Unavailable) as error:
            raise SandboxFailed(f"its inputs could not be copied: {error}") from None
        guest = await self._boot(self.is_accelerated, _BOOT_SECONDS)
        try:
            # Only now, so that booting is not held to the job's share of a core.
            extra_mb = self._machine.memory_mb - self.spec.limits.memory_mb + _MONITOR_OWN_MB
            group = self._cgroups.create(self.spec.limits, extra_mb, _MONITOR_THREADS)
            guest.cleanup.push_async_callback(group.remove)
            group.add(guest.child.pid)
        except BaseException:
            await guest.discard()
            raise
        return guest

    async def close(self) -> None:
        if self._inputs:
            self._inputs[1].close()
            self._inputs = None
        await self._held.aclose()

    def _build(self) -> Machine:
        limits, view = self.spec.limits, view_of(self.spec)
        self._contents = GuestFiles(self.spec, view)
        start = initramfs(kernel.modules(self._kernel), self._contents, view, limits)
        return Machine(
            kernel.uncompressed(self._kernel),
            in_memory(start),
            (self._contents.system_disk(),),
            # The kernel's record of each page takes a sixty-fourth.
            memory_mb=(limits.memory_mb + limits.disk_mb) * 33 // 32 + _GUEST_OWN_MB,
            is_accelerated=False,
        )

    async def _renew_inputs(self) -> None:
        """The copy of the user's files has no name on the host, and goes with its last reader."""

        def current() -> tuple[Disk, BinaryIO]:
            disk = self._contents.list_inputs()
            if self._inputs and self._inputs[0].entries == disk.entries:
                return self._inputs
            with host.built(disk.write) as image:
                return disk, image.open("rb")

        if self._contents.inputs:
            async with self._renewing:
                old, self._inputs = self._inputs, await asyncio.to_thread(current)
                if old and old is not self._inputs:
                    old[1].close()

    async def _find_acceleration(self, wanted: str) -> bool:
        """By booting, since KVM can answer every request and yet run nothing."""
        ways = [way for way in ("kvm", "emulated") if wanted in (way, "auto")]
        if not self._monitor.can_emulate:
            ways = ["kvm"]
        versions = host.version_of(self._program), host.version_of(self._kernel)
        circumstances = ways, versions, _host_state()
        record = host.cache_entry("boots", circumstances)
        with contextlib.suppress(FileNotFoundError):
            if (known := record.read_text()) in ways:
                return known == "kvm"
        for way in ways:
            seconds = _BOOT_SECONDS if way == ways[-1] else _KVM_TRIAL_SECONDS
            try:
                await (await self._boot(way == "kvm", seconds)).discard()
            except SandboxFailed as failure:
                cause = failure.detail
                continue
            write = functools.partial(Path.write_text, data=way)
            (await asyncio.to_thread(host.cached, "boots", circumstances, write)).close()
            return way == "kvm"
        needs = "a kernel with virtio-mmio, virtio-blk and ext4"
        if ways == ["kvm"]:
            needs += f", and a working {_KVM} that this user, or for root its group, may open"
        raise Unavailable(f"{self._program} cannot boot {self._kernel}. It needs {needs}: {cause}")

    async def _boot(self, is_accelerated: bool, seconds: float) -> AgentWorker:
        import fcntl  # Windows has none

        disks = (*self._machine.disks, *(self._inputs[1:] if self._inputs else ()))
        machine = self._machine._replace(disks=disks, is_accelerated=is_accelerated)
        launch = self._monitor.launch(machine)
        fds = [file.fileno() for file in (machine.kernel, machine.initramfs, *disks, *launch.files)]
        try:
            command = [self._program, *launch.arguments]
            child = Child(command, {}, "/", pass_fds=fds, user=_monitor_user())
        except OSError as error:
            raise SandboxFailed(f"its monitor did not start: {error}") from None
        finally:
            for file in launch.files:
                file.close()
        # A monitor may drop what a full pipe does not take.
        with contextlib.suppress(OSError):
            fcntl.fcntl(child.stdout, fcntl.F_SETPIPE_SZ, _LINE_BUFFER_BYTES)
        return await _Guest(child, self.spec.limits).until_ready(seconds)


def _checked(options: dict[str, str]) -> dict[str, str]:
    for name, value in options.items():
        if name not in _OPTIONS:
            known = ", ".join(_OPTIONS)
            raise Unavailable(f"the microvm sandbox has no option {name!r}. It has: {known}.")
        if _OPTIONS[name] and value not in _OPTIONS[name]:
            known = ", ".join(_OPTIONS[name])
            raise Unavailable(f"the microvm sandbox has no {name} {value!r}. Use one of: {known}.")
    options = {name: values[0] for name, values in _OPTIONS.items() if values} | options
    if options["acceleration"] == "emulated" and not MONITORS[options["monitor"]].can_emulate:
        raise Unavailable(f'{options["monitor"]} cannot emulate. Use `monitor = "qemu"`.')
    return options


def _monitor_user() -> tuple[int, int] | None:
    """Root's monitor runs as nobody, in the group that may use KVM unless that is root's own."""
    if os.geteuid():
        return None
    return NOBODY, (os.path.exists(_KVM) and os.stat(_KVM).st_gid) or NOBODY


def _host_state() -> tuple[object, ...]:
    """While this stays the same, what booted once is taken to boot again."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return boot, os.geteuid(), sorted(os.getgroups()), host.version_of(_KVM)
