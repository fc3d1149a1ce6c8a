"""From an MCP method to the kind of request that the engine judges."""

from mantlet.model import Admission, Caller, Json, Kind, Request, object_at
from mantlet.protocol import revisions

_KINDS: dict[str, Kind] = {
    "tools/call": "tool",
    "prompts/get": "prompt",
    "resources/read": "resource",
    "resources/subscribe": "subscription",
    "tasks/get": "task_read",
    "tasks/result": "task_read",
    "tasks/cancel": "task_cancel",
    "ping": "ping",
    "logging/setLevel": "session",
    "resources/unsubscribe": "session",
    "subscriptions/listen": "session",
    **dict.fromkeys(revisions.ROUTINE, "listing"),
}
_COMPLETIONS: dict[str, Kind] = {
    "ref/prompt": "prompt_completion",
    "ref/resource": "resource_completion",
}


def kind_of(method: str, params: Json) -> Kind:
    """What a request of this method does."""
    if method in _KINDS:
        return _KINDS[method]
    if method == "completion/complete":
        return _COMPLETIONS.get(str(object_at(params, "ref").get("type")), "other")
    return "task_input" if method.startswith("tasks/") else "other"


def new_request(
    caller: Caller,
    server: str,
    method: str,
    name: str,
    params: Json,
    definition: Json | None = None,
    origin: Admission | None = None,
) -> Request:
    """A client's request. A completion is named after what it completes."""
    kind = kind_of(method, params)
    if kind in _COMPLETIONS.values():
        name = str(params["ref"].get("name" if kind == "prompt_completion" else "uri"))
    return Request(caller, server, kind, name, params, definition, method, origin)


def new_notice(
    caller: Caller, server: str, method: str, origin: Admission | None = None
) -> Request:
    """What a server says unasked. That a list has changed says no more than a list does."""
    kind: Kind = "listing" if method in revisions.LIST_CHANGES else "notice"
    return Request(caller, server, kind, "", {}, None, method, origin)
