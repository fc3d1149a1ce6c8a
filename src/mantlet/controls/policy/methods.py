"""What an MCP request is about."""

from typing import Literal

from mantlet.model import Call, Resource

Offer = Literal["tool", "prompt", "resource"]

_ABOUT: dict[str, Offer] = {
    "tools/call": "tool",
    "prompts/get": "prompt",
    "resources/read": "resource",
    "resources/subscribe": "resource",
}
# Lists are filtered item by item, and a task was judged as the call that started it.
_ABOUT_NOTHING = frozenset(
    {
        "initialize",
        "logging/setLevel",
        "ping",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "resources/unsubscribe",
        "server/discover",
        "subscriptions/listen",
        "tools/list",
    }
)


def offered(server: str, kind: Offer, name: str) -> Resource:
    return Resource(kind, f"{server}/{name}", "call" if kind == "tool" else "read")


def subject_of(call: Call) -> Resource | None:
    """The tool, prompt or resource that a call is about. An unknown method counts as a tool."""
    if kind := _ABOUT.get(call.method):
        return offered(call.server, kind, call.name)
    if call.method in _ABOUT_NOTHING or call.method.startswith("tasks/"):
        return None
    if call.method == "completion/complete":
        match call.params.get("ref"):
            case {"type": "ref/prompt", "name": str(name)}:
                return offered(call.server, "prompt", name)
            case {"type": "ref/resource", "uri": str(uri)}:
                return offered(call.server, "resource", uri)
    return offered(call.server, "tool", call.method)
