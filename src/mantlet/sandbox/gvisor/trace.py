"""Counts unexpected system calls, from gVisor's trace points. It reports, and denies nothing.

Only the calls below are traced, so ordinary work pays nothing. runsc connects to a socket of ours
and sends a packet for each: a header, and a protocol buffer. Code cannot reach that socket.
"""

import asyncio
import contextlib
import os
import platform
import socket
import struct
from collections import Counter
from pathlib import Path
from typing import Any

from mantlet.sandbox.contract import Run

# The number on x86-64, and on ARM64. Calls that libraries try and then do without are left out:
# clone3, rseq, io_uring, the NUMA calls, and `socket`. runsc refuses to start with a number that it
# has no trace point for, and its 2022 build has none above 441.
UNEXPECTED = {
    "acct": (163, 89),
    "add_key": (248, 217),
    "bpf": (321, 280),
    "chroot": (161, 51),
    "clock_settime": (227, 112),
    "delete_module": (176, 106),
    "finit_module": (313, 273),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fsopen": (430, 430),
    "init_module": (175, 105),
    "kexec_load": (246, 104),
    "keyctl": (250, 219),
    "mount": (165, 40),
    "move_mount": (429, 429),
    "open_by_handle_at": (304, 265),
    "open_tree": (428, 428),
    "perf_event_open": (298, 241),
    "pidfd_getfd": (438, 438),
    "pivot_root": (155, 41),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    "reboot": (169, 142),
    "request_key": (249, 218),
    "sethostname": (170, 161),
    "setns": (308, 268),
    "settimeofday": (164, 170),
    "swapoff": (168, 225),
    "swapon": (167, 224),
    "syslog": (103, 116),
    "umount2": (166, 39),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}
MACHINES = ("x86_64", "aarch64")

_ENDPOINT = "trace"  # relative to the bundle, since a socket's path has to be short
_HANDSHAKE = b"\x08\x01"  # version 1
_HEADER = struct.Struct("<HH")  # its own size, and the message's type
_RAW_CALL, _CONNECT = 6, 10
_NUMBER_FIELD, _ADDRESS_FIELD = 4, 6
_NETWORKS = {struct.pack("=H", family) for family in (2, 10)}  # AF_INET, AF_INET6
_PACKET_BYTES = 4096
_PACKETS_AT_ONCE = 1024  # more than a socket holds, and yet a flood cannot keep the event loop


def _names() -> dict[int, str]:
    column = MACHINES.index(platform.machine())
    return {numbers[column]: name for name, numbers in UNEXPECTED.items()}


def session() -> dict[str, Any]:
    """The file for `--pod-init-config`."""
    points = ["syscall/connect/enter", *(f"syscall/sysno/{number}/enter" for number in _names())]
    # With retries, code that floods the socket waits for us, and so hides no call in the flood.
    sink = {"endpoint": _ENDPOINT, "retries": 1000, "backoff_max": "10ms"}
    return {
        "trace_session": {
            "name": "Default",
            "points": [{"name": point} for point in points],
            "sinks": [{"name": "remote", "config": sink}],
        }
    }


class Trace:
    """The listener for the one sandbox that starts in `bundle`."""

    def __init__(self, bundle: Path) -> None:
        self._names = _names()
        self._counts: Counter[str] = Counter()
        self._loop = asyncio.get_running_loop()
        self._is_greeted = False
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with contextlib.ExitStack() as undo:
            undo.enter_context(self._socket)
            folder = os.open(bundle, os.O_RDONLY)
            try:
                self._socket.bind(f"/proc/self/fd/{folder}/{_ENDPOINT}")
            finally:
                os.close(folder)
            self._socket.listen(1)
            undo.pop_all()
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket, self._accept)

    def begin(self) -> None:
        """Forget the calls by which the sandbox set itself up."""
        self._read()
        self._counts.clear()

    def observe(self, run: Run) -> None:
        # A packet is sent before its call is made, so all of a finished job's have arrived.
        self._read()
        run.syscalls = dict(self._counts)
        self._counts.clear()

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._socket.close()

    def _accept(self) -> None:
        with contextlib.suppress(BlockingIOError):
            connection = self._socket.accept()[0]
            self.close()
            self._socket = connection
            connection.setblocking(False)
            self._loop.add_reader(connection, self._read)

    def _read(self) -> None:
        try:
            for _ in range(_PACKETS_AT_ONCE):
                if not (packet := self._socket.recv(_PACKET_BYTES)):
                    self.close()
                elif not self._is_greeted:
                    self._is_greeted = True
                    self._socket.send(_HANDSHAKE)
                elif name := call_in(packet, self._names):
                    self._counts[name] += 1
        except BlockingIOError:
            pass
        except OSError:
            self.close()


def call_in(packet: bytes, names: dict[int, str]) -> str | None:
    """The unexpected call that a packet tells of, if any."""
    with contextlib.suppress(struct.error, IndexError):
        size, kind = _HEADER.unpack_from(packet)
        if kind == _RAW_CALL and isinstance(number := _field(packet, size, _NUMBER_FIELD), int):
            return names.get(number)
        # The C library looks for local daemons on Unix sockets, whatever the code.
        if kind == _CONNECT and isinstance(address := _field(packet, size, _ADDRESS_FIELD), bytes):
            return "connect" if address[:2] in _NETWORKS else None
    return None


def _field(data: bytes, at: int, wanted: int) -> int | bytes | None:
    """One field of a protocol buffer that holds only varints and strings."""
    while at < len(data):
        key, at = _varint(data, at)
        number, at = _varint(data, at)
        is_string = key & 7 == 2
        if key >> 3 == wanted:
            return data[at : at + number] if is_string else number
        at += number if is_string else 0
    return None


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        byte = data[start + index]
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, start + index + 1
    raise IndexError
