"""Starts a command that may use only its grants and the egress proxy, with no namespaces."""

import contextlib
import ctypes
import marshal
import os
import platform
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Self

from mantlet.sandbox.confined import CommandWrapper, Confined
from mantlet.sandbox.contract import SCRATCH, SHARED_MEMORY, Spec, Unavailable
from mantlet.sandbox.landlock import rules, seatbelt
from mantlet.sandbox.landlock.access import grants_of
from mantlet.sandbox.landlock.supervisor import Supervisor
from mantlet.sandbox.memory_file import memory_file
from mantlet.sandbox.seccomp.filter import MACHINES
from mantlet.sandbox.view import View, view_of
from mantlet.system.children import Child

_CREATE_RULESET, _ASK_VERSION = 444, 1
_OTHERWISE = 'Or use sandbox = "namespace".'
# git stops at a settings file that it can find and cannot read.
_VARIABLES = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}


class Landlock:
    """The kernel's own sandbox, once it has been seen to work here. On macOS that is Seatbelt."""

    def __init__(self, version: int | None) -> None:
        """`version` is Landlock's, or `None` on macOS."""
        self._version = version or 0
        self._rules = rules.filter_for(platform.machine(), version) if version else None

    @staticmethod
    def check() -> int | None:
        """Return Landlock's version or raise `Unavailable`, without starting anything."""
        if platform.system() == "Darwin":
            return None
        if (
            platform.system() != "Linux"
            or platform.machine() not in MACHINES
            or sys.maxsize < 2**32
        ):
            raise Unavailable(
                f"the landlock sandbox needs macOS, or 64-bit Linux on {' or '.join(MACHINES)}."
            )
        version = _kernel_version()
        if version < rules.OLDEST:
            found = f"version {version}, which lets any file be emptied" if version > 0 else "none"
            raise Unavailable(
                f"the landlock sandbox needs the Landlock of Linux 6.2 or later, and this kernel "
                f"offers {found}. Upgrade it, or add landlock to its lsm= boot option. {_OTHERWISE}"
            )
        return version

    @classmethod
    async def find(cls) -> Self:
        """Raise `Unavailable` unless a sandbox really starts on this host."""
        found = cls(cls.check())
        try:
            trial = found.start(["/bin/sh", "-c", ":"], view=view_of(Spec()), env={}, cwd=None)
            await trial.succeed()
        except OSError as error:
            message = f"the landlock sandbox does not start: {error}. {_OTHERWISE}"
            raise Unavailable(message) from None
        return found

    def start(
        self,
        command: Sequence[str],
        *,
        view: View,
        writable: Sequence[str] = (),
        env: Mapping[str, str],
        cwd: str | None,
        in_home: Mapping[str, str] = {},
        proxy_port: int | None = None,
        group: CommandWrapper | None = None,
        on_syscall: Callable[[str], None] | None = None,
    ) -> Confined:
        """The command gets a new, private folder as its home and for its temporary files.

        `in_home` gives links to make there, each with its target.
        """
        grants = grants_of(view, writable)
        with contextlib.ExitStack() as passed, contextlib.ExitStack() as on_failure:
            scratch = os.path.realpath(tempfile.mkdtemp(prefix="mantlet-sandbox-"))
            on_failure.callback(shutil.rmtree, scratch)
            for name, target in in_home.items():
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).symlink_to(target)
            grants.append((scratch, "write"))
            homes = [
                name
                for name in ("HOME", "TMPDIR")
                if env.get(name, SCRATCH) in (SCRATCH, SHARED_MEMORY)
            ]
            orders: dict[str, Any] = {
                "command": list(command),
                "env": {**_VARIABLES, **env, **dict.fromkeys(homes, scratch)},
                "cwd": cwd if cwd and _is_of_use(cwd, (*view.paths, *writable)) else scratch,
            }
            # The environment is on no command line, and no program outside the sandbox has it.
            supervisor, fds = None, []
            if self._rules:
                ours, theirs = socket.socketpair()
                fds.append(passed.enter_context(theirs).fileno())
                folders = [*writable, scratch]
                supervisor = Supervisor(ours, self._rules, on_syscall, folders, proxy_port)
                on_failure.callback(supervisor.close)
                orders |= {
                    "governed": _governed(self._version),
                    "grants": grants,
                    "seccomp": self._rules.numbers["seccomp"],
                    "filter": self._rules.program,
                    "host": theirs.fileno(),
                }
                file = passed.enter_context(memory_file(marshal.dumps(orders)))
            else:
                orders["profile"] = os.fsencode(seatbelt.profile(grants, proxy_port))
                file = passed.enter_context(tempfile.TemporaryFile())
                file.write(marshal.dumps(orders))
                file.seek(0)
            entry = [*_script("entry.py"), str(file.fileno())]
            # The keeper stays out of the cgroup, so that no limit can end it before the rest.
            argv = [*_script("keeper.py"), scratch, *(group.wrap(entry) if group else entry)]
            child = Child(argv, {}, "/", pass_fds=[*fds, file.fileno()])
            if supervisor:
                supervisor.first_process = child.pid
            on_failure.pop_all()
        return Confined(child, supervisor)


def _kernel_version() -> int:
    return int(ctypes.CDLL(None).syscall(_CREATE_RULESET, None, 0, _ASK_VERSION))


def _governed(version: int) -> tuple[int, int, int]:
    """What is denied unless granted: the use of files, of TCP ports, and of other processes."""
    files = (1 << (16 if version >= rules.WITH_DEVICES else 15)) - 1
    return files, 0b11 * (version >= rules.WITH_PORTS), 0b11 * (version >= rules.WITH_SCOPES)


def _is_of_use(cwd: str, granted: Sequence[str]) -> bool:
    """Elsewhere a program would only stumble on files that it can find and cannot read."""
    return any(Path(cwd).is_relative_to(path) or Path(path).is_relative_to(cwd) for path in granted)


def _script(name: str) -> list[str]:
    """These run unconfined, so with our own interpreter and none of its packages."""
    return [os.path.realpath(sys.executable), "-I", "-S", "-B", "-c", _source(name)]


@cache
def _source(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
