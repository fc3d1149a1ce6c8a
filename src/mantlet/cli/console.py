"""Open a web page on the gateways' state: calls, held calls, changed tools, callers, the audit.

It listens on 127.0.0.1 only, and prints a link that signs one browser in. Enter prints another.
If the config has a [console] table, it serves a team, who sign in at their identity provider.

examples:
  mantlet console                              the default state
  mantlet console --open approvals             and open that page in a browser
  mantlet console -c mantlet.toml --port 8765  that config's state, on a fixed port
"""

import argparse
import asyncio
import contextlib
import os
import signal
import socket
import sys
import threading
import time
import webbrowser
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from mantlet.admin.console.access import LINK_MINUTES
from mantlet.admin.console.server import serving, serving_team
from mantlet.cli.common import options
from mantlet.cli.common.lifecycle import listen, run_until_stopped
from mantlet.config import Config
from mantlet.config.console import is_page
from mantlet.config.loading import load_for_console
from mantlet.model import SetupError

_LOOPBACK = "127.0.0.1"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_state(parser)
    parser.add_argument(
        "--port", metavar="P", type=int, default=0, help="default: 0, which picks a free one"
    )
    parser.add_argument(
        "--host", metavar="H", default=_LOOPBACK, help="for a team's console; default: 127.0.0.1"
    )
    parser.add_argument(
        "--link", action="store_true", help="use the one-time link, even if there is a [console]"
    )
    parser.add_argument(
        "--open",
        nargs="?",
        const="",
        metavar="PAGE",
        help="open a browser; with [console], open the team's console and start none",
    )


def run(args: argparse.Namespace) -> int:
    if args.open and not is_page(args.open):
        raise SetupError("--open takes the name of a page, such as approvals or tools.")
    team = load_for_console(args.config) if args.config and not args.link else None
    if team is not None and (console := team.settings.console):
        if args.open is not None:
            print(console.link(args.open), flush=True)
            webbrowser.open(console.link(args.open))
            return 0
        with listen(args.host, args.port) as listener:
            return run_until_stopped(_serve_team(team, console.url, listener))
    if args.host != _LOOPBACK:
        raise SetupError(
            "the one-time link is for 127.0.0.1 only. Remove --host, or add [console] to the "
            "config to serve a team."
        )
    if sys.platform != "win32":  # a job in the background would be stopped for reading Enter
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    with listen(_LOOPBACK, args.port) as listener, contextlib.ExitStack() as stack:
        folder = None if args.open is None else stack.enter_context(TemporaryDirectory())
        return run_until_stopped(_serve(args.config, listener, args.open or "", folder))


async def _serve_team(config: Config, url: str, listener: socket.socket) -> None:
    async with serving_team(config, listener):
        host, port = listener.getsockname()[:2]
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        print(f"Listening on {address} for the proxy. People sign in at {url}/", file=sys.stderr)
        await asyncio.Event().wait()


async def _serve(
    config: str | None, listener: socket.socket, page: str, folder: str | None
) -> None:
    """With a private `folder`, the first link is also opened in a browser."""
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
            print(link := access.new_link(page), flush=True)
            if folder is not None:
                threading.Thread(target=_browse, args=[link, folder], daemon=True).start()
                folder = None
            await asked.wait()
            asked.clear()


def _browse(link: str, folder: str) -> None:
    """Other users can read a browser's command line, so the link travels in a file."""
    file = Path(folder, "mantlet-console.html")
    file.write_text(f'<meta http-equiv="refresh" content="0; url={link}">', "utf-8")
    webbrowser.open(file.as_uri())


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
