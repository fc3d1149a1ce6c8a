"""Answers the calls that Landlock cannot judge: connecting, changing a mode, and naming a process.

A program can change its memory after we have read it. So a call with a pointer is never let
through: we make it ourselves, with what we read.
"""

import contextlib
import errno
import os
import re
import socket
import stat
import struct
from collections.abc import Callable, Sequence
from pathlib import Path

from mantlet.sandbox.landlock.rules import ADJUSTMENTS, MODE_CHANGES, SIGNALS
from mantlet.sandbox.seccomp.filter import Filter
from mantlet.sandbox.seccomp.listener import Answer, DenialListener, HeldCall

_LOOPBACK = "127.0.0.1"
_ADDRESS_BYTES, _PATH_BYTES = 16, 4096
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_CONNECT_SECONDS = 0.05
"""The kernel completes a connection on loopback at once, unless the proxy's queue is full."""
_DEEPEST = 200


class Supervisor(DenialListener):
    """If it is closed, or we die, the kernel fails those calls by itself."""

    def __init__(
        self,
        channel: socket.socket,
        rules: Filter,
        on_syscall: Callable[[str], None] | None,
        writable: Sequence[str],
        proxy_port: int | None,
    ) -> None:
        super().__init__(channel, rules, on_syscall)
        self._writable = writable
        self._proxy_port = proxy_port
        self.first_process: int | None = None
        """Its child is the keeper, and all that is beneath the keeper is the sandbox."""

    def _judge(self, call: HeldCall) -> Answer | None:
        try:
            if call.name == "connect":
                return self._connect(call)
            if call.name in MODE_CHANGES:
                return self._change_mode(call)
            if call.name in SIGNALS or call.name in ADJUSTMENTS:
                # A negative number is a process group, which is inside if its leader is.
                is_inside = self._is_inside(abs(_integer(call.arguments[0])))
                return Answer(proceeds=True) if is_inside else None
        except OSError as error:
            return Answer(error.errno or errno.EAGAIN)
        return None

    def _connect(self, call: HeldCall) -> Answer | None:
        """Put a connection to the proxy in the place of the program's socket."""
        fd, address, size = _integer(call.arguments[0]), *call.arguments[1:3]
        if self._proxy_port is None or _integer(size) < _ADDRESS_BYTES:
            return None
        proxy = struct.pack("=H", socket.AF_INET) + struct.pack(">H", self._proxy_port)
        # Some hosts let no process read another. There, any address leads to the proxy.
        with contextlib.suppress(PermissionError):
            if _memory(call.pid, address, 8) != proxy + socket.inet_aton(_LOOPBACK):
                return None
        described = Path(f"/proc/{call.pid}/fdinfo/{fd}").read_bytes()
        flags = int(described.partition(b"flags:")[2].split()[0], 8)
        with socket.socket() as connection:
            connection.settimeout(_CONNECT_SECONDS)
            connection.connect((_LOOPBACK, self._proxy_port))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setblocking(not flags & os.O_NONBLOCK)
            self._hand_over(call, connection.fileno(), fd, flags & os.O_CLOEXEC)
        return Answer()

    def _change_mode(self, call: HeldCall) -> Answer | None:
        """Change it if the file is the user's own, and in a writable folder."""
        path, mode, flags = _mode_change(call)
        file = os.open(path, os.O_PATH | flags)
        try:
            opened = f"/proc/self/fd/{file}"
            is_writable = any(map(Path(os.readlink(opened)).is_relative_to, self._writable))
            if not is_writable or mode & stat.S_ISUID or os.fstat(file).st_uid != os.geteuid():
                return None
            os.chmod(opened, stat.S_IMODE(mode & 0xFFFF))
        finally:
            os.close(file)
        return Answer()

    def _is_inside(self, pid: int) -> bool:
        if not os.path.exists(f"/proc/{pid}"):
            raise OSError(errno.ESRCH, "no such process")
        for depth in range(_DEEPEST):
            if pid <= 1 or pid == self.first_process:
                return pid > 1 and depth > 1
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
        return False


def _mode_change(call: HeldCall) -> tuple[bytes, int, int]:
    """The file's path as we can open it, the new mode, and the flags to open it with."""
    process = b"/proc/%d/" % call.pid
    arguments = (_AT_FDCWD, *call.arguments) if call.name == "chmod" else call.arguments
    fd = _integer(arguments[0])
    start = process + (b"cwd" if fd == _AT_FDCWD else b"fd/%d" % fd)
    if call.name == "fchmod":
        return start, arguments[1], 0
    name = _memory(call.pid, arguments[1], _PATH_BYTES).partition(b"\0")[0]
    if not name:
        return (start if call.name == "fchmodat2" else b""), arguments[2], 0
    is_for_link = call.name == "fchmodat2" and arguments[3] & _AT_SYMLINK_NOFOLLOW
    path = os.path.join(start, re.sub(rb"^/proc/(?:thread-)?self/", process, name))
    return path, arguments[2], os.O_NOFOLLOW if is_for_link else 0


def _memory(pid: int, address: int, size: int) -> bytes:
    if address >> 62:
        raise OSError(errno.EFAULT, "bad address")
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _integer(argument: int) -> int:
    """As the kernel reads an `int`: the low 32 bits, with a sign."""
    return (argument + 2**31) % 2**32 - 2**31
