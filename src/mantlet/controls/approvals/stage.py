"""Lets a held call pass once, when a person has approved that very call."""

import re
from collections.abc import Callable
from typing import NamedTuple

from mantlet.audit import AuditLog
from mantlet.config.console import hold_page
from mantlet.controls import flow
from mantlet.controls.approvals import Approval, ApprovalLedger, denials
from mantlet.controls.approvals.approvers import from_teams
from mantlet.controls.approvals.format import quoted
from mantlet.model import Admission, Caller, Decision, Held, Refused, Result
from mantlet.store import Transaction

A_WHILE_MINUTES = 30
"""What the form at the client offers."""

ApproveDestinations = Callable[[Transaction, Caller, list[str], int, str], None]
"""Lets a caller, or the conversation named last, send to these places for so many seconds."""


class Verdict(NamedTuple):
    """What the person at the client has answered."""

    approval: str
    approve: bool
    for_a_while: bool = False
    """The call's destinations are approved with it."""


def can_last(approval: Approval) -> bool:
    """Whether the call has destinations to approve for a while, and few enough to keep."""
    if approval.details is None or approval.about.teams:
        return False
    return 0 < len(approval.details.destinations) <= flow.MAX_APPROVED


class Pending(Held):
    """A hold that a person can now decide."""

    def __init__(self, held: Decision, approval: Approval, link: str = "") -> None:
        """`link` leads to it in the team's console, if there is one."""
        reasons = " Also, ".join(hold.message for hold in held.holds)
        message = (
            f"{reasons} Ask the user to review it with `mantlet approvals approve {approval.id}`, "
            "and then repeat exactly the same call."
        )
        self.how = f"An approver can decide it at {link} in a browser." if link else ""
        """Who decides it and where, for a caller who has no terminal on the gateway's machine."""
        if approval.teams:
            where = f", at {link} in a browser" if link else ""
            self.how = (
                f"It needs {from_teams(approval.teams)}, and the user cannot approve it. The user "
                f"can ask a colleague to decide it in the console{where}."
            )
            message = (
                f"{reasons} It waits under the id {approval.id}. {self.how} Once it is approved, "
                "repeat exactly the same call."
            )
        super().__init__(held.holds[0].rule, message, held.holds[0].detail)
        self.approval, self.reasons = approval, reasons


class ApprovalsStage:
    """Matches held calls with what people have decided. `ledger` keeps those decisions."""

    def __init__(
        self, ledger: ApprovalLedger, audit: AuditLog, approve_destinations: ApproveDestinations
    ) -> None:
        self.ledger = ledger
        self._audit = audit
        self._approve_destinations = approve_destinations

    async def settle(self, call: Decision, verdict: Verdict | None) -> str:
        """The id of the call's approval, to `consume_in`; empty if it needs none; or `Pending`."""
        if verdict and not verdict.approve:
            await self._decline(call, verdict)
        if not call.holds:
            return ""
        continuing = "requestState" in call.request.params
        if call.destinations and all(hold.rule != flow.RULE for hold in call.holds):
            # Approving its destinations has taken away one of the reasons that the person saw.
            as_shown = self._digest(call, flow.RULE, continuing=continuing)
            if approved := await self.ledger.approved(call, as_shown):
                return approved
        approval = await self.ledger.request(call, self._digest(call, continuing=continuing))
        if approval.status == "pending" and verdict and verdict.approval == approval.id:
            approval = await self.take_verdict(
                call.request.caller, approval, verdict, in_flight=True
            )
        if approval.status == "denied":
            raise denials.declined()
        if approval.status != "approved":
            console = self.ledger.console
            raise Pending(call, approval, console.link(hold_page(approval.id)) if console else "")
        return approval.id

    async def take_verdict(
        self, caller: Caller, approval: Approval, verdict: Verdict, *, in_flight: bool = False
    ) -> Approval:
        """For the person at the caller's own client, whose yes is never that of a team."""
        if verdict.approve and approval.about.teams:
            return approval
        by = f"{caller.subject} at {_place(caller.client)}"
        if verdict.for_a_while and can_last(approval):
            return await self.approve_for(
                approval, A_WHILE_MINUTES * 60, by=by, in_flight=in_flight
            )
        return await self.ledger.decide(approval.id, verdict.approve, by=by)

    async def approve_for(
        self,
        approval: Approval,
        seconds: int,
        *,
        by: str,
        comment: str = "",
        in_flight: bool = False,
    ) -> Approval:
        """Approve a call that `can_last`, and let its caller send to the same destinations."""
        if (call := approval.details) is None:
            return approval

        def allow(tx: Transaction, caller_id: str) -> None:
            caller = Caller(caller_id, call.subject, call.client)
            self._approve_destinations(tx, caller, call.destinations, seconds, call.conversation)
            # The repeated call will not be held, and must not leave an approval over for later.
            if not in_flight and all(reason.rule == flow.RULE for reason in call.reasons):
                self.ledger.consume_in(tx, approval.id)

        return await self.ledger.approve_for(
            approval.id, call, seconds, by=by, comment=comment, together_with=allow
        )

    def consume_in(self, tx: Transaction, approval: str) -> None:
        """Use an approval up, together with the record of its call."""
        if not self.ledger.consume_in(tx, approval):
            raise Refused(
                "policy.approval_used",
                "its approval has just been used or has expired. Repeat it to ask again.",
            )

    async def carry_over(self, call: Admission, result: Result) -> None:
        """A server that asks for input has not finished, so the call may come back once more."""
        if result.status == "input_required":
            digest = self._digest(call.decision, continuing="requestState" in result.message)
            await self.ledger.renew(call.decision, digest, continues=call.approval)

    async def _decline(self, call: Decision, verdict: Verdict) -> None:
        """The person's no counts even if the reasons have changed since the question was put."""
        if await self.ledger.is_of(call, verdict.approval):
            approval = await self.ledger.find(verdict.approval)
            if (await self.take_verdict(call.request.caller, approval, verdict)).status == "denied":
                raise denials.declined()
        elif not call.holds:  # the question has expired
            raise denials.declined()

    def _digest(self, call: Decision, *other_rules: str, continuing: bool) -> str:
        rules = [*other_rules, *(hold.rule for hold in call.holds)]
        rules += (f"@{team}" for team in call.approvers)  # so no earlier yes stands in for theirs
        params, conversation = call.request.params, call.request.conversation
        shown = denials.shown_digest(call, params, self._audit.digest, rules, continuing=continuing)
        # What a person approves for one conversation, another cannot use.
        return self._audit.digest([shown, conversation]) if conversation else shown


def _place(client: str) -> str:
    """A client names itself, and must not pass in the log for "the console" or another person."""
    if re.fullmatch(r"[A-Za-z0-9_./@-]+", client):
        return client
    return f"the client {quoted(client)}" if client else "the client"
