"""Visits each piece of text in a message, with the name of the field that it stands in."""

import base64
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from mantlet.model import Json

Visit = Callable[[Any, str], Any]
"""Takes a string or a number and its field's name, and returns what is to stand there."""

_OPAQUE = frozenset(
    {"requestState", "nextCursor", "cursor", "progressToken", "taskId", "elicitationId"}
    | {"resultType", "traceparent", "tracestate", "io.modelcontextprotocol/subscriptionId"}
)
"""The protocol's own handles, which must come back as they went."""
_PROTOCOL_KEYS = frozenset(
    {"content", "contents", "messages", "resource", "resources", "resourceTemplates", "_meta"}
    | {"result", "error", "task", "tasks", "params"}
    | {"type", "text", "uri", "name", "title", "mimeType", "role", "method", "message", "code"}
    | {"io.modelcontextprotocol/related-task", "io.modelcontextprotocol/serverInfo"}
)
"""Below any other key, such as `structuredContent`, all is data and nothing is exempt."""
_SCALARS = frozenset({str, int, Decimal, float})
_HEADINGS = ("columns", "headers", "header", "fields")
_CONTROL = re.compile(r"[\x00-\x08]")


def walk(message: Json, visit: Visit) -> Json:
    """A copy of `message` with whatever `visit` replaces. Two walks visit in the same order."""
    walked: Json = _protocol(message, visit)
    return walked


def _protocol(value: Any, visit: Visit) -> Any:
    if type(value) is list:
        return [_protocol(item, visit) for item in value]
    if type(value) is not dict:
        return visit(value, "") if type(value) is str else value
    walked = {}
    for key, member in value.items():
        if (key in _OPAQUE and type(member) in (str, int)) or (
            key == "data" and value.get("type") in ("image", "audio")
        ):
            walked[key] = member
        elif key == "blob" and type(member) is str:
            walked[key] = _blob(member, visit)
        elif key in ("inputRequests", "inputResponses") and type(member) is dict:
            walked[key] = {name: _protocol(it, visit) for name, it in member.items()}
        elif key not in _PROTOCOL_KEYS:
            walked[_key(key, walked, visit)] = _data(member, key, visit)
        else:
            walked[key] = _protocol(member, visit)
    return walked


def _data(value: Any, field: str, visit: Visit, heading: list[str] | None = None) -> Any:
    kind = type(value)
    if kind in _SCALARS:
        return visit(value, field)
    if kind is dict:
        heading = next(filter(None, (_names(value.get(key)) for key in _HEADINGS)), None)
        walked: Json = {}
        for key, it in value.items():
            is_blob = key == "blob" and type(it) is str  # servers copy their content blocks here
            member = _blob(it, visit) if is_blob else _data(it, key, visit, heading)
            walked[_key(key, walked, visit)] = member
        return walked
    if kind is not list:
        return value
    # Rows are lists too. Their columns are named beside them, or in the first row.
    titles = None if heading or not value else _names(value[0])
    heading = heading or titles
    return [
        [_data(cell, name, visit) for cell, name in zip(row, heading, strict=True)]
        if heading and type(row) is list and len(row) == len(heading) and (n or not titles)
        else _data(row, field, visit)
        for n, row in enumerate(value)
    ]


def _key(key: str, taken: Json, visit: Visit) -> str:
    """Masks make different keys alike, and no member may be lost to that."""
    visited = str(visit(key, ""))
    return f"{visited} ({len(taken) + 1})" if visited in taken else visited


def _names(row: Any) -> list[str] | None:
    if type(row) is not list:
        return None
    names = [cell.get("name") if type(cell) is dict else cell for cell in row]
    return [str(name) for name in names] if all(type(name) is str for name in names) else None


def _blob(encoded: str, visit: Visit) -> Any:
    """A blob that is text is scanned as text, whatever type it claims."""
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        return visit(encoded, "")
    encoding = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(data[:2], "utf-8")
    try:
        text = data.decode(encoding)
    except ValueError:
        text = data.decode(encoding := "latin-1")  # keeps every byte of any older code page
    visited = text if _CONTROL.search(text) else visit(text, "")
    return encoded if visited == text else base64.b64encode(visited.encode(encoding)).decode()
