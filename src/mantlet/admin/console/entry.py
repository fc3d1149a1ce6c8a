"""One entry of the log, with its reasons."""

import msgspec
from aiohttp import web

from mantlet.admin.console.rendering import page
from mantlet.admin.console.state import STATE
from mantlet.admin.explain.past import explain_entry
from mantlet.audit import format, paging
from mantlet.protocol import strict


async def entry(request: web.Request) -> web.Response:
    state = request.app[STATE]
    opened, place = await state.opened(), place_named(request.query.get("at", ""))
    record = await paging.record_at(opened.store, *place) if opened else None
    if opened is None or record is None:
        raise web.HTTPNotFound(reason="The log has no such record. It may have been pruned.")
    told = None
    if record.get("event") == "decision":
        told = explain_entry(await paging.call_at(opened.store, *place, record), state.config)
    return await page(request, "entry", record=record, told=told, lines=_lines, wording=format)


def _lines(value: object) -> list[str]:
    return msgspec.json.format(strict.dumps(value)).decode().split("\n")


def place_named(text: str) -> tuple[str, int]:
    """The chain and the number in `SEQ.CHAIN`, as links write a place in the log."""
    seq, _, chain = text.partition(".")
    if not (seq.isascii() and seq.isdecimal() and len(seq) < 19):
        raise web.HTTPNotFound
    return chain, int(seq)
