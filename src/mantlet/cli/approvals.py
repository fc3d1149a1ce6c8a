"""Review the calls that are held for a person. An approved call passes once, when it is repeated.

examples:
  mantlet approvals list -c mantlet.toml      what is waiting
  mantlet approvals show 3fa9c2d41b7e8a05     all of one call, with its real values
  mantlet approvals approve 3fa9c2d41b7e8a05  show it, and ask
  mantlet approvals approve ID --for 30m      and allow its destination for that long
  mantlet approvals deny ID --comment "why"   refuse it, and tell the log why
  mantlet approvals secret                    the secret that signs webhook posts
  mantlet approvals revoke ID                 end what --for has allowed

`approve`, `deny` and `revoke` exit with 0 if the call is now decided that way, and with 1 if it is
not. A call that needs an approver from a team can be denied here, but approved only in the console.
"""

import argparse
import re
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from mantlet.admin.callers import suspended_among
from mantlet.admin.lasting_approvals import Lasting, end, in_force
from mantlet.admin.unstarted import settings_named
from mantlet.audit import AuditLog
from mantlet.cli.common import options
from mantlet.cli.common.state import has_state, operator, with_state
from mantlet.cli.common.styling import agrees, can_ask, say, say_json, say_lines
from mantlet.config.settings import Settings
from mantlet.controls.approvals import Approval, ApprovalLedger
from mantlet.controls.approvals.approvers import from_teams, objection
from mantlet.controls.approvals.details import HeldCall
from mantlet.controls.approvals.ledger import CannotDecide
from mantlet.controls.approvals.stage import ApprovalsStage, can_last
from mantlet.controls.notify.webhooks import own_secret
from mantlet.engine.caller_state import approve_destinations
from mantlet.model import Json, Refused, SetupError
from mantlet.store import Store, StoreError
from mantlet.system.text import printable

T = TypeVar("T")

_UNITS = {"s": 1, "m": 60, "h": 3600}
_LONGEST_HOURS = 24
_SUSPENDED = "Approved, but nothing passes until `mantlet callers restore` ends its suspension."


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    listing = actions.add_parser("list", help="show the calls that wait, and approvals that last")
    listing.add_argument("--json", action="store_true", help="print one JSON array of held calls")
    listing.add_argument("--lasting", action="store_true", help="only the approvals that last")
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
    revoke = actions.add_parser("revoke", help="end an approval that lasts")
    functions = {listing: _list, show: _show, approve: _approve, deny: _deny, revoke: _revoke}
    for action, function in functions.items():
        action.set_defaults(action=function)
        if action is not listing:
            action.add_argument("id", metavar="ID", help="the id that the hold gave")
        if action in (approve, deny, revoke):
            action.add_argument("--comment", metavar="TEXT", default="", help="for the audit log")
        options.add_state(action)
    secret = actions.add_parser(
        "secret", help="print the secret that signs webhook posts, unless notify_secret is set"
    )
    secret.set_defaults(action=_secret)
    options.add_state(secret)


def run(args: argparse.Namespace) -> int:
    try:
        status: int = args.action(args)
    except Refused:
        raise SetupError(
            f"no held call has the id {printable(args.id)}; it may have expired. See `mantlet "
            "approvals list`, and add -c FILE if the gateway's config names its own state."
        ) from None
    except CannotDecide as why:
        say(f"Nothing changed: {why}")
        return 1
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
    pending, lasting = [], []
    if has_state(args):
        pending = [] if args.lasting else _with_stage(args, lambda stage, _: stage.ledger.pending())
        lasting = [] if args.json and not args.lasting else _lasting(args)
    if args.json:
        held = [_entry(call, call.details) for call in pending if call.details is not None]
        say_json([*held, *map(_lasting_entry, lasting)])
        return 0
    if not (lasting if args.lasting else pending):
        nothing = "No approval lasts." if args.lasting else "No call is waiting for approval."
        print(nothing, file=sys.stderr)
    texts = [f"{_text(call)}\n{_time_left(call)}" for call in pending]
    if text := "\n\n".join([*texts, *map(_lasting_text, lasting)]):
        say_lines(*text.split("\n"))
    return 0


def _secret(args: argparse.Namespace) -> int:
    if settings_named(args.config).approvals.notify_secret is not None:
        raise SetupError("posts are signed with approvals.notify_secret. Give receivers that.")
    print(with_state(args, lambda store, _: own_secret(store), create=True))
    return 0


def _show(args: argparse.Namespace) -> int:
    found = [_lasting_text(one) for one in _lasting(args) if one.id == args.id]
    try:
        found.insert(0, _text(_find(args), whole=True))
    except Refused:
        if not found:  # an approval that lasts may outlive its call
            raise
    say_lines(*"\n\n".join(found).split("\n"))
    return 0


