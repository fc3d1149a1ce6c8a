"""The page on which a person decides held calls, and revokes approvals that last."""

import contextlib
from collections.abc import Mapping
from functools import partial

from aiohttp import web

from mantlet.admin import lasting_approvals
from mantlet.admin.callers import suspended_among
from mantlet.admin.console.gate import FORM, SESSION
from mantlet.admin.console.person import Person
from mantlet.admin.console.rendering import done, page
from mantlet.admin.console.state import STATE, Opened
from mantlet.controls.approvals import Approval
from mantlet.controls.approvals.approvers import from_teams, objection
from mantlet.controls.approvals.ledger import MAX_COMMENT, CannotDecide
from mantlet.controls.approvals.stage import A_WHILE_MINUTES, can_last
from mantlet.model import Refused
from mantlet.system.text import printable

_ANSWERS = {
    "approve": "Approved. The call passes once, when it is repeated.",
    "a-while": f"Approved. Its {{}} may send to the same place for {A_WHILE_MINUTES} minutes.",
    "deny": "Denied.",
    "revoke": "Revoked. Calls to that place are judged as they were before.",
}
_SUSPENDED = "Approved, but its caller is suspended. Nothing passes until the caller is restored."


async def approvals(request: web.Request) -> web.Response:
    """With `?id=`, it shows that call alone, also once it is decided."""
    state, person = request.app[STATE], request[SESSION].person
    opened, wanted = await state.opened(), printable(request.query.get("id", ""))
    calls, lasting, suspended = [], [], set()
    if opened:
        calls = await (_one(opened, person, wanted) if wanted else state.held(person))
        lasting = await lasting_approvals.in_force(opened.store, opened.approvals.ledger)
        lasting = [one for one in lasting if person.sees(one.caller) and wanted in ("", one.id)]
        suspended = await suspended_among(opened.store, {call.caller for call in calls})
    return await page(
        request,
        "approvals",
        wanted=wanted,
        calls=calls,
        lasting=lasting,
        suspended=suspended,
        shown=[(call.id, call.status, call.teams, call.caller in suspended) for call in calls],
        objection=partial(_objection, person),
        from_teams=from_teams,
        can_last=can_last,
        minutes=A_WHILE_MINUTES,
        longest_comment=MAX_COMMENT,
    )


async def decide(request: web.Request) -> web.Response:
    opened, form = await request.app[STATE].required(), request[FORM]
    if form.get("answer") not in _ANSWERS:
        raise web.HTTPBadRequest
    act = _revoke if form["answer"] == "revoke" else _decide
    try:
        text = await act(opened, request[SESSION].person, printable(form.get("id", "")), form)
    except Refused:
        return done(request, "approvals", "Nothing changed: that call has expired.", changed=False)
    except CannotDecide as why:
        return done(request, "approvals", f"Nothing changed: {why}", changed=False)
    return done(request, "approvals", text)


async def _decide(opened: Opened, person: Person, id: str, form: Mapping[str, str]) -> str:
    stage, answer, comment = opened.approvals, form["answer"], form.get("comment", "")
    before = after = await stage.ledger.find(id)
    if answer != "a-while":
        after = await stage.ledger.decide(
            id, answer == "approve", by=person.name, comment=comment, approver=person.caller
        )
    elif can_last(before):
        seconds = A_WHILE_MINUTES * 60
        after = await stage.approve_for(before, seconds, by=person.name, comment=comment)
    elif before.status == "pending":
        raise web.HTTPBadRequest(reason="That call can only be approved once.")
    if before.status != "pending" or (after.status == "denied") != (answer == "deny"):
        raise CannotDecide(f"the call {id} was already {after.status}.")
    if after.teams:
        return f"Your approval is recorded. The call still needs {from_teams(after.teams)}."
    if answer != "deny" and await suspended_among(opened.store, {after.caller}):
        return _SUSPENDED
    sender = "conversation" if before.details and before.details.conversation else "caller"
    return _ANSWERS[answer].format(sender)


async def _revoke(opened: Opened, person: Person, id: str, form: Mapping[str, str]) -> str:
    ledger, comment = opened.approvals.ledger, form.get("comment", "")
    if not await lasting_approvals.end(opened.store, ledger, id, by=person.name, comment=comment):
        raise CannotDecide("that approval has ended already.")
    return _ANSWERS["revoke"]


async def _one(opened: Opened, person: Person, id: str) -> list[Approval]:
    """Another's call is not told from one that does not exist."""
    with contextlib.suppress(Refused):
        if person.sees((approval := await opened.approvals.ledger.find(id)).caller):
            return [approval]
    return []


def _objection(person: Person, approval: Approval) -> str:
    return objection(person.caller, approval.caller, approval.about)
