"""Show what Mantlet remembers of each caller, and change it. Running gateways obey at once.

examples:
  mantlet callers list -c mantlet.toml   labels, signals and suspensions
  mantlet callers suspend sales-user     refuse its calls until it is restored
  mantlet callers restore sales-user     end its suspension and its signals
  mantlet callers reset sales-user       clear its flow labels, once its conversation is cleared

CALLER is an id from `list`, or a subject or client name that only one caller has.
"""

import argparse
import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextlib import closing
from typing import Any, TypeVar

from mantlet.admin.as_written import settings_named
from mantlet.admin.callers import Callers, unknown_caller
from mantlet.audit import AuditLog
from mantlet.cli.common import options
from mantlet.cli.common.styling import say, say_json, say_lines
from mantlet.config import state_location
from mantlet.identity.local import local_caller
from mantlet.model import Json
from mantlet.store import is_unmade, open_store

T = TypeVar("T")

# Each action, its help, and what is said once it is done.
_CHANGES = {
    "suspend": (Callers.suspend, "refuse a caller's calls", "Suspended {}."),
    "restore": (Callers.restore, "end a caller's suspension and signals", "Restored {}."),
    "reset": (Callers.reset, "clear a caller's flow labels", "Cleared the labels of {}."),
}


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", dest="action", required=True)
    listing = actions.add_parser("list", help="show every caller, the latest first")
    listing.add_argument("--json", action="store_true", help="print one JSON array")
    changes = [actions.add_parser(name, help=change[1]) for name, change in _CHANGES.items()]
    for action in changes:
        action.add_argument("caller", metavar="CALLER", help="an id, a subject or a client name")
    for action in (listing, *changes):
        options.add_state(action)


def run(args: argparse.Namespace) -> int:
    (_list if args.action == "list" else _change)(args)
    return 0


def _list(args: argparse.Namespace) -> None:
    entries = _with_state(args, Callers.described) or []
    if args.json:
        say_json(entries)
    elif not entries:
        print("No caller has made a call yet.", file=sys.stderr)
    else:
        for entry in entries:
            say_lines(*_lines(entry))


def _change(args: argparse.Namespace) -> None:
    change, _, done = _CHANGES[args.action]
    by = f"{local_caller('').subject} at the command line"
    caller = _with_state(args, lambda callers: change(callers, args.caller, by))
    if caller is None:
        raise unknown_caller(args.caller)
    say(done.format(caller.id))


def _with_state(
    args: argparse.Namespace, use: Callable[[Callers], Coroutine[Any, Any, T]]
) -> T | None:
    """`None` if no gateway has made the state yet."""
    location = state_location(args.config)
    if is_unmade(location):
        return None

    async def work() -> T:
        with closing(open_store(location, create=False)) as store:
            settings = settings_named(args.config)
            return await use(Callers(store, await AuditLog.open(store), settings))

    return asyncio.run(work())


def _lines(entry: Json) -> list[str]:
    lines = [entry["id"], f"  subject    {entry['subject']}"]
    if entry["client"]:
        lines.append(f"  client     {entry['client']}")
    lines.append(f"  last seen  {entry['last_seen']}")
    lines.append(f"  labels     {', '.join(entry['labels']) or 'none'}")
    signal = "  signal     {name}, for {seconds_left} more seconds: {message}"
    lines += map(signal.format_map, entry["signals"])
    if entry["suspended"]:
        lines.append(f"  SUSPENDED  {entry['suspended']}")
    return lines