def _approve(args: argparse.Namespace) -> int:
    approval = _find(args)
    if approval.status != "pending":
        say(f"Nothing changed: the call {approval.id} was already {approval.status}.")
        return 0 if approval.status == "approved" and not args.seconds else 1
    if why := objection(None, approval.caller, approval.about):
        raise CannotDecide(why)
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
        decided = _with_stage(
            args,
            lambda stage, _: stage.approve_for(
                approval, args.seconds, by=operator(), comment=args.comment
            ),
        )
    if not was_pending or decided.status != "approved":
        say(f"Nothing changed: the call {approval.id} was already {decided.status}.")
        return 1
    sender = "conversation" if approval.details and approval.details.conversation else "caller"
    done = f"Approved. Its {sender} may send to the same place for {args.seconds} seconds."
    say(_SUSPENDED if _is_suspended(args, approval) else done)
    return 0


def _deny(args: argparse.Namespace) -> int:
    return _decide(args, approve=False)


def _decide(args: argparse.Namespace, *, approve: bool) -> int:
    id = printable(args.id)
    approval = _with_stage(
        args, lambda stage, _: stage.ledger.decide(id, approve, by=operator(), comment=args.comment)
    )
    if (approval.status == "approved") != approve:
        say(f"Nothing changed: the call {approval.id} was already {approval.status}.")
        return 1
    done = "Approved. The call passes once, when it is repeated." if approve else "Denied."
    if approve and _is_suspended(args, approval):
        done = _SUSPENDED
    say(f"{done} {_time_left(approval)}" if approve else done)
    return 0


def _revoke(args: argparse.Namespace) -> int:
    id, by, comment = printable(args.id), operator(), args.comment
    if _with_stage(args, lambda stage, store: end(store, stage.ledger, id, by=by, comment=comment)):
        say("Revoked. Calls to that place are judged as they were before.")
        return 0
    say(f"Nothing changed: no approval that lasts has the id {id}. See `mantlet approvals list`.")
    return 1


def _is_suspended(args: argparse.Namespace, approval: Approval) -> bool:
    return bool(with_state(args, lambda store, _: suspended_among(store, [approval.caller])))


def _lasting(args: argparse.Namespace) -> list[Lasting]:
    return _with_stage(args, lambda stage, store: in_force(store, stage.ledger))


def _find(args: argparse.Namespace) -> Approval:
    return _with_stage(args, lambda stage, _: stage.ledger.find(printable(args.id)))


def _with_stage(
    args: argparse.Namespace, use: Callable[[ApprovalsStage, Store], Awaitable[T]]
) -> T:
    async def work(store: Store, audit: AuditLog) -> T:
        # An approval carries its own lifetime, so no setting is needed to decide it.
        approvals = ApprovalLedger(store, audit, Settings())
        with suppress(StoreError):  # a read-only copy can still be read
            await approvals.sweep()
        return await use(ApprovalsStage(approvals, audit, approve_destinations), store)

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
        **({"approvers": approval.teams} if approval.teams else {}),
    }


def _text(approval: Approval, *, whole: bool = False) -> str:
    lines = [approval.describe(whole=whole), *map(printable, map(str, approval.about.rulings))]
    if approval.teams:
        lines.append(f"It needs {from_teams(approval.teams)}, other than its caller.")
    return "\n".join(lines)


def _lasting_entry(lasting: Lasting) -> Json:
    call, ruling = lasting.call, lasting.ruling
    return {
        "id": lasting.id,
        "caller": call.subject,
        "client": call.client,
        "conversation": call.conversation or None,
        "destinations": lasting.destinations,
        "by": ruling and ruling.by,
        "comment": (ruling and ruling.comment) or None,
        "seconds_left": max(0, int(lasting.until - time.time())),
    }


def _lasting_text(lasting: Lasting) -> str:
    call, seconds = lasting.call, _lasting_entry(lasting)["seconds_left"]
    sender = call.subject + (f" ({call.client})" if call.client else "")
    sender += f", in the conversation {call.conversation}," if call.conversation else ""
    lines = [
        f"For {seconds} more seconds, {sender} may send to:",
        *(f"  {place}" for place in lasting.destinations),
        *([str(lasting.ruling)] if lasting.ruling else []),
        f"To end that, run `mantlet approvals revoke {lasting.id}`.",
    ]
    return "\n".join(map(printable, lines))


def _time_left(approval: Approval) -> str:
    return f"Expires in {approval.seconds_left:.0f} seconds."
