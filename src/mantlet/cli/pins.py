"""Review what servers have changed. What waits here is withheld from clients until it is accepted.

examples:
  mantlet pins                                      what waits, in short; it asks for each server
  mantlet pins list -c mantlet.toml                 every pin, and its status
  mantlet pins diff -c mantlet.toml                 what waits, and how it differs
  mantlet pins accept mail/send -c mantlet.toml     show one change, and ask
  mantlet pins export -c mantlet.toml > pins.json   the accepted pins, for a team to commit

Without -c, they cover every config and wrapped command in the default state. `accept` exits with
0 if all that it showed is now accepted, and with 1 if something is not.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mantlet.admin.unstarted import scope_named
from mantlet.cli.common.state import has_state, operator, with_state
from mantlet.cli.common.styling import agrees, can_ask, say_json, say_lines
from mantlet.config import inference
from mantlet.controls.pins import PinEntry, PinLedger, file
from mantlet.controls.pins.format import difference, headline, label, marked_fields, summary
from mantlet.model import Json, SetupError
from mantlet.system.text import printable

_NOTHING_WAITS = "Nothing is waiting to be accepted."


class _Review(NamedTuple):
    """What one answer accepts."""

    entries: list[PinEntry]
    heading: str
    lines: list[str]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_overview, names=[], json=False, all=False, yes=False, full=False)
    parser.add_argument("-c", "--config", metavar="FILE", help="only this config's pins")
    actions = parser.add_subparsers(metavar="ACTION")
    listing = actions.add_parser("list", help="show every pin and its status")
    diff = actions.add_parser("diff", help="show how what waits differs from its pin")
    accept = actions.add_parser("accept", help="show what waits, and pin it")
    accept.add_argument("--all", action="store_true", help="all that waits, as with no NAME")
    accept.add_argument("--yes", action="store_true", help="do not ask")
    export = actions.add_parser("export", help="print the accepted pins, as a file to commit")
    for action, function in ((listing, _list), (diff, _diff), (accept, _accept), (export, _export)):
        action.set_defaults(action=function)
        if action in (listing, diff):
            action.add_argument("--json", action="store_true", help="print one JSON array")
        if action in (diff, accept):
            action.add_argument(
                "names", nargs="*", metavar="NAME", help="SERVER, SERVER/NAME or a tool's name"
            )
            action.add_argument(
                "--full", action="store_true", help="show each definition whole, and by itself"
            )
        action.add_argument(
            "-c",
            "--config",
            metavar="FILE",
            default=argparse.SUPPRESS,
            help="only this config's pins",
        )


def run(args: argparse.Namespace) -> int:
    status: int = args.action(args)
    return status


def _overview(args: argparse.Namespace) -> int:
    return _accept(args) if can_ask() else _diff(args)


def _list(args: argparse.Namespace) -> int:
    entries = _entries(args)
    if args.json:
        say_json([_summary(entry) for entry in entries])
        return 0
    for scope in dict.fromkeys(entry.scope for entry in entries):
        say_lines(scope)
        for entry in entries:
            if entry.scope == scope:
                say_lines(f"  {entry.status:<8} {entry.kind:<12} {label(entry)}")
    if not entries:
        print("Nothing is pinned yet. A server is pinned when it is first used.", file=sys.stderr)
    return 0


def _diff(args: argparse.Namespace) -> int:
    waiting = _waiting(args)
    if args.json:
        say_json([{**_summary(entry), "diff": list(difference(entry))} for entry in waiting])
        return 0
    for review in _reviews(args, waiting):
        say_lines(*review.lines, "")
    next_step = "To let them through, repeat this command with `accept` in place of `diff`."
    if args.action is _overview:
        next_step = "To let them through, repeat this command with `accept` after `pins`."
    print(next_step if waiting else _NOTHING_WAITS, file=sys.stderr)
    return 0


def _accept(args: argparse.Namespace) -> int:
    if args.all and args.names:
        raise SetupError("--all takes everything that waits. Give either --all or names.")
    waiting = _waiting(args)
    if not waiting:
        say_lines(_NOTHING_WAITS)
        return 0
    if not (args.yes or can_ask()):
        raise SetupError(
            "there is no terminal to ask at. Read the changes with `mantlet pins diff`, and then "
            "add --yes."
        )
    accepted = [_accept_one(args, review) for review in _reviews(args, waiting)]
    return 0 if all(accepted) else 1


def _accept_one(args: argparse.Namespace, review: _Review) -> bool:
    # A long review scrolls its heading off the screen, so the question repeats it.
    say_lines(*review.lines, f"That is {review.heading}.")
    if not (args.yes or agrees("Accept it?")):
        say_lines("Not accepted. It is still withheld.", "")
        return False
    try:
        # These are the very entries that were shown, so a later change cannot ride on this answer.
        with_state(
            args,
            lambda store, audit: PinLedger(store, audit).accept(*review.entries, by=operator()),
        )
    except SetupError as error:
        say_lines(str(error), "")
        return False
    say_lines("Accepted.", "")
    return True


def _export(args: argparse.Namespace) -> int:
    entries = [entry for entry in _entries(args) if entry.kind != "command"]
    servers: dict[str, list[file.Pin]] = {}
    scopes: dict[str, str] = {}
    for entry in entries:
        # Pinned on first use and flagged since: in the file, it would pass for reviewed.
        if entry.pinned is None or entry.status == "flagged":
            continue
        if scopes.setdefault(entry.server, entry.scope) != entry.scope:
            raise SetupError(
                f"several configs or commands have a server named {printable(entry.server)}. "
                "Choose one with -c FILE."
            )
        servers.setdefault(entry.server, []).append((entry.kind, entry.name, entry.pinned))
    if not servers:
        raise SetupError("nothing is pinned yet. Use the servers through Mantlet once.")
    sys.stdout.buffer.write(file.dumps(servers))
    if waiting := sum(entry.status != "pinned" for entry in entries):
        print(f"Left out, as not accepted: {waiting}. See `mantlet pins diff`.", file=sys.stderr)
    return 0


def _entries(args: argparse.Namespace) -> list[PinEntry]:
    if not has_state(args):
        return []
    return with_state(
        args, lambda store, audit: PinLedger(store, audit).entries(scope_named(args.config))
    )


def _waiting(args: argparse.Namespace) -> list[PinEntry]:
    entries = _entries(args)
    waiting = [entry for entry in entries if entry.status != "pinned"]
    chosen: list[PinEntry] = []
    for name in args.names:
        # A server chooses its tools' names, so they never outrank a server's name.
        answers_to = next((naming for naming in _NAMES if name in map(naming, entries)), None)
        if answers_to is None:
            raise SetupError(
                f"nothing is pinned or waiting as {printable(name)}. See `mantlet pins list`, "
                "with the gateway's -c FILE."
            )
        found = [entry for entry in waiting if answers_to(entry) == name]
        if len({entry.server for entry in found}) > 1:
            choices = ", ".join(dict.fromkeys(map(label, found)))
            raise SetupError(printable(f"{name} waits on several servers. Choose from {choices}."))
        chosen += [entry for entry in found if entry not in chosen]
    return chosen if args.names else waiting


_NAMES: tuple[Callable[[PinEntry], str], ...] = (
    lambda entry: entry.server,
    label,
    lambda entry: f"{entry.server}__{entry.name}",
    lambda entry: entry.name,
)


def _reviews(args: argparse.Namespace, waiting: list[PinEntry]) -> Iterator[_Review]:
    """One for each server. What is flagged, or was asked for by its name, gets one of its own."""
    together: dict[tuple[str, str], list[PinEntry]] = {}
    apart = []
    for entry in waiting:
        if args.full or entry.findings or (args.names and entry.server not in args.names):
            apart.append(entry)
        else:
            together.setdefault((entry.scope, entry.server), []).append(entry)
    for (scope, _), entries in together.items():
        lines = [f"  {line}" for entry in entries for line in (*summary(entry), *_losses(entry))]
        yield _Review(entries, headline(entries), [headline(entries), f"  in {scope}", *lines])
    for entry in apart:
        what, findings = f"{entry.status} {entry.kind}", entry.findings
        lines = [f"{label(entry)}: {what}, in {entry.scope}", *difference(entry)]
        if entry.status == "changed":
            lines += ["The words that changed:", *(f"  {line}" for line in marked_fields(entry))]
        lines += _losses(entry)
        lines += [f"! {found.rule}: {found.message} {found.detail}".rstrip() for found in findings]
        yield _Review(
            [entry], f"the {what} {label(entry)}; scanner findings: {len(findings)}", lines
        )


def _losses(entry: PinEntry) -> Iterator[str]:
    if entry.kind == "tool" and entry.pinned and entry.offered:
        for loss in inference.lost(entry.pinned, entry.offered):
            yield f'! If profile = "auto" guessed its guards, accepting this loses {loss}.'


def _summary(entry: PinEntry) -> Json:
    fields = ("scope", "server", "kind", "name", "status", "digest", "findings")
    return {field: getattr(entry, field) for field in fields}
