"""The guest's kernel: a distribution's own, unpacked, with the modules that reach a disk."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from mantlet.sandbox.contract import Unavailable
from mantlet.sandbox.microvm import host

BOOT = Path("/boot")

# One that the kernel has no file for is taken to be built in.
_MODULES = ("virtio_mmio", "virtio_blk", "ext4")
_MODULE_FILES = ("drivers/virtio/*.ko*", "drivers/block/*.ko*", "fs/**/*.ko*", "lib/**/*.ko*")
_DEPENDS = re.compile(rb"\0depends=([\w,-]+)\0")
# How compressed data begins: the program that unpacks it, and its package.
_PACKINGS = {
    b"\x1f\x8b": ("gzip", "gzip"),
    b"\xfd7zXZ": ("xz", "xz-utils"),
    b"\x02\x21\x4c\x18": ("lz4", "lz4"),
    b"\x28\xb5\x2f\xfd": ("zstd", "zstd"),
}
_ELF = b"\x7fELF"
_REMEDY = (
    "Unpack one with `apt-get download linux-image-VERSION-cloud-amd64` and `dpkg -x`, "
    "and set the option `kernel` to the boot/vmlinuz-VERSION in it."
)


def find(named: str | None) -> Path:
    """The kernel that was named, or else the newest readable one that has its modules."""
    if named is not None:
        if not (os.path.isfile(named) and os.access(named, os.R_OK)):
            raise Unavailable(f"the guest kernel {named} is not a readable file. {_REMEDY}")
        return Path(named).resolve()
    usable = [
        file for file in BOOT.glob("vmlinuz-*") if os.access(file, os.R_OK) and _module_folder(file)
    ]
    if not usable:
        raise Unavailable(f"the microvm sandbox found no readable kernel in {BOOT}. {_REMEDY}")
    return max(usable, key=lambda file: [int(number) for number in re.findall(r"\d+", file.name)])


def uncompressed(kernel: Path) -> BinaryIO:
    """Firecracker boots an ELF file, and QEMU boots one sooner."""
    return host.cached("kernel", host.version_of(kernel), lambda to: to.write_bytes(_elf(kernel)))


def modules(kernel: Path) -> list[bytes]:
    """In the order of loading. An unpacked package has no modules.dep, so we ask each module."""
    folder = _module_folder(kernel)
    found = (file for pattern in _MODULE_FILES for file in (folder.glob(pattern) if folder else ()))
    files = {file.name.partition(".")[0]: file for file in found}

    def with_needs(names: Iterable[str]) -> Iterator[bytes]:
        for name in names:
            if file := files.pop(name, None):
                module = _unpack(file.read_bytes())
                if needs := _DEPENDS.search(module):
                    yield from with_needs(needs[1].decode().split(","))
                yield module

    return list(with_needs(_MODULES))


def _module_folder(kernel: Path) -> Path | None:
    """For TOP/boot/vmlinuz-VERSION, which holds for an installed and an unpacked package alike."""
    version = kernel.name.partition("-")[2]
    folders = (kernel.parent.parent / lib / "modules" / version for lib in ("lib", "usr/lib"))
    return next((folder / "kernel" for folder in folders if (folder / "kernel").is_dir()), None)


def _elf(kernel: Path) -> bytes:
    data = kernel.read_bytes()
    if data[0x202:0x206] == b"HdrS":  # the x86 boot protocol's header says where the payload is
        offset, length = (int.from_bytes(data[at : at + 4], "little") for at in (0x248, 0x24C))
        payload = data[(data[0x1F1] + 1) * 512 + offset :][:length]
        # The unpacked size follows it, and only gzip has that as part of its own format.
        data = _unpack(payload if payload.startswith(b"\x1f\x8b") else payload[:-4])
    if not data.startswith(_ELF):
        raise Unavailable(f"{kernel} is not an x86-64 Linux kernel. {_REMEDY}")
    return data


def _unpack(data: bytes) -> bytes:
    for magic, (name, package) in _PACKINGS.items():
        if data.startswith(magic):
            return host.output_of(host.program(name, package), "-dc", data=data)
    return data
