"""Starts a command in its sandbox, passes signals on, and waits for its end."""

import asyncio
import contextlib
import marshal
import os
import platform
import shutil
import signal
import socket
import struct
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mantlet.sandbox.command.layout import OURS, Layout, Mount, mount_above
from mantlet.sandbox.command.streams import Streams
from mantlet.sandbox.contract import Unavailable
from mantlet.sandbox.memory_file import memory_file
from mantlet.sandbox.namespace import bubblewrap
from mantlet.sandbox.seccomp.filter import Filter
from mantlet.sandbox.seccomp.listener import DenialListener
from mantlet.sandbox.servers.grants import PYTHON
from mantlet.sandbox.view import outermost

PASSED_SIGNALS = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1),
    *(signal.SIGUSR2, signal.SIGALRM, signal.SIGTSTP, signal.SIGCONT, signal.SIGWINCH),
)
_CODE = ("command/inside.py", "seccomp/entry.py", "servers/forwarder.py")


async def run(command: Sequence[str], layout: Layout, proxy: str, no_proxy: str) -> int:
    """The command's exit status, or minus the signal that ended it. Raises `Unavailable`.

    `proxy` is the name of the egress proxy's socket, in the folder that is seen at `OURS`.
    """
    for file in _CODE:
        source = Path(__file__).parents[1] / file
        shutil.copyfile(source, Path(layout.mounts[OURS].source, source.name))
    with contextlib.ExitStack() as stack:
        streams = stack.enter_context(contextlib.closing(Streams()))
        orders = {
            "command": list(command),
            "env": layout.env,
            "terminal": streams.terminal,
            "proxy": f"{OURS}/{proxy}",
            "no_proxy": no_proxy,
            "identities": {path: mount.identity for path, mount in layout.mounts.items()},
        }
        plain = {path: mount for path, mount in layout.mounts.items() if mount.kind != "cache"}
        try:
            control = await _launch(layout.mounts, orders, streams, stack)
        except Unavailable:
            if plain == layout.mounts:
                raise
            # Overlays need bubblewrap 0.11. Without them, the command's caches start empty.
            control = await _launch(plain, orders, streams, stack)
        streams.started()
        return await _wait(control, streams)


async def _launch(
    mounts: Mapping[str, Mount],
    orders: Mapping[str, object],
    streams: Streams,
    stack: contextlib.ExitStack,
) -> socket.socket:
    """Return the socket that leads to `inside.py`, once the sandbox stands."""
    rules = Filter(platform.machine())
    control, their_control = socket.socketpair(type=socket.SOCK_SEQPACKET)
    denials, their_denials = socket.socketpair()
    stack.callback(DenialListener(denials, rules, None).close)
    stack.enter_context(control).setblocking(False)
    _pass_signals(control, streams)
    fds = {
        "listener": their_denials.detach(),
        "control": their_control.detach(),
        # Until the sandbox stands, its stderr is a pipe, for what bubblewrap has to say.
        "stderr": os.dup(streams.passed[2]),
    }
    orders = {**orders, **fds, "seccomp": rules.numbers["seccomp"], "filter": rules.program}
    try:
        with memory_file(marshal.dumps(orders)) as file:
            sandbox = _start(mounts, streams.passed, [file.fileno(), *fds.values()])
    finally:
        for fd in fds.values():
            os.close(fd)
    stack.enter_context(sandbox)
    stack.callback(control.close)  # at which the first process leaves

    await _readable(control)
    with contextlib.suppress(ConnectionResetError):
        is_ready, masters, *_ = socket.recv_fds(control, 1, 1)
        if masters:
            streams.attach(masters[0])
        if is_ready:
            return control
    said = sandbox.communicate()[1].decode(errors="replace").strip()
    raise _cannot_confine(said or "bubblewrap gave no reason")


