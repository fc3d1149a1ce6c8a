"""The `mantlet` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from mantlet import __version__
from mantlet.model import SetupError

COMMANDS = {
    "demo": "watch Mantlet judge real calls, in a temporary folder",
    "init": "put Mantlet in front of your clients' servers",
    "doctor": "say what is and is not protected, each with its fix",
    "console": "open a web page on calls, approvals, changed tools and callers",
    "run": "guard servers for one client, over stdio",
    "serve": "guard servers for many clients, over Streamable HTTP",
    "check": "validate a config and its policy, and run the policy's tests",
    "explain": "say why a call is, or was, allowed, held or denied",
    "learn": "draft a least-privilege config and policy from audited use",
    "approvals": "review, approve and deny held calls",
    "pins": "review the tools that a server has changed",
    "scan": "look for hidden instructions in tool definitions",
    "callers": "show callers' labels and alerts; reset, suspend or restore one",
    "audit": "read, export and verify the audit log",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="mantlet", description="A security gateway for the Model Context Protocol."
    )
    parser.add_argument("--version", action="version", version=f"mantlet {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        # Only the chosen command is imported: a client waits for `run` at every start.
        if words[:1] == [name]:
            module = importlib.import_module(f"mantlet.cli.{name}")
            command.description = module.__doc__
            command.set_defaults(run=module.run)
            module.configure(command)
    args = parser.parse_args(words or ["--help"])
    try:
        status: int = args.run(args)
    except SetupError as error:
        print(f"mantlet: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader left, as `head` does. Keep the interpreter's last flush quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
