"""Guard servers for one client, over stdio. Put this command in the client's MCP config.

A change to the config file takes effect without a restart.

examples:
  mantlet run --root ~/project -- npx -y @modelcontextprotocol/server-filesystem ~/project
  mantlet run --sandbox --egress example.com -- uvx mcp-server-fetch
  mantlet run --url https://example.com/mcp --header 'Authorization: Bearer env:TOKEN'
  mantlet run --name notes --user-config --profile auto -- npx -y some-notes-server
  mantlet run -c mantlet.toml
  mantlet run -c mantlet.toml --server db
"""

import argparse
import os
from functools import partial

from mantlet import config
from mantlet.cli.common.lifecycle import run_until_stopped
from mantlet.config.changes import ConfigSource
from mantlet.config.command import from_variable
from mantlet.config.hooks import user_config
from mantlet.gateway import setup
from mantlet.gateway.stdio import StdioServer
from mantlet.identity import local_caller
from mantlet.model import SetupError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [--name N] [--user-config] [--profile P] [--root DIR]...\n"
        "           [--sandbox | --sandbox-tier T] [--egress HOST]... [--env NAME]... "
        "-- COMMAND...\n"
        "       %(prog)s [--name N] [--user-config] [--profile P] --url URL [--header HEADER]...\n"
        "           [--oauth env:VARIABLE]\n"
        "       %(prog)s -c FILE [--server N]"
    )
    parser.add_argument("-c", "--config", metavar="FILE", help="serve the servers of this config")
    parser.add_argument("--server", metavar="N", help="serve only this one of them")
    parser.add_argument("--name", metavar="N", help="what to call the server in the log")
    parser.add_argument(
        "--user-config",
        action="store_true",
        help="follow your own config, whose [servers.N] table wins over these options",
    )
    parser.add_argument(
        "--profile",
        metavar="P",
        help="the ready-made guards to use: a known server's name, auto or none",
    )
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
        "--sandbox-tier",
        metavar="T",
        choices=("namespace", "landlock"),
        help="like --sandbox, in this kind of sandbox: namespace or landlock",
    )
    parser.add_argument(
        "--env",
        metavar="NAME",
        action="append",
        default=[],
        help="a variable of yours that a sandboxed COMMAND gets; may be repeated",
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
    parser.add_argument(
        "--oauth",
        metavar="env:VARIABLE",
        help="for --url: a client entry's OAuth keys as JSON, such as its clientId; init writes it",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the server to start and guard")


def run(args: argparse.Namespace) -> int:
    file = os.path.expanduser(args.config) if args.config else None
    source = ConfigSource(user_config() if args.user_config else file, partial(_config, args))
    return run_until_stopped(_serve(source))


def _config(args: argparse.Namespace) -> config.Config:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    local = _given(args, "root", "sandbox", "sandbox_tier", "egress", "env")
    local += ["a command"] if command else []
    if (remote := _given(args, "header", "oauth")) and args.url is None:
        raise SetupError(f"{remote[0]} is for a remote server. Add --url URL.")
    if args.config is not None:
        if others := _given(args, "name", "user_config", "profile", "url") + local:
            raise SetupError(
                f"-c cannot be combined with {' or '.join(others)}. Put that in the config."
            )
        return config.load(args.config, args.server)
    if args.server is not None:
        raise SetupError("--server chooses among a config's servers. Add -c FILE.")
    entry = {"name": args.name, "profile": args.profile, "user_config": args.user_config}
    if args.url is not None:
        if local:
            raise SetupError(f"--url cannot be combined with {' or '.join(local)}. Keep one.")
        oauth = args.oauth and from_variable("--oauth", args.oauth)
        return config.for_url(args.url, headers=args.header, oauth=oauth, **entry)
    sandbox = args.sandbox_tier or args.sandbox
    return config.for_command(
        command, roots=args.root, sandbox=sandbox, egress=args.egress, env=args.env, **entry
    )


def _given(args: argparse.Namespace, *options: str) -> list[str]:
    given = (option for option in options if getattr(args, option) not in (None, False, []))
    return [f"--{option.replace('_', '-')}" for option in given]


async def _serve(source: ConfigSource) -> None:
    async with setup.running(source, one_client=True) as running:
        limit = source.config.settings.limits.message_bytes
        await StdioServer(running.gateway, local_caller, limit).serve()
