"""The pages on which a person decides: held calls, changed tools and callers."""

from functools import partial

from aiohttp import web

from mantlet.admin.callers import CHANGES, LISTED_CONVERSATIONS, Callers, Changed
from mantlet.admin.console.gate import FORM
from mantlet.admin.console.rendering import done, page, stamp
from mantlet.admin.console.state import STATE, Opened
from mantlet.controls.approvals.stage import A_WHILE_MINUTES, can_last
from mantlet.controls.pins import format
from mantlet.model import Refused, SetupError
from mantlet.system.text import printable

_ANSWERS = {
    "approve": "Approved. The call passes once, when it is repeated.",
    "a-while": f"Approved. Its {{}} may send to the same place for {A_WHILE_MINUTES} minutes.",
    "deny": "Denied.",
}


async def approvals(request: web.Request) -> web.Response:
    opened = await request.app[STATE].opened()
    pending = await opened.approvals.ledger.pending() if opened else []
    return await page(
        request, "approvals", pending=pending, can_last=can_last, minutes=A_WHILE_MINUTES
    )


async def decide(request: web.Request) -> web.Response:
    stage, by = (await _opened(request)).approvals, request.app[STATE].by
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


async def tools(request: web.Request) -> web.Response:
    entries = await request.app[STATE].withheld()
    return await page(request, "tools", entries=entries, wording=format)


async def accept(request: web.Request) -> web.Response:
    state, pins = request.app[STATE], (await _opened(request)).pins
    # The form names all that was shown, so a later change cannot ride on this answer.
    withheld = await state.withheld()
    shown = [entry for entry in withheld if stamp(entry) == request[FORM].get("shown")]
    if not shown:
        text = "Not accepted: it has changed since it was shown, or no longer waits. Look again."
        return done(request, "tools", text, changed=False)
    try:
        await pins.accept(shown[0], by=state.by)
    except SetupError as error:
        return done(request, "tools", str(error), changed=False)
    return done(request, "tools", f"Accepted {format.label(shown[0])}.")


async def callers(request: web.Request) -> web.Response:
    opened = await request.app[STATE].opened()
    entries = await opened.callers.described(with_shown=True) if opened else []
    return await page(request, "callers", callers=entries, listed=LISTED_CONVERSATIONS)


async def change_caller(request: web.Request) -> web.Response:
    known, form = (await _opened(request)).callers, request[FORM]
    if form.get("change") not in CHANGES:
        raise web.HTTPBadRequest
    change, text = CHANGES[form["change"]]
    if conversation := form["change"] == "reset" and form.get("conversation"):
        change = partial(Callers.reset, conversation=conversation)
    # An id holds the client's name, which may be too long or too odd for a form to return intact.
    every_id = (caller["id"] for caller in await known.described())
    ids = [id for id in every_id if stamp(id) == form.get("caller")]
    if not ids:
        return done(request, "callers", "Nothing changed: there is no such caller.", changed=False)
    try:
        caller = await change(known, ids[0], request.app[STATE].by, form.get(form["change"], ""))
    except Changed:
        text = "Nothing was done: that caller has changed since it was shown. Look again."
        return done(request, "callers", text, changed=False)
    cleared = f"the conversation {conversation}" if conversation else caller.id
    return done(request, "callers", text.format(cleared))


async def _opened(request: web.Request) -> Opened:
    if opened := await request.app[STATE].opened():
        return opened
    raise web.HTTPNotFound(reason="No gateway has used this state yet.")
