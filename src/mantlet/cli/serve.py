"""Guard servers for many clients, over Streamable HTTP at /mcp.

Without -c, the built-in files server offers the current folder, read-only.
With [auth] in the config, every request needs a token, and --host may go beyond loopback.
The config is reloaded when its file changes, and on SIGHUP.

examples:
  mantlet serve
  mantlet serve -c mantlet.toml --port 8080
"""

import argparse
import contextlib
import logging
import os
import socket
from functools import partial

from mantlet import config
from mantlet.cli.common.lifecycle import announce, listen, on_hangup, run_until_stopped
from mantlet.config.changes import ConfigSource
from mantlet.gateway import setup
from mantlet.gateway.http.origin import is_loopback
from mantlet.identity.bearer import Authenticator
from mantlet.model import SetupError
from mantlet.system import tuning
from mantlet.system.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", metavar="FILE", help="serve the servers of this config")
    parser.add_argument("--host", metavar="H", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument(
        "--port",
        metavar="P",
        type=int,
        default=8000,
        help="default: %(default)s; 0 picks a free one",
    )
    parser.add_argument(
        "--root",
        metavar="DIR",
        action="append",
        default=[],
        help="without -c: the folder to offer; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    if args.config is not None and args.root:
        raise SetupError("-c cannot be combined with --root. Put `roots` in the config.")
    if args.config is None:
        source = ConfigSource(None, partial(config.for_folder, args.root))
    else:
        source = ConfigSource(os.path.expanduser(args.config), partial(config.load, args.config))
    if source.config.settings.auth is None and not is_loopback(args.host):
        raise SetupError(
            f"refusing to listen on {printable(args.host) or 'every address'} without [auth], "
            "because anyone who can reach it could use every server. Listen on a loopback "
            "address, such as 127.0.0.1, or add [auth] to the config."
        )
    with listen(args.host, args.port) as listener:
        return run_until_stopped(_serve(source, listener), ends_on_hangup=False)


async def _serve(source: ConfigSource, listener: socket.socket) -> None:
    from mantlet.gateway.http.server import (
        HttpServer,  # completion loads this module, but no uvicorn
    )

    loaded = source.config
    async with contextlib.AsyncExitStack() as stack:
        running = await stack.enter_async_context(setup.running(source, one_client=False))
        on_hangup(running.reloader.force)
        auth = pages = None
        if loaded.settings.auth is not None:
            auth = Authenticator(loaded.settings.auth, running.store)
            stack.push_async_callback(auth.close)
            if loaded.settings.auth.browser is not None:
                from mantlet.gateway.http.accounts.routes import AccountPages

                pages = AccountPages(loaded.settings.auth, auth, running.reloader).handle
        http_server = HttpServer(running.gateway, loaded.settings, auth, running.is_ready, pages)
        host, port = listener.getsockname()[:2]
        authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        tuning.started()
        announce(f"Mantlet is serving http://{authority}/mcp")
        if not is_loopback(host):
            announce(
                "This is plain HTTP: put TLS in front, or tokens can be read.", logging.WARNING
            )
        await http_server.serve(listener)
