"""The page on which a person accepts withheld tools."""

from aiohttp import web

from mantlet.admin.console.gate import FORM, SESSION
from mantlet.admin.console.rendering import done, page, stamp
from mantlet.admin.console.state import STATE
from mantlet.controls.pins import PinEntry, format
from mantlet.model import SetupError


async def tools(request: web.Request) -> web.Response:
    entries = await request.app[STATE].withheld()
    server, name = request.query.get("server"), request.query.get("name", "")
    sought = withholding(entries, server, name) if server else []
    entries.sort(key=lambda entry: entry not in sought)
    return await page(
        request,
        "tools",
        entries=entries,
        sought=sought,
        is_gone=server and not sought,
        wording=format,
    )


def withholding(entries: list[PinEntry], server: str, name: str) -> list[PinEntry]:
    """That tool's own change. Without one, a change to its server may be what withholds it."""
    its_servers = [entry for entry in entries if entry.server == server]
    own = [entry for entry in its_servers if entry.name == name]
    return own or [entry for entry in its_servers if entry.kind == "command" or not name]


async def accept(request: web.Request) -> web.Response:
    state, pins = request.app[STATE], (await request.app[STATE].required()).pins
    # The form names all that was shown, so a later change cannot ride on this answer.
    withheld = await state.withheld()
    shown = [entry for entry in withheld if stamp(entry) == request[FORM].get("shown")]
    if not shown:
        text = "Not accepted: it has changed since it was shown, or no longer waits. Look again."
        return done(request, "tools", text, changed=False)
    try:
        await pins.accept(shown[0], by=request[SESSION].person.name)
    except SetupError as error:
        return done(request, "tools", str(error), changed=False)
    return done(request, "tools", f"Accepted {format.label(shown[0])}.")
