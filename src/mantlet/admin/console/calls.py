"""The call log."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from aiohttp import web

from mantlet.admin.console.chart import SPANS
from mantlet.admin.console.conversations import Group, by_conversation
from mantlet.admin.console.entry import place_named
from mantlet.admin.console.gate import SESSION
from mantlet.admin.console.rendering import page
from mantlet.admin.console.state import STATE
from mantlet.audit import format, paging, times
from mantlet.audit.selection import Selection, outcome_named

_NAMES = ("search", "caller", "server", "tool", "outcome", "rule", "conversation", "gained")
_TIMES = ("since", "until")
_ROWS = 50


async def log(request: web.Request, template: str = "calls", **more: Any) -> web.Response:
    """`template` may be a page that shows `more` above the log."""
    filters = {name: request.query.get(name, "").strip() for name in _NAMES + _TIMES}
    filters["outcome"] = outcome_named(filters["outcome"])
    span, order = request.query.get("chart", "hour"), request.query.get("order", "")
    if span not in SPANS or order not in ("", "time"):
        raise web.HTTPNotFound
    start = dict(map(place_named, request.query.getall("from", [])))
    view = request[SESSION].person.view
    found, chart, mistake = paging.LogPage([], None), None, None
    if opened := await request.app[STATE].opened():
        chart = opened.tally.chart(span, view.only_caller)
        try:
            wanted = _wanted(filters, view)
        except ValueError as error:
            mistake = str(error)
        else:
            found = await paging.page(opened.store, _ROWS, wanted, start)

    def link(places: Mapping[str, int], chart: str = span, **changed: str) -> str:
        chosen = {**filters, "order": order, "chart": chart, **changed}
        starts = [("from", f"{seq}.{chain}") for chain, seq in places.items()]
        given = [(name, value) for name, value in chosen.items() if value]
        return "?" + urlencode([*given, *starts], errors="replace")

    groups = by_conversation(found.found)
    return await page(
        request,
        template,
        400 if mistake else 200,
        wording=format,
        filters=filters,
        mistake=mistake,
        chart=chart,
        found=found,
        order=order,
        has_conversations=any(group.conversation for group in groups),
        groups=[Group(None, rows=found.found)] if order else groups,
        searched=paging.SEARCHED if found.older and len(found.found) < _ROWS else None,
        start=start,
        today=datetime.now(UTC).date().isoformat(),
        link=link,
        **more,
    )


def _wanted(filters: Mapping[str, str], view: Selection) -> Selection:
    for name in filter(filters.get, _TIMES):
        try:
            times.moment(filters[name])
        except ValueError as error:
            raise ValueError(f"{name.title()}: {error}.") from None
    since, until = times.stretch(filters["since"], filters["until"])
    if since and until and since > until:
        raise ValueError("Since is later than Until. Swap them.")
    names: dict[str, Any] = {name: filters[name] or None for name in _NAMES}
    return replace(view, **names, since=since, until=until)
