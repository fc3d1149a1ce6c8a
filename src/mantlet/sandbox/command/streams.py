"""Gives the command our standard streams, or stand-ins for them whose bytes we carry."""

import asyncio
import contextlib
import os
import select
import stat
import termios
import threading
import tty
from typing import Any

from mantlet.sandbox.contract import Unavailable
from mantlet.system.pipes import write_fully

_READ_BYTES = 65536
_BACKGROUND_SECONDS = 0.2


class Streams:
    """With a terminal on stdin and stdout, the command gets a terminal of its own.

    It then has job control, and cannot touch ours. Otherwise it has no controlling terminal.
    """

    def __init__(self) -> None:
        self.passed = [0, 1, 2]
        """What the sandbox is started with."""
        self.terminal: tuple[list[int], list[Any], tuple[int, int]] | None = None
        """The streams that are to be the new terminal, its modes and its size."""
        self._opened: list[int] = []
        self._outputs: list[threading.Thread] = []
        self._master: int | None = None
        self._modes: list[Any] | None = None
        self._is_closed = False
        if any(stat.S_ISDIR(os.fstat(fd).st_mode) for fd in self.passed):
            raise Unavailable("a standard stream is a folder, which would lead out. Use a file.")
        if os.isatty(0) and os.isatty(1):
            streams = list(filter(os.isatty, self.passed))
            self.terminal = (streams, termios.tcgetattr(0), termios.tcgetwinsize(0))
            self._opened.append(os.open(os.devnull, os.O_RDWR))
            self.passed = [self._opened[0] if fd in streams else fd for fd in self.passed]
        if os.geteuid() == 0:
            self._share_with_stand_in()

    def _share_with_stand_in(self) -> None:
        """Root's sandbox runs as another user, who must be able to open /dev/stdout."""
        for fd in self.passed:
            if fd == 2 and self.passed[1] != 1 and os.path.sameopenfile(1, 2):
                self.passed[2] = self.passed[1]
            elif fd in (1, 2) and stat.S_ISREG(os.fstat(fd).st_mode):
                source, self.passed[fd] = os.pipe()
                self._opened.append(self.passed[fd])
                self._carry_output(source, fd)
        for fd in self.passed:
            if os.readlink(f"/proc/self/fd/{fd}").startswith("pipe:"):  # it has no name to find
                os.fchmod(fd, 0o666)

    def started(self) -> None:
        """The sandbox has its copies of `passed`."""
        while self._opened:
            os.close(self._opened.pop())

    def attach(self, master: int) -> None:
        """Carry bytes between our terminal and the command's, whose other end is `master`."""
        self._master = master
        self.take_terminal()
        self._carry_output(master, 1)
        threading.Thread(target=self._carry_keys, args=(master,), daemon=True).start()

    def take_terminal(self) -> None:
        """Pass every key on as it is, from when we are in the foreground."""
        if self._master is None or self._is_closed:
            return
        with contextlib.suppress(termios.error):
            termios.tcsetwinsize(self._master, termios.tcgetwinsize(0))
            if not _is_foreground():  # a shell's `fg` sends no signal to a job that is running
                asyncio.get_running_loop().call_later(_BACKGROUND_SECONDS, self.take_terminal)
            elif self._modes is None:
                modes = termios.tcgetattr(0)
                tty.setraw(0, termios.TCSADRAIN)
                self._modes = modes

    def give_terminal_back(self) -> None:
        modes, self._modes = self._modes, None
        if modes is not None:
            with contextlib.suppress(termios.error):
                termios.tcsetattr(0, termios.TCSADRAIN, modes)

    def close(self) -> None:
        """Call this once the sandbox has gone. It waits for the last of the output."""
        self._is_closed = True
        self.started()
        for output in self._outputs:
            output.join()
        self.give_terminal_back()

    def _carry_output(self, source: int, target: int) -> None:
        def carry() -> None:
            with contextlib.suppress(OSError):  # that is how a terminal ends
                while data := os.read(source, _READ_BYTES):
                    write_fully(target, data)

        self._outputs.append(threading.Thread(target=carry, daemon=True))
        self._outputs[-1].start()

    def _carry_keys(self, master: int) -> None:
        with contextlib.suppress(OSError):
            while select.select([0], [], []) and not self._is_closed:
                if self._modes is None:
                    select.select([], [], [], _BACKGROUND_SECONDS)
                elif keys := os.read(0, _READ_BYTES):
                    write_fully(master, keys)
                else:
                    return


def _is_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # it is not our controlling terminal, so it has no say
        return True
