"""Runs as `python -c SOURCE SCRATCH COMMAND...`, and leaves nothing of COMMAND behind.

Without a process namespace, the kernel does not end a sandbox as a whole. So this forks a keeper,
which stays outside the sandbox and adopts its orphans. When the command ends, or the first process
does, as it will with the gateway, the keeper ends them all and removes the scratch folder.
"""

import _signal  # type: ignore[import-not-found]
import ctypes
import os
import select
import sys

PR_SET_CHILD_SUBREAPER = 36
KILLED = 137


def exit_code(status: int) -> int:
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def let_go(*, but: int) -> None:
    """Close what is meant for the command, so that the gateway sees when the command does."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for fd in map(int, os.listdir("/dev/fd")):
        if fd != but:
            os.dup2(nothing, fd)


def wait_for(command: int, lifeline: int) -> int:
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (_signal.SIGCHLD, _signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP):
        _signal.signal(number, lambda *_: None)
    while True:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                return exit_code(ended[1])
        if lifeline in select.select([lifeline, woken], [], [])[0]:
            return KILLED
        os.read(woken, 4096)


def end_all(command: int) -> None:
    """The children of a process that we end become ours, and are ended in the next round."""
    children = [command]
    while True:
        if sys.platform == "linux":
            with open(f"/proc/self/task/{os.getpid()}/children", "rb") as listing:
                children = [int(pid) for pid in listing.read().split()]
        for pid in children:
            for end in (os.killpg, os.kill):
                try:  # noqa: SIM105 - contextlib is slow to import
                    end(pid, _signal.SIGKILL)
                except OSError:
                    pass
        try:
            for pid in children:
                os.waitpid(pid, 0)
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return


def remove(scratch: str) -> None:
    try:
        os.rmdir(scratch)
    except OSError:  # the program may have closed its folders to their owner
        opening = 'find "$1" -type d ! -perm -700 -exec chmod u+rwx {} \\; ; rm -rf "$1"'
        os.spawnve(os.P_WAIT, "/bin/sh", ["sh", "-c", opening, "sh", scratch], {"PATH": os.defpath})  # noqa: S606


def keep(lifeline: int, scratch: str, command: list[str]) -> int:
    os.setsid()  # the gateway kills the first process's whole group
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        os.stat(f"/proc/self/task/{os.getpid()}/children")  # a kernel can be built without it
    pid = os.posix_spawn(command[0], command, {})
    try:
        let_go(but=lifeline)
        if sys.platform == "linux":
            # The command's grant of its own /proc folder lasts while the kernel remembers that.
            os.open(f"/proc/{pid}", os.O_PATH)
        return wait_for(pid, lifeline)
    finally:
        end_all(pid)
        remove(scratch)


def main(scratch: str, *command: str) -> None:
    lifeline, held = os.pipe()
    if keeper := os.fork():
        let_go(but=held)
        os._exit(exit_code(os.waitpid(keeper, 0)[1]))
    os.close(held)
    os._exit(keep(lifeline, scratch, list(command)))


if __name__ == "__main__":
    main(*sys.argv[1:])
