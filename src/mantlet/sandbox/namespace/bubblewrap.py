"""Starts a command under bubblewrap: in new namespaces, with a view of the files and a filter."""

import asyncio
import contextlib
import marshal
import os
import platform
import shutil
import socket
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Self

from mantlet.sandbox.confined import CommandWrapper, Confined
from mantlet.sandbox.contract import SCRATCH, SHARED_MEMORY, Spec, Unavailable
from mantlet.sandbox.memory_file import memory_file
from mantlet.sandbox.namespace.as_root import StandIn
from mantlet.sandbox.seccomp.filter import MACHINES, Filter
from mantlet.sandbox.seccomp.listener import DenialListener
from mantlet.sandbox.view import View, view_of
from mantlet.system.children import Child

ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"),
    *("--unshare-cgroup", "--disable-userns", "--cap-drop", "ALL"),
    # The first process is `seccomp/entry.py`, which also leaves the terminal's session.
    *("--as-pid-1", "--die-with-parent"),
)
_APPARMOR_RESTRICTS = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_OTHERWISE = (
    'Or use sandbox = "landlock" (--sandbox-tier landlock), which needs no package or namespace.'
)


class Bubblewrap:
    """The `bwrap` program, once it has been seen to work here."""

    def __init__(self, program: str, rules: Filter, stand_in: StandIn | None) -> None:
        self._program = program
        self._rules = rules
        self._stand_in = stand_in

    @staticmethod
    def check(otherwise: str = _OTHERWISE) -> str:
        """Return the program's path or raise `Unavailable`, without starting anything."""
        machine = platform.machine()
        if platform.system() != "Linux" or machine not in MACHINES or sys.maxsize < 2**32:
            raise Unavailable(
                f"the namespace sandbox needs 64-bit Linux on {' or '.join(MACHINES)}. "
                "Use the wasm or container tier, or for a server on macOS the landlock tier."
            )
        return _program("bwrap", "bubblewrap", otherwise)

    @classmethod
    async def find(cls) -> Self:
        """Raise `Unavailable` unless a sandbox really starts on this host."""
        program = cls.check()
        try:
            found = cls(program, Filter(platform.machine()), await asyncio.to_thread(stand_in))
            command = ["/bin/sh", "-c", ":"]
            await found.start(command, view=view_of(Spec()), env={}, cwd="/", disk_mb=1).succeed()
        except OSError as error:
            remedy = f"{needs(program)} {_OTHERWISE}"
            raise Unavailable(f"the namespace sandbox does not start: {error}. {remedy}") from None
        return found

    def start(
        self,
        command: Sequence[str],
        *,
        view: View,
        writable: Sequence[str] = (),
        env: Mapping[str, str],
        cwd: str | None,
        disk_mb: int,
        group: CommandWrapper | None = None,
        on_syscall: Callable[[str], None] | None = None,
        as_pid_1: bool = False,
    ) -> Confined:
        """Call this on the event loop's thread: the sandbox dies with the thread that started it.

        `view.hidden` names the protected paths inside `writable` too. `view.python` loads the
        filter, so it must be an interpreter that the confined program has no hand in.
        """
        shown = list(dict.fromkeys([*view.paths, *view.moved.values(), *writable]))
        for path in shown:
            if not (os.path.isabs(path) and os.path.exists(path)):
                raise Unavailable(
                    f"a sandbox cannot be given {path}. Name a full path that exists."
                )
        with contextlib.ExitStack() as passed, contextlib.ExitStack() as on_failure:
            ours, theirs = socket.socketpair()
            passed.enter_context(theirs)
            on_failure.enter_context(ours)
            listener = DenialListener(ours, self._rules, on_syscall)
            on_failure.callback(listener.close)

            # The environment is on no command line, and no program outside the sandbox has it.
            orders = {
                "command": [os.fsencode(word) for word in command],
                "env": {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
                "seccomp": self._rules.numbers["seccomp"],
                "filter": self._rules.program,
                "host": theirs.fileno(),
                "as_pid_1": as_pid_1,
            }
            file = passed.enter_context(memory_file(marshal.dumps(orders)))
            fds = [theirs.fileno(), file.fileno()]

            sources = {path: path for path in shown}
            argv: Sequence[str] = [self._program]
            if self._stand_in:
                namespace, staged = self._stand_in.stage(shown, writable)
                passed.callback(os.close, namespace)
                fds.append(namespace)
                sources |= staged
                argv = self._stand_in.wrap(argv, namespace)
            argv = [
                *argv,
                *ISOLATION,
                *("--hostname", "sandbox"),
                *_mounts(view, writable, sources, disk_mb),
                *("--chdir", cwd or SCRATCH, "--"),
                *(view.python, "-I", "-S", "-B", "-c", _entry(), str(file.fileno())),
            ]
            child = Child(group.wrap(argv) if group else argv, {}, "/", pass_fds=fds)
            on_failure.pop_all()
        return Confined(child, listener)


def needs(program: str) -> str:
    """What to do about a `bwrap` that does not start."""
    with contextlib.suppress(OSError):
        if _APPARMOR_RESTRICTS.read_bytes().strip() == b"1":
            return (
                "It needs bubblewrap and user namespaces, which AppArmor restricts here, as on "
                "Ubuntu 24.04. To allow them for bwrap alone, put `abi <abi/4.0>, profile bwrap "
                f"{os.path.realpath(program)} flags=(unconfined) {{ userns, }}` in "
                "/etc/apparmor.d/bwrap, and run `sudo apparmor_parser -r /etc/apparmor.d/bwrap`."
            )
    return (
        "It needs bubblewrap 0.8 or later, and user namespaces: see the sysctl "
        "user.max_user_namespaces. In a container, its seccomp profile must allow them, and root "
        "needs CAP_SYS_ADMIN."
    )


def stand_in() -> StandIn | None:
    """The user that our sandboxes run as, if we are root."""
    if os.geteuid() != 0:
        return None
    return StandIn(*(_program(name, "util-linux") for name in ("unshare", "nsenter")))


def _program(name: str, package: str, otherwise: str = _OTHERWISE) -> str:
    if found := shutil.which(name):
        return os.path.abspath(found)
    remedy = f"Install the package {package}. {otherwise}".strip()
    raise Unavailable(f"the namespace sandbox needs `{name}`. {remedy}")


@cache
def _entry() -> str:
    return (files("mantlet.sandbox.seccomp") / "entry.py").read_text(encoding="utf-8")


def _mounts(
    view: View, writable: Sequence[str], sources: Mapping[str, str], disk_mb: int
) -> Iterator[str]:
    """Parents come first. At one path, a later entry here replaces an earlier one."""
    scratch = ["--size", str(max(1, disk_mb << 20)), "--tmpfs"]  # a size of 0 would be no limit
    covered = [path for path in view.hidden if os.path.isdir(path)]
    mounts = {
        "/proc": ["--proc", "/proc"],
        "/dev": ["--dev", "/dev"],
        **{path: [*scratch, path] for path in (SCRATCH, SHARED_MEMORY)},
        **{path: ["--ro-bind", sources[path], path] for path in view.paths},
        **{path: ["--ro-bind", sources[folder], path] for path, folder in view.moved.items()},
        **{path: writable_bind(path, sources[path], [*sources, *view.hidden]) for path in writable},
        **{path: ["--ro-bind", os.devnull, path] for path in view.hidden if os.path.exists(path)},
        **{path: ["--tmpfs", path] for path in covered},
    }
    for link, target in view.links.items():
        if not any(map(PurePosixPath(link).is_relative_to, sources)):
            mounts[link] = ["--symlink", target, link]
    for path in sorted(mounts, key=lambda path: PurePosixPath(path).parts):
        yield from mounts[path]
    for path in (*covered, "/dev", "/"):
        if path in covered or path not in writable:
            yield from ("--remount-ro", path)


def writable_bind(root: str, source: str, others: Sequence[str]) -> list[str]:
    """Bind `root` so that no folder on the way to a protected or read-only path can be renamed.

    A mount point cannot be renamed, so each of those folders becomes one. Binding the root again
    buries those mounts: they still hold, and files can be moved between the folders as usual.
    """
    inside = [Path(other).relative_to(root) for other in others if Path(other).is_relative_to(root)]
    folders = sorted({folder for path in inside for folder in path.parents[:-1]})
    pins = [
        word for folder in folders for word in ("--bind", f"{source}/{folder}", f"{root}/{folder}")
    ]
    bind = ["--bind", source, root]
    return [*bind, *pins, *bind] if pins else bind
