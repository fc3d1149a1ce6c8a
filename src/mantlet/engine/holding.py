"""Lets a held call pass once, when a person has approved that very call."""

from typing import NamedTuple

from mantlet.audit import AuditLog
from mantlet.controls import flow
from mantlet.controls.approvals import Approval, Approvals, denials
from mantlet.engine import caller_state
from mantlet.model import Call, Caller, Held, Json, Refused
from mantlet.store import Transaction

A_WHILE_MINUTES = 30
"""What the form at the client offers."""


class Verdict(NamedTuple):
    """What the person at the client has answered."""

    approval: str
    approve: bool


class ForAWhile(Verdict):
    """The call's destinations are approved with it."""


def can_last(approval: Approval) -> bool:
    """Whether the call has destinations to approve for a while, and few enough to keep."""
    return (
        approval.details is not None and 0 < len(approval.details.destinations) <= flow.MAX_APPROVED
    )


class Pending(Held):
    """A hold that a person can now decide."""

    def __init__(self, call: Call, approval: Approval) -> None:
        reasons = " Also, ".join(hold.message for hold in call.holds)
        message = (
            f"{reasons} Ask the user to review it with `mantlet approvals approve {approval.id}`, "
            "and then repeat exactly the same call."
        )
        super().__init__(call.holds[0].rule, message, call.holds[0].detail)
        self.approval = approval


class Holding:
    def __init__(self, approvals: Approvals, audit: AuditLog) -> None:
        self.approvals = approvals
        self._audit = audit

    async def settle(self, call: Call) -> None:
        """Return if the call needs no approval, or has one, which `consume_in` must then use up."""
        if call.verdict and not call.verdict[1]:
            await self._decline(call, call.verdict)
        if not call.holds:
            return
        continuing = "requestState" in call.params
        if call.destinations and all(it.rule != flow.RULE for it in call.holds):
            # Approving its destinations has taken away one of the reasons that the person saw.
            as_shown = self._digest(call, flow.RULE, continuing=continuing)
            if approved := await self.approvals.approved(call, as_shown):
                call.approval = approved
                return
        approval = await self.approvals.request(call, self._digest(call, continuing=continuing))
        if approval.status == "pending" and call.verdict and call.verdict[0] == approval.id:
            approval = await self.decide(call, approval, call.verdict, in_flight=True)
        if approval.status == "denied":
            raise denials.declined()
        if approval.status != "approved":
            call.id = approval.id  # one id for `explain` and `approvals`, however often it is tried
            raise Pending(call, approval)
        call.approval = approval.id

    async def _decline(self, call: Call, verdict: tuple[str, bool]) -> None:
        """The person's no counts even if the reasons have changed since the question was put."""
        if await self.approvals.is_of(call, verdict[0]):
            approval = await self.decide(call, await self.approvals.find(verdict[0]), verdict)
            if approval.status == "denied":
                raise denials.declined()
        elif not call.holds:  # the question has expired
            raise denials.declined()

    async def decide(
        self, call: Call, approval: Approval, verdict: tuple[str, bool], *, in_flight: bool = False
    ) -> Approval:
        """For the person at the caller's own client."""
        by = f"{call.caller.subject} at {call.caller.client or 'the client'}"
        if isinstance(verdict, ForAWhile) and can_last(approval):
            return await self.approve_for(
                approval, A_WHILE_MINUTES * 60, by=by, in_flight=in_flight
            )
        return await self.approvals.decide(approval.id, verdict[1], by=by)

    async def approve_for(
        self, approval: Approval, seconds: int, *, by: str, in_flight: bool = False
    ) -> Approval:
        """Approve a call that `can_last`, and let its caller send to the same destinations."""
        if (call := approval.details) is None:
            return approval
        destinations = call.destinations

        def allow(tx: Transaction, caller_id: str) -> Json:
            caller = Caller(caller_id, call.subject, call.client)
            caller_state.change(
                tx, caller, lambda it: flow.approve(it.flow, destinations, seconds, it.now)
            )
            # The repeated call will not be held, and must not leave an approval over for later.
            if not in_flight and all(it.rule == flow.RULE for it in call.reasons):
                self.approvals.consume_in(tx, approval.id)
            digests = [self._audit.digest(it) for it in destinations]
            return {"for_seconds": seconds, "destinations": digests}

        return await self.approvals.decide(approval.id, True, by=by, together_with=allow)

    def consume_in(self, tx: Transaction, call: Call) -> None:
        if not self.approvals.consume_in(tx, call.approval):
            raise Refused(
                "policy.approval_used",
                "its approval has just been used or has expired. Repeat it to ask again.",
            )

    async def carry_over(self, call: Call, result: Json) -> None:
        """A server that asks for input has not finished, so the call may come back once more."""
        if result.get("resultType") == "input_required":
            digest = self._digest(call, continuing="requestState" in result)
            await self.approvals.renew(call, digest)

    def _digest(self, call: Call, *other_rules: str, continuing: bool) -> str:
        rules = [*other_rules, *(hold.rule for hold in call.holds)]
        return denials.shown_digest(call, self._audit.digest, rules, continuing=continuing)
