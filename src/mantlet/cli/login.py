"""Sign in to a remote server. Gateways that are running notice it by themselves.

Over SSH, open the address on any machine, and paste the one that the browser ends up at.

examples:
  mantlet login notion
  mantlet login https://mcp.example.com/mcp
  mantlet login tracker -c mantlet.toml --scope issues:write
  mantlet login notion --device
"""

import argparse
import asyncio
import contextlib
import os
import re
import sys
import threading
import webbrowser

from mantlet.admin import remote_servers
from mantlet.cli.common.styling import say
from mantlet.config import Config
from mantlet.config.oauth import SCOPE
from mantlet.identity.sign_in import device
from mantlet.identity.sign_in.desk import Attempt, Desk
from mantlet.identity.sign_in.tokens import Tokens
from mantlet.identity.sign_in.web import SignInError
from mantlet.identity.urls import canonical
from mantlet.model import SetupError
from mantlet.store import open_store


def configure(parser: argparse.ArgumentParser) -> None:
    add_server(parser)
    parser.add_argument(
        "--scope", action="append", default=[], help="a scope to ask for as well; may be repeated"
    )
    way = parser.add_mutually_exclusive_group()
    way.add_argument("--no-browser", action="store_true", help="only print the address to open")
    way.add_argument(
        "--device",
        action="store_true",
        help="type a code on another machine; the default without a display, if it is offered",
    )


def add_server(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "server", metavar="SERVER", help="its name in a client or in a config, or its URL"
    )
    parser.add_argument("-c", "--config", metavar="FILE", help="look in this config alone")


def run(args: argparse.Namespace) -> int:
    if not all(re.fullmatch(SCOPE, scope) for scope in args.scope):
        raise SetupError("--scope takes one scope. Repeat it for each.")
    name, config = remote_servers.find(args.server, args.config)
    server = config.settings.servers[name]
    say("Signing in to ", ("bold", name), f" at {canonical(str(server.url)).split('/')[2]}.")
    try:
        tokens = asyncio.run(_sign_in(name, config, args))
    except SignInError as error:
        raise SetupError(f"not signed in: {explained(error)}") from None
    say(("green", f"Signed in to {name}."), " Running gateways need no restart.")
    if tokens.granted:
        say(f"Scopes: {' '.join(tokens.granted)}")
    if config.settings.auth and not (server.oauth and server.oauth.share_sign_in):
        say(("yellow", "With [auth], callers use it only if oauth.share_sign_in is true."))
    return 0


def explained(error: SignInError) -> str:
    return f"{error} ({error.detail})." if error.detail else f"{error}."


async def _sign_in(name: str, config: Config, args: argparse.Namespace) -> Tokens:
    scopes, has_browser = tuple(args.scope), _has_browser()
    with contextlib.closing(open_store(config.state)) as store:
        desk = Desk(name, config, store)
        if args.device or not (has_browser or args.no_browser):
            try:
                return await desk.on_device(scopes, _show_code)
            except device.NotOffered:
                if args.device:
                    raise
        async with desk.in_browser(scopes) as attempt:
            say("Open this address in a browser:")
            print(attempt.url, flush=True)
            say("If the browser then cannot load a page, paste that page's address here.")
            sys.stdout.flush()
            # Either can block for good, which must not keep the command from ending.
            loop = asyncio.get_running_loop()
            threading.Thread(target=_read_pasted, args=(attempt, loop), daemon=True).start()
            if has_browser and not args.no_browser:
                threading.Thread(target=webbrowser.open, args=(attempt.url,), daemon=True).start()
            return await attempt.result()


def _has_browser() -> bool:
    if os.environ.get("BROWSER"):
        return True
    if sys.platform in ("darwin", "win32"):
        return "SSH_CONNECTION" not in os.environ
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _show_code(page: str, code: str) -> None:
    say(f"Open {page} on any machine, and enter the code ", ("bold", code))
    sys.stdout.flush()


def _read_pasted(attempt: Attempt, loop: asyncio.AbstractEventLoop) -> None:
    def offer(address: str) -> None:
        if not attempt.offer(address.partition("#")[0].partition("?")[2]):
            say("That is not the address that this sign-in led to. Paste all of it.")
            sys.stdout.flush()

    # Unbuffered, since a thread that holds the lock of sys.stdin would abort Python's exit.
    with contextlib.suppress(OSError, RuntimeError), open(0, "rb", 0, closefd=False) as lines:
        for line in lines:
            if address := line.decode(errors="replace").strip():
                loop.call_soon_threadsafe(offer, address)
