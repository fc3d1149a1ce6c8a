"""The sandbox's first process. It loads the filter, starts the command, and speaks for it.

The host sends a byte for each signal to pass on, and gets a wait status whenever the command stops
or ends. When this process leaves, the kernel ends all the others. It imports little, and finds
`entry` and `forwarder` beside it, because every start pays for it.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import errno
import fcntl
import marshal
import os
import select
import struct
import sys
import termios

sys.path.append(os.path.dirname(__file__))

import entry  # type: ignore[import-not-found]
import forwarder  # type: ignore[import-not-found]

NOT_EXECUTABLE, NOT_FOUND = 126, 127
FROM_A_TERMINAL = ("SIGINT", "SIGQUIT", "SIGHUP", "SIGTSTP", "SIGCONT", "SIGWINCH")
"""These go to the command's whole process group."""

with open(int(sys.argv[1]), "rb") as file:
    orders = marshal.load(file)  # noqa: S302 - written by the host
host = _socket.socket(fileno=orders["control"])


def check_mounts() -> None:
    """bubblewrap follows links, and a command that is running beside us can make them."""
    for path, identity in orders["identities"].items():
        if identity:
            info, is_read_only = os.stat(path), os.statvfs(path).f_flag & os.ST_RDONLY
            if (info.st_dev, info.st_ino) != identity or not is_read_only:
                sys.exit(f"{path!r} changed while it was being protected, so try again")


def take_streams() -> None:
    """Tell the host that the sandbox stands. If it asks for a terminal, it gets the other end."""
    os.dup2(orders["stderr"], 2)
    rights = []
    if orders["terminal"]:
        streams, modes, size = orders["terminal"]
        master, terminal = os.openpty()
        termios.tcsetattr(terminal, termios.TCSANOW, modes)
        termios.tcsetwinsize(terminal, size)
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        for stream in streams:
            os.dup2(terminal, stream)
        rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", master))]
    host.sendmsg([b"R"], rights)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > 2 and fd != host.fileno():
            entry.libc.close(fd)
    os.set_inheritable(host.fileno(), False)


def start_forwarder() -> int:
    """Returns its port."""
    listener = _socket.socket()
    listener.bind(("127.0.0.1", 0))
    listener.listen(128)
    port: int = listener.getsockname()[1]
    if not os.fork():
        try:
            os.setsid()
            os.closerange(0, listener.fileno())
            host.detach()
            os.closerange(listener.fileno() + 1, 1024)
            for _ in range(3):
                os.open(os.devnull, os.O_RDWR)
            select.select([listener], [], [])  # most commands never connect
            forwarder.serve(listener.detach(), orders["proxy"], inside_first=True)
        finally:
            os._exit(0)
    listener.close()
    return port


def become_command(port: int) -> None:
    os.setpgid(0, 0)
    if orders["terminal"]:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGTTOU])
        os.tcsetpgrp(0, os.getpid())
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, [])
    command = orders["command"]
    proxy = forwarder.proxy_variables(f"http://127.0.0.1:{port}", orders["no_proxy"])
    try:
        os.execvpe(command[0], command, orders["env"] | proxy)  # noqa: S606
    except OSError as error:
        is_missing = error.errno == errno.ENOENT
        remedy = " Put its folder on the PATH, or name that with --root." if is_missing else ""
        print(f"mantlet: {command[0]!r} cannot be run: {error.strerror}.{remedy}", file=sys.stderr)
        os._exit(NOT_FOUND if is_missing else NOT_EXECUTABLE)


def watch(command: int) -> None:
    woken, wake = os.pipe2(os.O_NONBLOCK)
    _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    _signal.signal(_signal.SIGCHLD, lambda *_: None)
    to_group = [getattr(_signal, name) for name in FROM_A_TERMINAL]
    while True:
        while (changed := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            if changed[0] == command:
                host.send(struct.pack("i", changed[1]))
                if not os.WIFSTOPPED(changed[1]):
                    return
        if woken in select.select([woken, host.fileno()], [], [])[0]:
            os.read(woken, 4096)
        elif number := host.recv(1):
            has_group = number[0] in to_group and os.getpgid(command) == command
            os.kill(-command if has_group else command, number[0])
        else:
            return


def main() -> None:
    os.setsid()  # or the command could signal the processes that share the host's group
    entry.load_filter(orders["seccomp"], orders["filter"], orders["listener"])
    entry.libc.prctl(entry.PR_SET_DUMPABLE, 0, 0, 0, 0)
    if _signal.getsignal(_signal.SIGINT) != _signal.SIG_IGN:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    check_mounts()
    take_streams()
    port = start_forwarder()
    if command := os.fork():
        watch(command)
        os._exit(0)
    become_command(port)


main()
