"""The call log."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from urllib.parse import urlencode

from aiohttp import web

from mantlet.admin.console.chart import SPANS
from mantlet.admin.console.entry import place_named
from mantlet.admin.console.rendering import page
from mantlet.admin.console.state import STATE
from mantlet.audit import format, paging
from mantlet.audit.reader import Selection
from mantlet.model import Json, object_at, objects_at

_FILTERS = ("caller", "server", "tool", "outcome", "rule", "since", "until")
_ROWS = 50


async def log(request: web.Request, template: str = "calls", **more: object) -> web.Response:
    """Another `template` may extend the log's own, and be given `more`."""
    filters = {name: request.query.get(name, "").strip() for name in _FILTERS}
    span = request.query.get("chart", "hour")
    if span not in SPANS:
        raise web.HTTPNotFound
    start = dict(map(place_named, request.query.getall("from", [])))
    found, chart, mistake = paging.LogPage([], None), None, None
    if opened := await request.app[STATE].opened():
        chart = opened.tally.chart(span)
        try:
            wanted = _wanted(filters)
        except ValueError as error:
            mistake = str(error)
        else:
            found = await paging.page(opened.store, _ROWS, wanted, start)

    def link(places: Mapping[str, int], chart: str = span) -> str:
        chosen = [(name, value) for name, value in filters.items() if value]
        starts = [("from", f"{seq}.{chain}") for chain, seq in places.items()]
        return "?" + urlencode([*chosen, ("chart", chart), *starts], errors="replace")

    return await page(
        request,
        template,
        400 if mistake else 200,
        wording=format,
        filters=filters,
        mistake=mistake,
        chart=chart,
        found=found,
        searched=paging.SEARCHED if found.older and len(found.found) < _ROWS else None,
        start=start,
        today=datetime.now(UTC).date().isoformat(),
        link=link,
        **more,
    )


def _wanted(filters: Mapping[str, str]) -> Callable[[Json], bool]:
    since, until = _time(filters, "since"), _time(filters, "until")
    if since and until and since > until:
        raise ValueError("Since is later than Until. Swap them.")
    names = {name: filters[name] or None for name in ("caller", "tool", "outcome")}
    selection = Selection(**names, since=since, until=until)
    server, rule = filters["server"], filters["rule"]

    def wanted(entry: Json) -> bool:
        return entry.get("event") == "unreadable" or (
            selection(entry)
            and (not server or entry.get("server") == server)
            and (not rule or _has_rule(entry, rule))
        )

    return wanted


def _time(filters: Mapping[str, str], name: str) -> datetime | None:
    try:
        return format.moment(filters[name]) if filters[name] else None
    except ValueError as error:
        raise ValueError(f"{name.title()}: {error}.") from None


def _has_rule(entry: Json, rule: str) -> bool:
    """A rule's id, or its family, such as `path`."""
    records = entry, object_at(entry, "result")
    findings = (finding for record in records for finding in objects_at(record, "findings"))
    reasons = [*records, *findings]
    return any(f"{reason.get('rule')}.".startswith(f"{rule.rstrip('.')}.") for reason in reasons)
