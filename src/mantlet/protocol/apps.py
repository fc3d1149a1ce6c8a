"""MCP Apps: pages that a server's tools bring along, and that call that server's tools."""

from collections.abc import Iterable

from mantlet.model import Json, object_at

SCHEME = "ui://"


def pages_of(tools: Iterable[Json]) -> set[str]:
    """The URIs of the Apps that these tools show. No list of resources need hold them."""
    uris = (
        _ui(tool).get("resourceUri") or object_at(tool, "_meta").get("ui/resourceUri")
        for tool in tools
    )
    return {uri for uri in uris if type(uri) is str}


def is_visible(tool: Json, to: str) -> bool:
    """Whether the `"app"` or the `"model"` may call it."""
    visibility = _ui(tool).get("visibility")
    return visibility is None or (type(visibility) is list and to in visibility)


def _ui(tool: Json) -> Json:
    return object_at(object_at(tool, "_meta"), "ui")
