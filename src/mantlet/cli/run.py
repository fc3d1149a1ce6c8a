"""Guard servers for one client, over stdio. Put this command in the client's MCP config.

examples:
  mantlet run --root ~/project -- npx -y @modelcontextprotocol/server-filesystem ~/project
  mantlet run --sandbox --egress example.com -- uvx mcp-server-fetch
  mantlet run --url https://example.com/mcp --header 'Authorization: Bearer env:TOKEN'
  mantlet run -c mantlet.toml
  mantlet run -c mantlet.toml --server db
"""

import argparse

from mantlet import config
from mantlet.cli.common.lifecycle import run_until_stopped
from mantlet.gateway import setup
from mantlet.gateway.stdio import StdioServer
from mantlet.identity import local_caller
from mantlet.model import SetupError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [--name N] [--root DIR]... [--sandbox] [--egress HOST]... -- COMMAND...\n"
        "       %(prog)s [--name N] --url URL [--header HEADER]...\n"
        "       %(prog)s -c FILE [--server N]"
    )
    parser.add_argument("-c", "--config", metavar="FILE", help="serve the servers of this config")
    parser.add_argument("--server", metavar="N", help="serve only this one of them")
    parser.add_argument("--name", metavar="N", help="what to call the server in the log")
    parser.add_argument(
        "--root",
        metavar="DIR",
        action="append",
        default=[],
        help="a folder that path arguments must stay inside; may be repeated",
    )
    parser.add_argument(
        "--sandbox",
        action="store_true",
        help="confine COMMAND to its roots and egress hosts, with none of your variables (Linux)",
    )
    parser.add_argument(
        "--egress",
        metavar="HOST",
        action="append",
        help="a host that COMMAND may reach; may be repeated. Only --sandbox enforces it",
    )
    parser.add_argument(
        "--url", help="a Streamable HTTP server to guard, or env:VARIABLE if its URL is a secret"
    )
    parser.add_argument(
        "--header",
        action="append",
        default=[],
        help="for --url: 'NAME: env:VARIABLE' or 'NAME: SCHEME env:VARIABLE'; may be repeated",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the server to start and guard")


def run(args: argparse.Namespace) -> int:
    return run_until_stopped(_serve(_config(args)))


def _config(args: argparse.Namespace) -> config.Config:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    is_local = command or args.root or args.sandbox or args.egress
    if args.header and args.url is None:
        raise SetupError("--header is for a remote server. Add --url URL.")
    if args.config is not None:
        if is_local or args.name or args.url is not None:
            raise SetupError(
                "-c cannot be combined with --name, --root, --sandbox, --egress, --url or a "
                "command. Put those in the config."
            )
        return config.load(args.config, args.server)
    if args.server is not None:
        raise SetupError("--server chooses among a config's servers. Add -c FILE.")
    if args.url is not None:
        if is_local:
            raise SetupError(
                "--url cannot be combined with --root, --sandbox, --egress or a command. Keep one."
            )
        return config.for_url(args.url, name=args.name, headers=args.header)
    return config.for_command(
        command, name=args.name, roots=args.root, sandbox=args.sandbox, egress=args.egress
    )


async def _serve(loaded: config.Config) -> None:
    async with setup.running(loaded, one_client=True) as running:
        limit = loaded.settings.limits.message_bytes
        await StdioServer(running.gateway, local_caller, limit).serve()
