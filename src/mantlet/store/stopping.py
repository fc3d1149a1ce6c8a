"""Puts Ctrl-Z off until no lock on the state is held: a stopped holder would stop every gateway.

Blocking the signals would not do, since any other thread would take them and stop all of us.
"""

import signal
import sys
import threading
import time
from contextlib import suppress

_PATIENCE_SECONDS = 5.0
"""After this long, the process stops although it holds a lock."""


class _Unstoppable:
    """A `with` block that the terminal's stop signals wait for. It makes no system call."""

    def __init__(self) -> None:
        self._inside: list[int] = []
        self._door = threading.RLock()
        self._asked: tuple[int, float] | None = None  # the signal, and when patience ends
        self._is_stopping = False

    def install(self) -> None:
        """Take those signals that the program has left alone, which only its main thread can."""
        if sys.platform != "win32":
            for number in (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT):
                if signal.getsignal(number) is signal.SIG_DFL:
                    with suppress(ValueError):
                        go_on = number == signal.SIGCONT
                        signal.signal(number, self._withdraw if go_on else self._ask)

    def __enter__(self) -> None:
        thread = threading.get_ident()
        self._inside.append(thread)
        if self._is_stopping:  # wait outside until the process goes on
            self._inside.remove(thread)
            with self._door:
                self._inside.append(thread)

    def __exit__(self, *_: object) -> None:
        self._inside.remove(threading.get_ident())
        if self._asked and threading.current_thread() is threading.main_thread():
            self._stop()

    def _ask(self, number: int, _frame: object) -> None:
        self._asked = self._asked or (number, time.monotonic() + _PATIENCE_SECONDS)
        self._stop()

    def _withdraw(self, _number: int, _frame: object) -> None:
        self._asked = None

    def _stop(self) -> None:
        if self._is_stopping or not (asked := self._asked):
            return
        number, deadline = asked
        if threading.get_ident() in self._inside and time.monotonic() < deadline:
            return  # the end of the block comes back here
        try:
            with self._door:
                self._is_stopping = True
                while self._asked and self._inside and time.monotonic() < deadline:
                    time.sleep(0.001)
                handler = signal.signal(number, signal.SIG_DFL)
                try:
                    if self._asked:
                        self._asked = None
                        signal.raise_signal(number)
                finally:
                    signal.signal(number, handler)
        finally:
            self._is_stopping = False
        self._stop()  # another stop may have come hard on the end of this one


unstoppable = _Unstoppable()
