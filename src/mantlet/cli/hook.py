"""Judge one event of a coding agent: a call of its own shell, file or web tools, or a result.
The client runs this, with the event on standard input. `mantlet init` sets that up.

examples:
  mantlet hook claude-code
  mantlet hook codex -c mantlet.toml

The first hook starts a helper process, which the later ones share and which ends when idle. If
Mantlet fails or takes too long, the call is denied, or its output withheld.
"""

import argparse

from mantlet.cli.common.styling import can_ask
from mantlet.hooks import client
from mantlet.model import SetupError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "client", metavar="CLIENT", choices=client.WORDS, help="one of " + ", ".join(client.WORDS)
    )
    parser.add_argument(
        "-c", "--config", metavar="FILE", help="use this config, not the one in your config folder"
    )


def run(args: argparse.Namespace) -> int:
    if can_ask():
        raise SetupError("a client runs this, with an event. `mantlet init` sets that up.")
    return client.run(args.client, args.config)
