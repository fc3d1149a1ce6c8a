"""Runs shell commands. In a session, each hands its variables and its folder on to the next."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable
from typing import NoReturn

from . import frames
from .cells import saved

LONGEST_ARGUMENT = 30_000
IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)

# Bash reads this before the command. A new shell for each command survives `exit` and `set -e`.
START = r"""
__keep() {
  local __name
  for __name in $(compgen -v); do
    case $__name in
      BASH*|COMP_*|EPOCH*|*RANDOM|_|__name|DIRSTACK|EUID|FUNCNAME|GROUPS|HISTCMD|IFS|LINENO) ;;
      PIPESTATUS|PPID|PWD|SECONDS|SHELLOPTS|SHLVL|UID) ;;
      *) declare -p "$__name" ;;
    esac
  done
  declare -f
  printf 'cd -- %q\n' "$PWD"
}
__state=${BASH_ENV%/*}/.shell-state
unset BASH_ENV
cd -- "${__state%/*}"
. "$__state" 2>/dev/null
trap '{ set +eux; unset IFS; __keep >|"$__state.new"; } 2>/dev/null' EXIT
"""


def become_shell(command: str) -> NoReturn:
    for number in IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    words = command_line(command, os.getcwd())
    os.execv(words[0], words)  # noqa: S606


def run_in_session(command: str, folder: str, send: Callable[[bytes, bytes], None]) -> int:
    """Return its exit code."""
    words = command_line(command, folder)
    environment = dict(os.environ)
    with contextlib.suppress(OSError):  # on a full disk, the command may be the one to make room
        environment["BASH_ENV"] = saved(START, f"{folder}/.shell-start")
    pid = os.posix_spawn(words[0], words, environment, setsigdef=IGNORED_BY_PYTHON)
    status = os.waitpid(pid, 0)[1]
    try:
        os.replace(f"{folder}/.shell-state.new", f"{folder}/.shell-state")
    except OSError:
        send(frames.NOTE, b"shell_state")
    return exit_code_of(status)


def command_line(command: str, folder: str) -> list[str]:
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    if len(command) > LONGEST_ARGUMENT:
        return [shell, saved(command, f"{folder}/.script")]
    return [shell, "-c", command]


def exit_code_of(status: int) -> int:
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
