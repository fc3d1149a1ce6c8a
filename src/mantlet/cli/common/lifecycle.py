"""What the long-running commands share: the event loop, signals and the log on stderr."""

import asyncio
import contextlib
import logging
import queue
import signal
import sys
import threading
from collections.abc import Coroutine
from typing import Any

from mantlet.model import SetupError
from mantlet.system.pipes import write_fully
from mantlet.system.tuning import tune
from mantlet.telemetry import logs

_QUEUED_LINES = 10_000


def run_until_stopped(main: Coroutine[Any, Any, None]) -> int:
    """Run `main`; SIGINT, SIGTERM and SIGHUP cancel it, so that it can clean up."""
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

            uvloop.run(_with_signals(main))
    finally:
        handler.finish()
    return 0


def announce(text: str, level: int = logging.INFO) -> None:
    """Tell the operator something: a bare line, or a record where the log is JSON."""
    if logs.is_json():
        logging.getLogger("mantlet").log(level, "%s", text)
    else:
        sys.stderr.write(f"{text}\n")
        sys.stderr.flush()


async def _with_signals(main: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(main)
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        asyncio.get_running_loop().add_signal_handler(
            getattr(signal, name), lambda: task.cancelling() or task.cancel()
        )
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
