"""Show the narrowest change that would let a refused or held call pass, and make it.

The change is to the config that judged the call, and is tried on the recorded call first. It is
for one file, host, table, function, program or command wherever a setting can say that.

examples:
  mantlet allow 3fa9                    the call whose id starts so; shows a diff and asks
  mantlet allow                         the latest refusal
  mantlet allow 3fa9 -c mantlet.toml --yes

It exits with 0 if the call would now pass, 1 if nothing was changed, and 2 for a mistake.
"""

import argparse
import asyncio

from mantlet.admin.allow.proposal import Proposal, propose
from mantlet.admin.explain.past import find_entry
from mantlet.cli.common.state import opened_state
from mantlet.cli.common.styling import agrees, can_ask, say, say_diff, say_wrapped
from mantlet.config import state_location
from mantlet.model import SetupError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="a decision's id, or its start")
    parser.add_argument("-c", "--config", metavar="FILE", help="the config that judged the call")
    parser.add_argument("--yes", action="store_true", help="do not ask; needs an ID")


def run(args: argparse.Namespace) -> int:
    if args.yes and not args.id:  # an agent could make another call the latest
        raise SetupError("--yes needs the call's id. `mantlet explain` shows the latest refusal's.")
    proposal = asyncio.run(_propose(args))
    _show(proposal)
    if proposal.outcome != "change":
        return int(proposal.outcome != "passes")
    if not (args.yes or can_ask()):
        raise SetupError("there is no terminal to ask at. To make this change, add --yes.")
    if not (args.yes or agrees("Make this change?")):
        say("Nothing was changed.")
        return 1
    proposal.apply()
    say(("green", "Changed."), " Have the agent repeat the call.")
    return 0


async def _propose(args: argparse.Namespace) -> Proposal:
    entry = await find_entry(state_location(args.config), args.id)
    with opened_state(args) as store:
        return await propose(store, entry, args.config)


def _show(proposal: Proposal) -> None:
    call = proposal.call
    say(("bold", f"{call.server}/{call.name}".removesuffix("/")), f"  {call.id}")
    if call.refusal:
        say_wrapped("  ", "dim", f"{call.refusal.rule}: {call.refusal.message}")
    for edit in proposal.edits:
        say()
        say(("bold", edit.file))
        say_diff(edit.diff)
    say()
    for sentence in proposal.opens:
        say_wrapped("", "yellow", sentence)
    for note in proposal.notes:
        say_wrapped("", "", note)
