"""The page on which a person sees callers, and suspends or restores them."""

from functools import partial

from aiohttp import web

from mantlet.admin.callers import CHANGES, LISTED_CONVERSATIONS, Callers, Changed
from mantlet.admin.console.gate import FORM, SESSION
from mantlet.admin.console.rendering import done, page, stamp
from mantlet.admin.console.state import STATE


async def callers(request: web.Request) -> web.Response:
    opened = await request.app[STATE].opened()
    entries = await opened.callers.described(with_shown=True) if opened else []
    entries = [entry for entry in entries if request[SESSION].person.sees(entry["id"])]
    return await page(request, "callers", callers=entries, listed=LISTED_CONVERSATIONS)


async def change_caller(request: web.Request) -> web.Response:
    known, form = (await request.app[STATE].required()).callers, request[FORM]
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
        caller = await change(
            known, ids[0], request[SESSION].person.name, form.get(form["change"], "")
        )
    except Changed:
        text = "Nothing was done: that caller has changed since it was shown. Look again."
        return done(request, "callers", text, changed=False)
    cleared = f"the conversation {conversation}" if conversation else caller.id
    return done(request, "callers", text.format(cleared))
