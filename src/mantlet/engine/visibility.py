"""What a caller can never use is not listed, and does not describe itself when it is refused."""

from collections.abc import Iterable
from typing import Literal

from mantlet.engine.judge import Judge
from mantlet.model import Call, Json, Refused, objects_at
from mantlet.protocol import revisions

Kind = Literal["tool", "prompt", "resource"]

_LISTS: dict[str, Kind] = {
    "tools/list": "tool",
    "prompts/list": "prompt",
    "resources/list": "resource",
    "resources/templates/list": "resource",
}
_USES: dict[str, Kind] = {"tools/call": "tool", "prompts/get": "prompt"}


def check(judge: Judge, call: Call) -> None:
    kind = _USES.get(call.method)
    if kind and judge.policy is not None and _is_hidden(judge, call, kind, call.name):
        judge.policy.authorize(call)


def check_news(judge: Judge, call: Call, params: Json) -> None:
    """A server may report a change to a part of what was subscribed to, and name that part."""
    if call.method == "notifications/resources/updated" and _is_hidden(
        judge, call, "resource", params.get("uri")
    ):
        raise Refused("policy.not_permitted", "the caller may not know of this resource.")


def listed(judge: Judge, call: Call, page: Json) -> Json:
    kind = _LISTS.get(call.method)
    if kind is None:
        return page
    if kind == "tool":
        judge.servers[call.server].note_listed(page)
    _, member, key = revisions.LISTS[call.method]
    items = objects_at(page, member)
    if kind != "resource" and judge.policy is not None:
        names, is_last = (str(item.get(key)) for item in items), page.get("nextCursor") is None
        judge.coverage.note_listed(judge.policy, call.server, kind, names, is_last=is_last)
    shown = [item for item in items if not _is_hidden(judge, call, kind, item.get(key))]
    if kind == "resource":
        note_resources(judge, call, (str(item.get(key)) for item in shown))
    return {**page, member: shown}


def note_resources(judge: Judge, call: Call, uris: Iterable[str]) -> None:
    """The caller may read these, so the operator is told if record rules pass them by."""
    covers = judge.servers[call.server].resources.covers
    judge.coverage.note_uncovered(call.server, (uri for uri in uris if not covers(uri)))


def _is_hidden(judge: Judge, call: Call, kind: Kind, name: object) -> bool:
    if judge.policy is None or judge.mode(call) == "report":
        return False
    return not judge.policy.could_see(call.caller, call.server, kind, str(name))
