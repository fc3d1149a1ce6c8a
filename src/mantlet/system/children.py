"""Child processes that cannot outlive us, however we end.

On POSIX a child joins the process group of a watchdog: a shell that waits on a pipe which only we
hold. When we close the pipe or die, it ends the whole group, grandchildren included. On Windows a
job object does the same.
"""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

from mantlet.system import batch

_WATCHDOG = "trap '' HUP INT TERM; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0"
_GRACE_SECONDS = 0.5

# What programs need in order to run at all. None of these holds a credential.
_INHERITED = (
    *("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ"),
    *("USER", "NODE_EXTRA_CA_CERTS", "SSL_CERT_DIR", "SSL_CERT_FILE"),
    *("APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT", "PROGRAMFILES"),
    *("SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE"),
)


def minimal_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}


class Child:
    """A running program. Whoever starts it takes over `stdin`, `stdout` and `stderr`."""

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: str | None,
        *,
        pass_fds: Sequence[int] = (),
        user: tuple[int, int] | None = None,
    ) -> None:
        """`user` is the user and group id to drop to, which only root can do."""
        # Windows finds `npx.cmd` only by its whole name.
        program = shutil.which(command[0], path=env.get("PATH")) or command[0]
        line: str | list[str] = [program, *command[1:]]
        if sys.platform == "win32" and batch.is_batch_file(program):
            root = os.environ.get("SYSTEMROOT", r"C:\Windows")
            is_wine = hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
            line = batch.command_line(line, root, env, is_wine=is_wine)
            env = {**env, **batch.VARIABLES}
        self._group = _Group()
        self._killed = False
        (child_in, self.stdin), (self.stdout, child_out) = os.pipe(), os.pipe()
        self.stderr, child_err = os.pipe()
        try:
            self._process = subprocess.Popen(
                line,
                stdin=child_in,
                stdout=child_out,
                stderr=child_err,
                env=env,
                cwd=cwd,
                process_group=self._group.id,
                pass_fds=pass_fds,
                user=user[0] if user else None,
                group=user[1] if user else None,
                extra_groups=[] if user else None,
            )
            self.pid = self._process.pid
            self._group.add(self._process.pid)
        except BaseException:
            self._group.kill()
            for fd in (self.stdin, self.stdout, self.stderr):
                os.close(fd)
            raise
        finally:
            for fd in (child_in, child_out, child_err):
                os.close(fd)

    def poll(self) -> int | None:
        return self._process.poll()

    async def wait(self, timeout: float) -> int | None:
        for _ in range(int(timeout / 0.005)):
            if self.poll() is not None:
                break
            await asyncio.sleep(0.005)
        return self.poll()

    async def stop(self) -> None:
        """Call this after closing `stdin`, which asks a server to leave by itself."""
        try:
            if await self.wait(_GRACE_SECONDS) is None:
                self._group.terminate()
                await self.wait(_GRACE_SECONDS)
        finally:
            await self.kill()

    async def kill(self) -> None:
        if not self._killed:
            self._killed = True
            self._group.kill()
            self._process.kill()  # in case it has left the group
        await self.wait(_GRACE_SECONDS)


class Janitor:
    """Runs a shell script, with these arguments, once we say so or have died. POSIX only."""

    def __init__(self, script: str, *arguments: str) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", f"trap '' HUP INT TERM; read -r _; {script}", "sh", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )

    async def run(self) -> None:
        await asyncio.to_thread(self._shell.communicate)


if sys.platform == "win32":
    import ctypes

    class _Group:
        id = None
        _EXTENDED_LIMITS = 9
        _KILL_ON_CLOSE = 0x2000
        _SET_QUOTA_AND_TERMINATE = 0x0101

        def __init__(self) -> None:
            self._api = ctypes.WinDLL("kernel32", use_last_error=True)
            self._api.CreateJobObjectW.restype = self._api.OpenProcess.restype = ctypes.c_void_p
            self._job = ctypes.c_void_p(self._api.CreateJobObjectW(None, None))
            # JOBOBJECT_EXTENDED_LIMIT_INFORMATION; LimitFlags is its fifth 32-bit word.
            limits = (ctypes.c_uint32 * (36 if sys.maxsize > 2**32 else 28))()
            limits[4] = self._KILL_ON_CLOSE
            size = ctypes.sizeof(limits)
            if not self._api.SetInformationJobObject(
                self._job, self._EXTENDED_LIMITS, limits, size
            ):
                raise ctypes.WinError(ctypes.get_last_error())

        def add(self, pid: int) -> None:
            process = ctypes.c_void_p(self._api.OpenProcess(self._SET_QUOTA_AND_TERMINATE, 0, pid))
            added = self._api.AssignProcessToJobObject(self._job, process)
            error = ctypes.get_last_error()
            self._api.CloseHandle(process)
            if not added:
                os.kill(pid, signal.SIGTERM)
                raise ctypes.WinError(error)

        def terminate(self) -> None:
            self._api.TerminateJobObject(self._job, 1)

        def kill(self) -> None:
            self._api.CloseHandle(self._job)

else:

    class _Group:
        def __init__(self) -> None:
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                cwd="/",
                process_group=0,
            )
            # The id cannot be reused before `kill` has reaped the watchdog.
            self.id = self._watchdog.pid

        def add(self, pid: int) -> None:
            """The child has joined by itself, before its program started."""

        def terminate(self) -> None:
            self._signal(signal.SIGTERM)

        def kill(self) -> None:
            self._signal(signal.SIGKILL)
            self._watchdog.communicate()

        def _signal(self, number: int) -> None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.id, number)
