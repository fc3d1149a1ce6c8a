"""`mantlet audit log`: the calls, for a person to read."""

import argparse
import asyncio
import sys

from mantlet.audit import reader
from mantlet.audit.format import DECISIONS, ENDINGS, describe
from mantlet.audit.selection import Selection, outcome_named
from mantlet.cli.common import options
from mantlet.cli.common.state import opened_state
from mantlet.cli.common.styling import say, say_json
from mantlet.model import Json
from mantlet.store import Store

_FILTERS = ("search", "caller", "server", "tool", "outcome", "rule", "conversation", "gained")


def configure(log: argparse.ArgumentParser) -> None:
    log.add_argument("-n", type=_count, default=50, metavar="N", help="how many (default: 50)")
    log.add_argument("--json", action="store_true", help="print one JSON object for each call")
    log.add_argument("-f", "--follow", action="store_true", help="go on printing until Ctrl-C")
    log.add_argument(
        "--search", metavar="TEXT", help="only calls with this text or id in them, in any case"
    )
    log.add_argument("--caller", metavar="NAME", help="only this subject, or this client")
    log.add_argument("--server", metavar="NAME", help="only this server")
    log.add_argument(
        "--tool", metavar="[SERVER/]TOOL", help="only this tool, also as a client names it"
    )
    log.add_argument(
        "--rule", metavar="RULE", help="only this rule, family of rules, or rule of the policy"
    )
    log.add_argument("--conversation", metavar="ID", help="only this conversation")
    log.add_argument("--gained", metavar="LABEL", help="only calls by which this label was gained")
    log.add_argument(
        "--outcome",
        type=outcome_named,
        choices=DECISIONS + ENDINGS,
        metavar="WORD",
        help=f"only calls decided so ({', '.join(DECISIONS)}) or ended so ({', '.join(ENDINGS)})",
    )
    log.add_argument(
        "--since",
        type=options.time_text,
        metavar="TIME",
        help="from this date or time (UTC unless it says), or this long ago: 30s, 15m, 2h, 7d",
    )
    log.add_argument(
        "--until", type=options.time_text, metavar="TIME", help="up to the end of this date or time"
    )
    log.set_defaults(action=_log)


def _log(args: argparse.Namespace) -> int:
    options.read_stretch(args)
    chosen = {name: getattr(args, name) for name in _FILTERS}
    wanted = Selection(**chosen, since=args.since, until=args.until)
    with opened_state(args) as store:
        asyncio.run((_follow if args.follow else _list)(store, wanted, args))
    return 0


async def _list(store: Store, wanted: Selection, args: argparse.Namespace) -> None:
    entries = await reader.latest(store, args.n, wanted)
    _print(entries, args.json)
    if not entries:
        which = "" if wanted == Selection() else " that match"
        print(f"The audit log holds no calls{which}.", file=sys.stderr)


async def _follow(store: Store, wanted: Selection, args: argparse.Namespace) -> None:
    async for entries in reader.follow(store, args.n, wanted):
        _print(entries, args.json)


def _print(entries: list[Json], as_json: bool) -> None:
    for entry in entries:
        if as_json:
            say_json(entry)
        else:
            say(describe(entry))
    sys.stdout.flush()


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number, 1 or more")
    return int(text)
