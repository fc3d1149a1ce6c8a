"""Shows and revokes the approvals that let a caller send to some destinations for a while.

The caller's state decides what passes, and holds only digests. The ledger adds the words.
"""

from msgspec import Struct

from mantlet.controls.approvals import ApprovalLedger
from mantlet.controls.approvals.about import Ruling
from mantlet.controls.approvals.details import HeldCall
from mantlet.controls.flow.state import FlowState, approved_until, revoke
from mantlet.engine.caller_state import CallerState, change, load
from mantlet.model import Caller
from mantlet.store import Store, Transaction


class Lasting(Struct, frozen=True):
    """One approval that is still in force."""

    id: str
    """That of the call with which it was given."""
    caller: str
    call: HeldCall
    destinations: list[str]
    """Those of the call's that no later approval has taken over, and no reset has cleared."""
    until: float
    ruling: Ruling | None


async def in_force(store: Store, ledger: ApprovalLedger) -> list[Lasting]:
    """Of all callers, the latest first."""
    approvals = await ledger.lasting()

    def read(tx: Transaction) -> list[Lasting]:
        found = []
        seen: set[tuple[str, str, str]] = set()
        for approval in approvals:
            if (call := approval.details) is None:
                continue
            state = load(tx, approval.caller)
            flow, sender = _flow_of(state, call), (approval.caller, call.conversation)
            ends = {
                place: until
                for place in call.destinations
                if (*sender, place) not in seen
                and (until := approved_until(flow, place)) > state.now
            }
            seen.update((*sender, place) for place in call.destinations)
            if ends:
                ruling, until = next(iter(approval.about.rulings), None), max(ends.values())
                found.append(Lasting(approval.id, approval.caller, call, [*ends], until, ruling))
        return found

    return await store.read(read) if approvals else []


async def end(store: Store, ledger: ApprovalLedger, id: str, *, by: str, comment: str) -> bool:
    """Revoke one, for every gateway at once. Returns whether it was in force."""
    lasting = next((one for one in await in_force(store, ledger) if one.id == id), None)
    if lasting is None:
        return False
    call = lasting.call

    def write(tx: Transaction) -> bool:
        if not ledger.revoke_in(tx, id, by=by, comment=comment):
            return False
        caller = Caller(lasting.caller, call.subject, call.client)
        change(tx, caller, lambda state: revoke(_flow_of(state, call), lasting.destinations))
        return True

    return await store.write(write)


def _flow_of(state: CallerState, call: HeldCall) -> FlowState:
    if not call.conversation:
        return state.flow
    conversation = state.recent.conversations.get(call.conversation) if state.recent else None
    return conversation.flow if conversation else FlowState()
