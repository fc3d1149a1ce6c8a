"""`mantlet audit export`: the records, for another program to read."""

import argparse
import asyncio
import sys
from contextlib import closing

from mantlet.audit.feed import Feed
from mantlet.audit.stored import parsed
from mantlet.cli.audit.common import lines_of
from mantlet.cli.common.progress import ProgressLine
from mantlet.cli.common.state import opened_state
from mantlet.cli.common.styling import say_json
from mantlet.model import SetupError
from mantlet.store import Store

_POLL_SECONDS = 0.5


def configure(export: argparse.ArgumentParser) -> None:
    export.add_argument(
        "--after",
        type=_number,
        metavar="N",
        help="only the records after number N; the first line printed is number N + 1",
    )
    export.add_argument("-f", "--follow", action="store_true", help="go on printing until Ctrl-C")
    export.add_argument(
        "--numbered", action="store_true", help='print each as {"number": N, "record": RECORD}'
    )
    export.add_argument(
        "--skip-pruned",
        action="store_true",
        help="where records have been pruned, warn and go on instead of failing",
    )
    export.set_defaults(action=_export)


def _export(args: argparse.Namespace) -> int:
    with opened_state(args) as store:
        if args.after is not None or args.follow or args.numbered:
            asyncio.run(_feed(store, args))
            return 0
        progress = ProgressLine("Exporting", quiet=sys.stdout.isatty())
        with closing(lines_of(store)) as lines, progress:
            for line in progress.counted(lines):
                say_json(line)
    return 0


async def _feed(store: Store, args: argparse.Namespace) -> None:
    printed = args.after or 0
    feed = Feed(store, printed)
    while True:
        await feed.look_for_more()
        while page := await feed.next_page():
            for number, line in page:
                _report_gap(printed + 1, number - 1, args)
                say_json({"number": number, "record": parsed(line)} if args.numbered else line)
                sys.stdout.flush()  # line by line, so that a kill does not cut one in two
                printed = number
        _report_gap(printed + 1, feed.after, args)
        printed = feed.after
        if not args.follow:
            return
        await asyncio.sleep(_POLL_SECONDS)


def _report_gap(first: int, last: int, args: argparse.Namespace) -> None:
    if first > last:
        return
    gap = f"records {first} to {last} are missing: they were pruned or removed before this export."
    if args.after is not None and not args.skip_pruned:
        raise SetupError(f"{gap} To go on without them, give --after {last}, or --skip-pruned.")
    print(f"mantlet: warning: {gap}", file=sys.stderr, flush=True)


def _number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("give a whole number, 0 or more")
    return int(text)
