"""Options that several commands take."""

import argparse
from datetime import UTC, datetime

from mantlet.audit import format
from mantlet.model import SetupError


def add_state(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-c", "--config", metavar="FILE", help="use this config's state, not the default one"
    )


def moment(text: str) -> datetime:
    try:
        return format.moment(text).astimezone(UTC)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    except OverflowError:
        raise argparse.ArgumentTypeError("give a time in the years 1 to 9999, in UTC") from None


def check_stretch(args: argparse.Namespace) -> None:
    if args.since and args.until and args.since > args.until:
        raise SetupError("--since is later than --until. Swap them: --since 2h --until 1h.")
