"""Open a web page on the gateways' state: calls, held calls, changed tools, callers, the audit.

It listens on 127.0.0.1 only, and prints a link that signs one browser in. Enter prints another.

examples:
  mantlet console                              the default state
  mantlet console -c mantlet.toml --port 8765  that config's state, on a fixed port
"""

import argparse
import asyncio
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable

from mantlet.admin.console.access import LINK_MINUTES
from mantlet.admin.console.server import serving
from mantlet.cli.common import options
from mantlet.cli.common.lifecycle import listen, run_until_stopped


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_state(parser)
    parser.add_argument(
        "--port", metavar="P", type=int, default=0, help="default: 0, which picks a free one"
    )


def run(args: argparse.Namespace) -> int:
    if sys.platform != "win32":  # a job in the background would be stopped for reading Enter
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    with listen("127.0.0.1", args.port) as listener:
        return run_until_stopped(_serve(args.config, listener))


async def _serve(config: str | None, listener: socket.socket) -> None:
    async with serving(config, listener) as access:
        print(
            f"Open this link to sign in. It works once, within {LINK_MINUTES} minutes.\n"
            "Press Enter for a new one, and Ctrl-C to stop.",
            file=sys.stderr,
        )
        loop, asked = asyncio.get_running_loop(), asyncio.Event()
        ask = [lambda: loop.call_soon_threadsafe(asked.set)]
        threading.Thread(target=_on_enter, args=ask, daemon=True).start()
        while True:
            print(access.new_link(), flush=True)
            await asked.wait()
            asked.clear()


def _on_enter(ask: Callable[[], object]) -> None:
    while True:
        try:
            typed = os.read(0, 4096)
        except OSError:  # in the background, for now
            time.sleep(1)
            continue
        if not typed:
            return
        if b"\n" in typed:
            ask()
