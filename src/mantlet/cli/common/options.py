"""Options that several commands take."""

import argparse
from datetime import datetime

from mantlet.audit import times
from mantlet.model import SetupError


def add_state(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-c", "--config", metavar="FILE", help="use this config's state, not the default one"
    )


def moment(text: str) -> datetime:
    try:
        return times.moment(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def time_text(text: str) -> str:
    """A time that can be read. What it means may depend on the other end: see `read_stretch`."""
    moment(text)
    return text


def read_stretch(args: argparse.Namespace) -> None:
    """Turn the texts of --since and --until into the first and the last moment."""
    args.since, args.until = times.stretch(args.since, args.until)
    if args.since and args.until and args.since > args.until:
        raise SetupError("--since is later than --until. Swap them: --since 2h --until 1h.")
