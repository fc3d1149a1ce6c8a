"""The `mantlet` command. Each subcommand is a module with `configure(parser)` and `run(args)`.

`mantlet hook` starts here before and after every tool call of an agent, so this module imports
only what Python has loaded already.
"""

import io
import os
import sys

from mantlet import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from mantlet.cli.common.parser import Parser

COMMANDS = {
    "demo": "watch Mantlet judge real calls, in a temporary folder",
    "init": "put Mantlet in front of your clients' servers",
    "doctor": "say what is and is not protected, each with its fix",
    "login": "sign in to a remote server",
    "logout": "sign out of a remote server",
    "console": "open a web page on calls, approvals, changed tools and callers",
    "run": "guard servers for one client, over stdio",
    "serve": "guard servers for many clients, over Streamable HTTP",
    "hook": "judge a coding agent's own tool call; `init` has its client run this",
    "exec": "run one command in a sandbox: it can write the project, and read no credentials",
    "check": "validate a config and its policy, and run the policy's tests",
    "explain": "say why a call is, or was, allowed, held or denied",
    "allow": "show and make the narrowest change that lets a refused call pass",
    "learn": "draft a least-privilege config and policy from audited use",
    "approvals": "review, approve and deny held calls",
    "pins": "review the tools that a server has changed",
    "scan": "look for hidden instructions in tool definitions",
    "callers": "show callers' labels and alerts; reset, suspend or restore one",
    "keys": "create, list and revoke API keys for `serve`",
    "audit": "read, export and verify the audit log",
    "encryption": "say where the key to stored sign-ins is, or give up a lost one",
    "completion": "print the script that makes your shell complete these commands",
}

_DESCRIPTION = """A security gateway for the Model Context Protocol.

New here? Run the first three examples, in this order.

examples:
  mantlet demo          see what it stops; touches nothing of yours
  mantlet init          protect your clients' servers; shows a diff and asks
  mantlet doctor        find what is still open
  mantlet console       watch calls, and decide those that are held
  mantlet run --help    every command has examples of its own
"""


def main(argv: "Sequence[str] | None" = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None and words[:1] == ["hook"]:
        from mantlet.hooks import client

        client.run_if_plain(words[1:])
    try:
        _prepare_streams()
        if argv is None and "_ARGCOMPLETE" in os.environ:
            from mantlet.cli.completion import complete

            complete()
        try:
            args = parser_for(words[:1]).parse_args(words or ["--help"])
            status: int = args.run(args)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        from mantlet.cli.common.failures import report

        return report(error)
    return status


def parser_for(chosen: "Sequence[str]") -> "Parser":
    """Only the chosen commands are imported: a client waits for `run` at every start."""
    import importlib

    from mantlet.cli.common.parser import Parser

    parser = Parser(prog="mantlet", description=_DESCRIPTION)
    parser.add_argument("--version", action="version", version=f"mantlet {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if name in chosen:
            module = importlib.import_module(f"mantlet.cli.{name}")
            command.description = module.__doc__ or ""
            command.set_defaults(run=module.run)
            module.configure(command)
            lines = command.description.splitlines()
            for action in command.commands.values():
                own = (line for line in lines if f"{line} ".startswith(f"  {action.prog} "))
                action.description = "\n".join(("examples:", *own))
    return parser


def _prepare_streams() -> None:
    """After this, all three exist, and any text can be printed in any locale."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        # In this order each takes its own number, which a file of ours would otherwise get.
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
