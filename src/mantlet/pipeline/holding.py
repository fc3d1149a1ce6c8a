"""Lets a held call pass once, when a person has approved that very call."""

from mantlet.approvals import Approval, Approvals
from mantlet.audit import AuditLog
from mantlet.model import Call, Held, Json, Refused
from mantlet.store import Transaction

_OF_ONE_ROUND = ("_meta", "requestState", "inputResponses")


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
        """Return if the call has its approval, which `consume_in` must then use up."""
        digest = self._digest(call, continuing="requestState" in call.params)
        approval = await self.approvals.request(call, digest)
        if approval.status == "pending" and call.verdict and call.verdict[0] == approval.id:
            approval = await self.decide(call, *call.verdict)
        if approval.status == "denied":
            raise Refused("policy.approval_denied", "a person has declined it. Do not repeat it.")
        if approval.status != "approved":
            call.id = approval.id  # one id for `explain` and `approvals`, however often it is tried
            raise Pending(call, approval)
        call.approval = approval.id

    async def decide(self, call: Call, approval: str, approve: bool) -> Approval:
        """For the person at the caller's own client."""
        by = f"{call.caller.subject} at {call.caller.client or 'the client'}"
        return await self.approvals.decide(approval, approve, by=by)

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

    def _digest(self, call: Call, *, continuing: bool) -> str:
        """Of all that the person was shown: the values, what they touch, and why it matters."""
        touched = [
            (it.kind, it.name, it.action) for it in call.resources[: call.recorded[0] or None]
        ]
        reasons = sorted({hold.rule for hold in call.holds})
        params = {key: it for key, it in call.params.items() if it and key not in _OF_ONE_ROUND}
        about = call.server, call.method, call.name, params
        return self._audit.digest([*about, touched, reasons, continuing])
