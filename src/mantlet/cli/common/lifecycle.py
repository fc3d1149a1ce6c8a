"""What the long-running commands share: the event loop, signals, a socket and the log on stderr."""

import asyncio
import contextlib
import logging
import os
import queue
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from mantlet.model import SetupError
from mantlet.system.pipes import write_fully
from mantlet.system.text import printable
from mantlet.system.tuning import tune
from mantlet.telemetry import logs

T = TypeVar("T")

_QUEUED_LINES = 10_000


def run_until_stopped(main: Coroutine[Any, Any, None], *, ends_on_hangup: bool = True) -> int:
    """Run `main`; SIGINT and SIGTERM cancel it, so that it can clean up.

    So does SIGHUP by default, since it tells a command that its terminal has closed.
    """
    try:
        logs.choose_format()
    except SetupError:
        main.close()
        raise
    tune()
    handler = _StderrLog()
    logging.getLogger().addHandler(handler)
    logging.getLogger("mantlet").setLevel(logging.INFO)
    try:
        if sys.platform == "win32":
            asyncio.run(main)
        else:
            import uvloop

            uvloop.run(_with_signals(main, ends_on_hangup))
    finally:
        handler.finish()
    return 0


def run_to_end(work: Callable[[], Awaitable[T]]) -> T:
    """The result of `work`. A signal raises, since unfinished work must not pass for clean."""
    results: list[T] = []

    async def main() -> None:
        results.append(await work())

    run_until_stopped(main())
    if not results:
        raise KeyboardInterrupt
    return results[0]


def announce(text: str, level: int = logging.INFO) -> None:
    """Tell the operator something: a bare line, or a record where the log is JSON."""
    if logs.is_json():
        logging.getLogger("mantlet").log(level, "%s", text)
    else:
        sys.stderr.write(f"{text}\n")
        sys.stderr.flush()


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # The name is not looked up: a hosts file could send it anywhere.
    address = "127.0.0.1" if host.lower() == "localhost" else host.strip("[]")
    try:
        return socket.create_server((address, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number and number > 0 else error
        cause = "ports go from 0 to 65535" if isinstance(error, OverflowError) else cause
        raise SetupError(
            f"cannot listen on {printable(host)} port {port}: {cause}. Choose another with --port."
        ) from None


def on_hangup(handler: Callable[[], object]) -> None:
    """Have the running loop call this on SIGHUP, which Windows lacks."""
    if sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, handler)


async def _with_signals(main: Coroutine[Any, Any, None], ends_on_hangup: bool) -> None:
    task = asyncio.create_task(main)

    def stop() -> None:
        if not task.cancelling():
            task.cancel()

    def hang_up() -> None:
        if ends_on_hangup:
            logging.getLogger("mantlet").info("stopping: SIGHUP says that the terminal has closed.")
            stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    on_hangup(hang_up)
    with contextlib.suppress(asyncio.CancelledError):
        await task


class _StderrLog(logging.Handler):
    """Writes from a thread and drops what does not fit, since some clients never read stderr."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[bytes] = queue.Queue(_QUEUED_LINES)
        self._thread = threading.Thread(target=self._write, daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put_nowait(logs.render(record).encode())

    def finish(self) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put(b"", timeout=1)
        self._thread.join(1)

    def _write(self) -> None:
        while data := self._lines.get():
            write_fully(2, data)
