"""Review the calls that are held for a person. An approved call passes once, when it is repeated.

examples:
  mantlet approvals list -c mantlet.toml      what is waiting
  mantlet approvals show 3fa9c2d41b7e8a05     all of one call, with its real values
  mantlet approvals approve 3fa9c2d41b7e8a05  show it, and ask
  mantlet approvals approve ID --for 30m      and allow its destination for that long
  mantlet approvals deny 3fa9c2d41b7e8a05

`approve` and `deny` exit with 0 if the call is now decided that way, and with 1 if it is not.
"""

import argparse
import re
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from mantlet.audit import AuditLog
from mantlet.cli.common import options
from mantlet.cli.common.state import has_state, operator, with_state
from mantlet.cli.common.styling import agrees, can_ask, say, say_json, say_lines
from mantlet.config.settings import Settings
from mantlet.controls.approvals import Approval, ApprovalLedger
from mantlet.controls.approvals.details import HeldCall
from mantlet.controls.approvals.stage import ApprovalsStage, can_last
from mantlet.engine.caller_state import approve_destinations
from mantlet.model import Json, Refused, SetupError
from mantlet.store import Store, StoreError
from mantlet.system.text import printable

T = TypeVar("T")

_UNITS = {"s": 1, "m": 60, "h": 3600}
_LONGEST_HOURS = 24


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    listing = actions.add_parser("list", help="show the calls that wait for a decision")
    listing.add_argument("--json", action="store_true", help="print one JSON array")
    show = actions.add_parser("show", help="show one call, with nothing cut")
    approve = actions.add_parser("approve", help="let a call pass once")
    approve.add_argument("--yes", action="store_true", help="do not ask")
    approve.add_argument(
        "--for",
        dest="seconds",
        type=_seconds,
        metavar="TIME",
        help="also let its caller send to the same destination for this long, such as 30m",
    )
    deny = actions.add_parser("deny", help="refuse a call")
    for action, function in ((listing, _list), (show, _show), (approve, _approve), (deny, _deny)):
        action.set_defaults(action=function)
        if action is not listing:
            action.add_argument("id", metavar="ID", help="the id that the hold gave")
        options.add_state(action)


def run(args: argparse.Namespace) -> int:
    try:
        status: int = args.action(args)
    except Refused:
        raise SetupError(
            f"no held call has the id {printable(args.id)}; it may have expired. See `mantlet "
            "approvals list`, and add -c FILE if the gateway's config names its own state."
        ) from None
    return status


def _seconds(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,6})([smh])", text)
    seconds = int(match[1]) * _UNITS[match[2]] if match else 0
    if not 0 < seconds <= _LONGEST_HOURS * 3600:
        raise argparse.ArgumentTypeError(
            f"write a time such as 90s, 30m or 2h, of at most {_LONGEST_HOURS}h. For longer, add "
            "the destination to trusted_destinations in [flow]."
        )
    return seconds


def _list(args: argparse.Namespace) -> int:
    pending = _with_stage(args, lambda stage: stage.ledger.pending()) if has_state(args) else []
    if args.json:
        say_json([_entry(call, call.details) for call in pending if call.details is not None])
    elif pending:
        text = "\n\n".join(f"{call.describe()}\n{_time_left(call)}" for call in pending)
        say_lines(*text.split("\n"))
    else:
        print("No call is waiting for approval.", file=sys.stderr)
    return 0


def _show(args: argparse.Namespace) -> int:
    say_lines(*_find(args).describe(whole=True).split("\n"))
    return 0


def _approve(args: argparse.Namespace) -> int:
    approval = _find(args)
    if approval.status != "pending":
        say(f"Nothing changed: the call {approval.id} was already {approval.status}.")
        return 0 if approval.status == "approved" and not args.seconds else 1
    if args.seconds and not can_last(approval):
        raise SetupError(
            "this call is not held for where it sends, or it has too many destinations. Approve "
            "it once, without --for."
        )
    if not (args.yes or can_ask()):
        raise SetupError(
            "there is no terminal to ask at. Read the call with `mantlet approvals show "
            f"{approval.id}`, and then add --yes."
        )
    whole, summary = approval.describe(whole=True), approval.describe()
    # A long value scrolls the rest off the screen, so the summary stands next to the question.
    shown = whole if whole == summary else f"{whole}\n\nIn short:\n{summary}"
    say_lines(*shown.split("\n"))
    lasting = f"and anything else to the same place for {args.seconds} seconds"
    if not (args.yes or agrees(f"Allow this call {lasting if args.seconds else 'once'}?")):
        say("Not approved. The call is still held.")
        return 1
    return _approve_for(args, approval) if args.seconds else _decide(args, approve=True)


def _approve_for(args: argparse.Namespace, approval: Approval) -> int:
    decided = _find(args)  # somebody else may have decided while the question stood
    if was_pending := decided.status == "pending":
        seconds, by = args.seconds, operator()
        decided = _with_stage(args, lambda stage: stage.approve_for(approval, seconds, by=by))
    if not was_pending or decided.status != "approved":
        say(f"Nothing changed: the call {approval.id} was already {decided.status}.")
        return 1
    sender = "conversation" if approval.details and approval.details.conversation else "caller"
    say(f"Approved. Its {sender} may send to the same place for {args.seconds} seconds.")
    return 0


def _deny(args: argparse.Namespace) -> int:
    return _decide(args, approve=False)


def _decide(args: argparse.Namespace, *, approve: bool) -> int:
    id = printable(args.id)
    approval = _with_stage(args, lambda stage: stage.ledger.decide(id, approve, by=operator()))
    if (approval.status == "approved") != approve:
        say(f"Nothing changed: the call {approval.id} was already {approval.status}.")
        return 1
    done = "Approved. The call passes once, when it is repeated." if approve else "Denied."
    say(f"{done} {_time_left(approval)}" if approve else done)
    return 0


def _find(args: argparse.Namespace) -> Approval:
    return _with_stage(args, lambda stage: stage.ledger.find(printable(args.id)))


def _with_stage(args: argparse.Namespace, use: Callable[[ApprovalsStage], Awaitable[T]]) -> T:
    async def work(store: Store, audit: AuditLog) -> T:
        # An approval carries its own lifetime, so no setting is needed to decide it.
        approvals = ApprovalLedger(store, audit, Settings())
        with suppress(StoreError):  # a read-only copy can still be read
            await approvals.sweep()
        return await use(ApprovalsStage(approvals, audit, approve_destinations))

    return with_state(args, work)


def _entry(approval: Approval, call: HeldCall) -> Json:
    return {
        "id": approval.id,
        "caller": call.subject,
        "client": call.client,
        "server": call.server,
        "method": call.method,
        "tool": call.name,
        "reason": " Also, ".join(reason.message for reason in call.reasons),
        "rules": [reason.rule for reason in call.reasons],
        "resources": call.resources,
        "destinations": call.destinations,
        "arguments": call.arguments,
        "seconds_left": int(approval.seconds_left),
    }


def _time_left(approval: Approval) -> str:
    return f"Expires in {approval.seconds_left:.0f} seconds."