def _pass_signals(control: socket.socket, streams: Streams) -> None:
    def pass_on(number: int) -> None:
        if number in (signal.SIGWINCH, signal.SIGCONT):
            streams.take_terminal()
        if number != signal.SIGWINCH or not streams.terminal:  # a terminal sends that by itself
            with contextlib.suppress(OSError):
                control.send(bytes([number]))

    for number in PASSED_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, pass_on, number)


async def _wait(control: socket.socket, streams: Streams) -> int:
    while True:
        await _readable(control)
        try:
            report = control.recv(4)
        except ConnectionResetError:  # it left with a signal unread; its report is still there
            continue
        if not report:
            return -signal.SIGKILL
        [status] = struct.unpack("i", report)
        if not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        # The command has stopped, so whoever started us must see a stopped job.
        streams.give_terminal_back()
        os.kill(os.getpid(), signal.SIGSTOP)


async def _readable(channel: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(channel, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(channel)


def _start(
    mounts: Mapping[str, Mount], streams: Sequence[int], fds: list[int]
) -> subprocess.Popen[bytes]:
    """The first of `fds` holds the orders."""
    argv = [bubblewrap.Bubblewrap.check(otherwise="")]
    sources = {mount.source for mount in mounts.values() if mount.kind not in ("link", "folder")}
    staged: dict[str, str] = {}
    with contextlib.ExitStack() as passed:
        try:
            if stand_in := bubblewrap.stand_in():
                written = [mount.source for mount in mounts.values() if mount.kind == "write"]
                written += filter(None, (mount.changes for mount in mounts.values()))
                # The files that we made for this command all lie in one folder.
                made = os.path.dirname(mounts[OURS].source)
                tops = {*outermost([made, *sources]), *written}
                namespace, staged = stand_in.stage(sorted(tops), [made, *written])
                passed.callback(os.close, namespace)
                argv, fds = stand_in.wrap(argv, namespace), [*fds, namespace]
        except OSError as error:
            raise _cannot_confine(str(error)) from None
        argv += (
            *bubblewrap.ISOLATION,
            *("--uid", str(os.geteuid()), "--gid", str(os.getegid())),
            *(*_arguments(mounts, staged), "--chdir", os.getcwd()),
            *("--", PYTHON, "-I", "-S", "-B", f"{OURS}/inside.py", str(fds[0])),
        )
        return subprocess.Popen(
            argv,
            stdin=streams[0],
            stdout=streams[1],
            stderr=subprocess.PIPE,
            env={"LC_ALL": "C.UTF-8"},
            cwd="/",
            pass_fds=fds,
            start_new_session=True,
        )


def _arguments(mounts: Mapping[str, Mount], staged: Mapping[str, str]) -> Iterator[str]:
    def reachable(source: str) -> str:
        top = source if source in staged else mount_above(source, staged)
        return source if top is None else staged[top] + source[len(top) :]

    above = {path: mount_above(path, mounts) for path in mounts}
    yield from ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/dev/shm", "--tmpfs", "/var/tmp")  # noqa: S108
    for path in sorted(mounts, key=lambda path: Path(path).parts):
        match mounts[path]:
            case ("read", source, *_):
                yield from ("--ro-bind", reachable(source), path)
            case ("write", source, *_):
                inner = [other for other in mounts if above[other] == path]
                yield from bubblewrap.writable_bind(path, reachable(source), inner)
            case ("cache", source, changes, keeps_changes, *_):
                upper, work = reachable(f"{changes}/upper"), reachable(f"{changes}/work")
                yield from ("--overlay-src", reachable(source))
                if keeps_changes:
                    yield from ("--overlay", upper, work, path)
                else:
                    yield from ("--overlay-src", upper, "--tmp-overlay", path)
            case ("link", text, *_):
                yield from ("--symlink", text, path)
            case _:
                yield from ("--dir", path)
    yield from ("--remount-ro", "/dev", "--remount-ro", "/")


def _cannot_confine(cause: str) -> Unavailable:
    return Unavailable(
        f"the command was not run, because its sandbox does not start: {cause}. "
        + bubblewrap.needs(bubblewrap.Bubblewrap.check())
    )
