"""Show what Mantlet remembers of each caller, and change it. Running gateways obey at once.

examples:
  mantlet callers list -c mantlet.toml   labels, signals and suspensions
  mantlet callers suspend sales-user     refuse its calls until it is restored
  mantlet callers suspend ana --unseen -c mantlet.toml
                                         the same, before that subject's first call
  mantlet callers restore sales-user     end its suspension and its signals
  mantlet callers reset sales-user       clear its flow labels, once its conversation is cleared
  mantlet callers reset claude-code --conversation ID
                                         clear only the labels of that conversation

CALLER is an id from `list`, or a subject or client name that only one caller has.
"""

import argparse
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from mantlet.admin.callers import CHANGES, LISTED_CONVERSATIONS, Callers, expected, unknown_caller
from mantlet.admin.unstarted import settings_named
from mantlet.cli.common import options
from mantlet.cli.common.state import has_state, operator, with_state
from mantlet.cli.common.styling import say, say_json, say_lines
from mantlet.model import Json

T = TypeVar("T")

_HELP = {
    "suspend": "refuse a caller's calls",
    "restore": "end a caller's suspension and signals",
    "reset": "clear a caller's flow labels",
}


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", dest="action", required=True)
    listing = actions.add_parser("list", help="show every caller, the latest first")
    listing.add_argument("--json", action="store_true", help="print one JSON array")
    changes = [actions.add_parser(name, help=about) for name, about in _HELP.items()]
    for action in changes:
        action.add_argument("caller", metavar="CALLER", help="an id, a subject or a client name")
    actions.choices["reset"].add_argument(
        "--conversation",
        metavar="ID",
        help="clear only this conversation, not the caller and all of its conversations",
    )
    actions.choices["suspend"].add_argument(
        "--unseen",
        action="store_true",
        help="accept a subject that has not called yet; without [auth], a client name",
    )
    for action in (listing, *changes):
        options.add_state(action)


def run(args: argparse.Namespace) -> int:
    (_list if args.action == "list" else _change)(args)
    return 0


def _list(args: argparse.Namespace) -> None:
    entries = _with_callers(args, Callers.described) if has_state(args) else []
    if args.json:
        say_json(entries)
    elif not entries:
        print("No caller has made a call yet.", file=sys.stderr)
    else:
        for entry in entries:
            say_lines(*_lines(entry))


def _change(args: argparse.Namespace) -> None:
    change, done = CHANGES[args.action]
    if getattr(args, "unseen", False):
        change = partial(Callers.suspend, unseen=expected(args.caller, settings_named(args.config)))
    elif not has_state(args):
        raise unknown_caller(args.caller)
    conversation = getattr(args, "conversation", None)
    if conversation is not None:
        change = partial(Callers.reset, conversation=conversation)
    caller = _with_callers(args, lambda callers: change(callers, args.caller, operator()))
    say(done.format(f"the conversation {conversation}" if conversation else caller.id))


def _with_callers(args: argparse.Namespace, use: Callable[[Callers], Awaitable[T]]) -> T:
    settings = settings_named(args.config)
    create = getattr(args, "unseen", False)
    return with_state(
        args, lambda store, audit: use(Callers(store, audit, settings)), create=create
    )


def _lines(entry: Json) -> list[str]:
    lines = [entry["id"], f"  subject    {entry['subject']}"]
    if entry["client"]:
        lines.append(f"  client     {entry['client']}")
    lines.append(f"  last seen  {entry['last_seen'] or 'never'}")
    lines.append(f"  labels     {', '.join(entry['labels']) or 'none'}")
    conversations = entry.get("conversations", [])
    for known in conversations[:LISTED_CONVERSATIONS]:
        lines.append(f"  conversation {known['id']}: {', '.join(known['labels']) or 'none'}")
    if earlier := len(conversations[LISTED_CONVERSATIONS:]):
        lines.append(f"  and {earlier} earlier conversations, which --json lists")
    signal = "  signal     {name}, for {seconds_left} more seconds: {message}"
    lines += map(signal.format_map, entry["signals"])
    if entry["suspended"]:
        lines.append(f"  SUSPENDED  {entry['suspended']}")
    return lines
