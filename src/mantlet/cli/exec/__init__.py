"""Run one command in a sandbox (Linux). It can write the project, and use your tools.

It cannot open credentials or Mantlet's files, or change what runs later, such as .git/hooks. It
reaches the network only through a proxy that puts each connection to the flow rule and the policy.
The package registries that you have set up for pip, uv and npm are always within reach.

examples:
  mantlet exec -- pytest
  mantlet exec -- npm install
  mantlet exec --root . --root ../library -- make test
  mantlet exec --egress api.example.com --egress 127.0.0.1:8080 -- python sync.py
"""

import argparse
import asyncio
import contextlib
import os
import signal
import sys

from mantlet.config import Config
from mantlet.config.hooks import load_for_hooks
from mantlet.model import SetupError

_REMOVE = 'rm -rf "$1" || { chmod -R u+rwx "$1"; rm -rf "$1"; }'


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [--root DIR]... [--egress HOST]... [-c FILE] [--client NAME] "
        "[--conversation ID] -- COMMAND..."
    )
    parser.add_argument(
        "--root",
        metavar="DIR",
        action="append",
        default=[],
        help="a folder that COMMAND may write; may be repeated. The default is the current folder",
    )
    parser.add_argument(
        "--egress",
        metavar="HOST",
        action="append",
        default=[],
        help="a host that COMMAND may always reach; may be repeated. Once one is named, others are "
        "refused, but for your package registries",
    )
    parser.add_argument("-c", "--config", metavar="FILE", help="use this config's state and policy")
    parser.add_argument(
        "--client", metavar="NAME", default="exec", help="the agent that runs it, as for `hook`"
    )
    parser.add_argument(
        "--conversation",
        metavar="ID",
        default="",
        help="the conversation whose labels apply. Its commands share one /tmp",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the command to run")


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not (command and command[0]):
        raise SetupError("name the command to run, as in `mantlet exec -- pytest`.")
    if sys.platform != "linux":
        raise SetupError(
            "the command was not run, because `mantlet exec` can confine it only on Linux. Use a "
            "Linux container or WSL 2, or your client's own sandbox."
        )
    status = asyncio.run(_confine(command, args, load_for_hooks(args.config)))
    if status < 0:  # end as the command did, so that a shell's loop stops at Ctrl-C
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status


async def _confine(command: list[str], args: argparse.Namespace, config: Config) -> int:
    from mantlet.cli.exec.connections import Connections
    from mantlet.sandbox.command import launch
    from mantlet.sandbox.command.environment import own_path
    from mantlet.sandbox.command.hosts import ListedHosts
    from mantlet.sandbox.command.layout import Layout
    from mantlet.sandbox.servers.route import route
    from mantlet.system.children import Janitor

    async with contextlib.AsyncExitStack() as stack:
        os.makedirs(config.state_folder, 0o700, exist_ok=True)  # only what exists can be covered
        on_disk = stack.enter_context(contextlib.ExitStack())
        layout = Layout(args.root or ["."], config.protected, on_disk)
        os.environ["PATH"] = own_path(os.environ.get("PATH", ""), layout.roots)
        hosts = ListedHosts(args.egress, layout.roots, layout.kept_path("registries"))
        connections = Connections(config, args, hosts, layout.roots)
        stack.push_async_callback(connections.close)

        folder = layout.kept_path("runs", os.urandom(8).hex())
        stack.push_async_callback(Janitor(_REMOVE, str(folder)).run)
        folder.mkdir(0o700)
        routed = route(hosts.guard, connections.note, str(folder), connections.admit)
        ours, proxy = os.path.split(await stack.enter_async_context(routed))

        conversation = (args.client, args.conversation) if args.conversation else ()
        layout.fill(command[0], conversation, str(folder), ours, config.settings.hooks.readable)
        return await launch.run(command, layout, proxy, hosts.no_proxy)
