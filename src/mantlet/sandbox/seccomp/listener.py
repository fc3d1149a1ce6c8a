"""Hears of the calls that the filter holds up, names them, and fails them."""

import asyncio
import contextlib
import errno
import os
import select
import socket
import struct
from collections.abc import Callable

from msgspec import Struct

from mantlet.sandbox.seccomp.filter import Filter

_RECEIVE, _SEND, _ADD_FD = 0xC0502100, 0xC0182101, 0x40182103  # SECCOMP_IOCTL_NOTIF_*
_NOTICE = struct.Struct("=QI4xiI8x6Q")  # id, thread, call number, architecture, arguments
_ANSWER = struct.Struct("=QqiI")  # id, value, error, flags
_NEW_FD = struct.Struct("=Q4I")  # id, flags, our descriptor, theirs, its flags
_AT_THAT_NUMBER = 1

# Code that makes denied calls in a loop is kept waiting, and cannot keep us busy.
_BURST, _REST_SECONDS = 100, 0.1


class HeldCall(Struct, frozen=True):
    """A system call that waits for its answer."""

    key: int
    name: str
    pid: int
    arguments: tuple[int, ...]


class Answer(Struct, frozen=True):
    """By default, the call returns 0 without having been made."""

    error: int = 0
    proceeds: bool = False
    """The kernel makes the call after all."""


class DenialListener:
    """If it is closed, or we die, the kernel fails those calls by itself."""

    def __init__(
        self, channel: socket.socket, rules: Filter, on_syscall: Callable[[str], None] | None
    ) -> None:
        """The sandbox sends the listening descriptor over `channel`, before its command starts."""
        self._channel = channel
        self._rules = rules
        self._on_syscall = on_syscall
        self._fd: int | None = None
        self._heard = 0
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(channel.fileno(), self._take_over)

    def close(self) -> None:
        self._close_channel()
        if self._fd is not None:
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self._fd = None

    def _close_channel(self) -> None:
        if self._channel.fileno() >= 0:
            self._loop.remove_reader(self._channel.fileno())
            self._channel.close()

    def _take_over(self) -> None:
        with contextlib.suppress(OSError):
            for fd in socket.recv_fds(self._channel, 1, 1)[1]:
                os.set_inheritable(fd, False)
                self._fd = fd
        self._close_channel()
        self._listen()

    def _listen(self) -> None:
        if self._fd is not None:
            self._loop.add_reader(self._fd, self._answer, self._fd)

    def _answer(self, fd: int) -> None:
        import fcntl  # Windows has none

        # Receiving blocks if nothing waits, and the loop also wakes us for a hang-up.
        poll = select.poll()
        poll.register(fd, select.POLLIN)
        events = dict(poll.poll(0)).get(fd, 0)
        if not events & select.POLLIN:
            if events & select.POLLHUP:
                self.close()
            return
        try:
            notice = fcntl.ioctl(fd, _RECEIVE, bytes(_NOTICE.size))
        except OSError:  # the caller was interrupted
            return
        key, pid, number, architecture, *arguments = _NOTICE.unpack(notice)
        call = HeldCall(key, self._rules.name_of(architecture, number), pid, tuple(arguments))
        answer = self._judge(call)
        given = answer or Answer(errno.EPERM)
        with contextlib.suppress(OSError):
            fcntl.ioctl(fd, _SEND, _ANSWER.pack(key, 0, -given.error, given.proceeds))
        if answer:
            return
        self._heard += 1
        if self._heard % _BURST == 0:
            self._loop.remove_reader(fd)
            self._loop.call_later(_REST_SECONDS, self._listen)
        if self._on_syscall:
            self._on_syscall(call.name)

    def _judge(self, call: HeldCall) -> Answer | None:
        """`None` denies the call and reports it."""
        return None

    def _hand_over(self, call: HeldCall, ours: int, theirs: int, flags: int) -> None:
        """Make the caller's descriptor `theirs` a copy of `ours`."""
        import fcntl

        if self._fd is not None:
            fcntl.ioctl(
                self._fd, _ADD_FD, _NEW_FD.pack(call.key, _AT_THAT_NUMBER, ours, theirs, flags)
            )
