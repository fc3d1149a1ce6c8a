"""The page on which a person decides held calls."""

from aiohttp import web

from mantlet.admin.console.gate import FORM, SESSION
from mantlet.admin.console.rendering import done, page
from mantlet.admin.console.state import STATE
from mantlet.controls.approvals.stage import A_WHILE_MINUTES, can_last
from mantlet.model import Refused
from mantlet.system.text import printable

_ANSWERS = {
    "approve": "Approved. The call passes once, when it is repeated.",
    "a-while": f"Approved. Its {{}} may send to the same place for {A_WHILE_MINUTES} minutes.",
    "deny": "Denied.",
}


async def approvals(request: web.Request) -> web.Response:
    pending = await request.app[STATE].held(request[SESSION].person)
    return await page(
        request, "approvals", pending=pending, can_last=can_last, minutes=A_WHILE_MINUTES
    )


async def decide(request: web.Request) -> web.Response:
    stage, by = (await request.app[STATE].required()).approvals, request[SESSION].person.name
    id, answer = printable(request[FORM].get("id", "")), request[FORM].get("answer", "")
    if answer not in _ANSWERS:
        raise web.HTTPBadRequest
    try:
        approval = await stage.ledger.find(id)
        was_pending = approval.status == "pending"
        sender = "conversation" if approval.details and approval.details.conversation else "caller"
        if answer != "a-while":
            approval = await stage.ledger.decide(id, answer == "approve", by=by)
        elif can_last(approval):
            approval = await stage.approve_for(approval, A_WHILE_MINUTES * 60, by=by)
        elif was_pending:
            raise web.HTTPBadRequest(reason="That call can only be approved once.")
    except Refused:
        return done(request, "approvals", "Nothing changed: that call has expired.", changed=False)
    if was_pending and (approval.status == "denied") == (answer == "deny"):
        return done(request, "approvals", _ANSWERS[answer].format(sender))
    text = f"Nothing changed: the call {id} was already {approval.status}."
    return done(request, "approvals", text, changed=False)
