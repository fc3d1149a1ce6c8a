"""What the kernel starts with: BusyBox, the modules that reach a disk, and init.sh."""

import os
import shlex
import stat
from pathlib import Path

from mantlet.sandbox.contract import SCRATCH, Limits, Unavailable
from mantlet.sandbox.microvm import host
from mantlet.sandbox.microvm.contents import GuestFiles
from mantlet.sandbox.view import View
from mantlet.sandbox.worker import agent_command

NOBODY = 65534

_FOLDERS = ("dev", "inputs", "links", "modules", "root", "scratch")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "fd/0",
    "stdout": "fd/1",
    "stderr": "fd/2",
    "shm": SCRATCH,
}
_DROP_PRIVILEGES = (
    *(f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
    *("--inh-caps=-all", "--bounding-set=-all", "--no-new-privs"),
)


def initramfs(modules: list[bytes], contents: GuestFiles, view: View, limits: Limits) -> bytes:
    entries = [
        *((name, stat.S_IFDIR, b"") for name in _FOLDERS),
        *((f"links/{name}", stat.S_IFLNK, to.encode()) for name, to in _DEVICE_LINKS.items()),
        *((f"modules/{n:02}", stat.S_IFREG, module) for n, module in enumerate(modules)),
        ("busybox", stat.S_IFREG, _busybox()),
        ("init", stat.S_IFREG, os.fsencode(_init(contents, view, limits))),
        ("TRAILER!!!", 0, b""),
    ]
    return b"".join(_cpio(number, *entry) for number, entry in enumerate(entries, 1))


def _init(contents: GuestFiles, view: View, limits: Limits) -> str:
    command = [
        *(contents.setpriv, *_DROP_PRIVILEGES, "/usr/bin/env", "-i", "-C", SCRATCH),
        *(f"{name}={value}" for name, value in view.environment.items()),
        *agent_command(view.python, limits),
    ]
    binds = [(f"/root{path}", path) for path in contents.under_scratch]
    binds += [(f"/inputs/{number}", path) for number, path in enumerate(contents.inputs)]
    mounts = [["mount", "-t", "ext4", "-o", "ro,nosuid,nodev", "/dev/vdb", "/inputs"]]
    mounts = mounts if contents.inputs else []
    for source, path in binds:
        point = f"/root{path}"
        if Path(path).is_relative_to(SCRATCH):
            point = f"/scratch{path.removeprefix(SCRATCH)}"
            mounts.append(["mkdir", "-p", point])
        mounts.append(["mount", "-o", "bind", source, point])
    lines = [
        "#!/busybox sh",
        f"scratch_options=size={limits.disk_mb << 20},mode=0700,uid={NOBODY},gid={NOBODY}",
        "mount_folders() { :",
        *(shlex.join(["/busybox", *words]) for words in mounts),
        "}",
        shlex.join(["set", "--", *command]),
        Path(__file__).with_name("init.sh").read_text(encoding="utf-8"),
    ]
    return "\n".join(lines)


def _busybox() -> bytes:
    path = host.program("busybox", "busybox-static")
    if b"(0x" in host.output_of(host.program("ldd", "libc-bin"), path, check=False):
        raise Unavailable(f"the microvm sandbox needs a static {path}. Install busybox-static.")
    return Path(path).read_bytes()


def _cpio(inode: int, name: str, kind: int, data: bytes) -> bytes:
    """One entry in the "newc" format, owned by root."""
    fields = (inode, kind | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
    header = f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode()
    return b"".join(part + bytes(-len(part) % 4) for part in (header, data))
