"""Create, list and revoke API keys, with which jobs and people call `mantlet serve`.

examples:
  mantlet keys create nightly --team jobs -c mantlet.toml   print a new key, this once
  mantlet keys create ana --expires 30d -c mantlet.toml     the policy's User::"key:ana"
  mantlet keys list -c mantlet.toml                         ids, holders and expiry
  mantlet keys revoke nightly -c mantlet.toml               on every gateway, at once

The config needs api_keys = true in [auth]. A client sends `Authorization: Bearer KEY`.
To replace a key, create another of the same name, and then revoke the old one by its id.
"""

import argparse
import re
import sys

from mantlet.admin import api_keys
from mantlet.admin.unstarted import settings_named
from mantlet.cli.common import options
from mantlet.cli.common.state import has_state, operator, with_state
from mantlet.cli.common.styling import say, say_json, say_lines
from mantlet.identity.api_keys import every
from mantlet.model import Json

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", dest="action", required=True)
    create = actions.add_parser("create", help="make a key, and print it once")
    create.add_argument("name", metavar="NAME", help="its holder, who calls as key:NAME")
    for word in ("team", "scope"):
        about = f"a {word} of its holder; may be repeated"
        create.add_argument(f"--{word}", metavar="NAME", action="append", default=[], help=about)
    create.add_argument(
        "--expires",
        metavar="AFTER",
        type=_seconds,
        default="90d",
        help=f"how long it lasts, such as 12h; 90d by default, and {api_keys.MAX_DAYS}d at most",
    )
    create.add_argument("-c", "--config", metavar="FILE", required=True, help="the config file")
    listing = actions.add_parser("list", help="show every key, the oldest first")
    listing.add_argument("--json", action="store_true", help="print one JSON array")
    revoke = actions.add_parser("revoke", help="end a key, or all of one holder's")
    revoke.add_argument("key", metavar="KEY", help="a key's id, or its holder's name")
    for action in (listing, revoke):
        options.add_state(action)


def run(args: argparse.Namespace) -> int:
    {"create": _create, "list": _list, "revoke": _revoke}[args.action](args)
    return 0


def _create(args: argparse.Namespace) -> None:
    auth = settings_named(args.config).auth
    key = api_keys.draft(auth, args.name, args.team, args.scope, args.expires)
    # Keys may be handed out before any gateway has run.
    text = with_state(
        args, lambda store, audit: api_keys.create(store, audit, key, operator()), create=True
    )
    print(text)
    made = "Created the key {id} for {subject}, until {expires}. It will not be shown again."
    print(made.format_map(api_keys.describe(key)), file=sys.stderr)


def _list(args: argparse.Namespace) -> None:
    keys = with_state(args, lambda store, _: store.read(every)) if has_state(args) else []
    entries = [api_keys.describe(key) for key in keys]
    if args.json:
        say_json(entries)
    elif entries:
        say_lines(*map(_line, entries))
    else:
        print("There is no key. Make one with `mantlet keys create`.", file=sys.stderr)


def _revoke(args: argparse.Namespace) -> None:
    keys = with_state(
        args, lambda store, audit: api_keys.revoke(store, audit, args.key, operator())
    )
    for key in keys:
        say("Revoked the key {id} of {subject}.".format_map(api_keys.describe(key)))
    if not keys:
        say("It was revoked already.")


def _line(entry: Json) -> str:
    granted = (f"  {word}: {', '.join(entry[word])}" for word in ("teams", "scopes") if entry[word])
    return "{id}  {status:7}  until {expires}  {subject}".format_map(entry) + "".join(granted)


def _seconds(text: str) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,9})([smhd])", text)):
        raise argparse.ArgumentTypeError("give a length of time, such as 15m, 12h or 90d")
    return int(found[1]) * _SECONDS_IN[found[2]]
