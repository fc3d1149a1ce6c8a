"""The first program inside bubblewrap. It loads the filter, and then starts the command.

bubblewrap can load a filter too, but cannot hand over the listener that hears of denied calls.
This text is passed to the sandbox's Python, and imports little, because every start pays for it.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import errno
import marshal
import os
import struct
import sys

PR_SET_DUMPABLE = 4
SET_MODE_FILTER, NEW_LISTENER = 1, 8
CANNOT_RUN = 127

libc = ctypes.CDLL(None, use_errno=True)


def load_filter(seccomp: int, program: bytes, host: int) -> None:
    instructions = ctypes.create_string_buffer(program)
    described = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    listener = libc.syscall(seccomp, SET_MODE_FILTER, NEW_LISTENER, described)
    if listener >= 0:
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))
        _socket.socket(fileno=host).sendmsg([b"L"], [rights])
    # A process has one listener at most, and WSL or a container runtime may hold it. The same
    # filter then denies the same calls, unheard.
    elif ctypes.get_errno() != errno.EBUSY or libc.syscall(seccomp, SET_MODE_FILTER, 0, described):
        sys.exit(f"the seccomp filter cannot be loaded: {os.strerror(ctypes.get_errno())}")


def stay_as_init() -> None:
    """Return in a child. bubblewrap's own init would be a process without the filter."""
    libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    if command := os.fork():
        while (ended := os.wait())[0] != command:
            pass
        status = ended[1]
        os._exit(128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))


def main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        orders = marshal.load(file)  # noqa: S302 - written by the host
    # Away from the terminal. Until now our process group tied us to the host's life, and by now
    # bubblewrap has asked for a signal at its own death: there is no moment with neither.
    os.setsid()
    load_filter(orders["seccomp"], orders["filter"], orders["host"])
    for name in os.listdir("/proc/self/fd"):
        if int(name) > 2:
            libc.close(int(name))
    for number in (_signal.SIGINT, _signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    if not orders["as_pid_1"]:
        stay_as_init()
    command = orders["command"]
    try:
        os.execvpe(command[0], command, orders["env"])  # noqa: S606
    except OSError as error:
        name = os.fsdecode(command[0])
        print(f"{name} cannot be run in the sandbox: {error.strerror}", file=sys.stderr)
        sys.exit(CANNOT_RUN)


if __name__ == "__main__":
    main()
