"""Visits each piece of text in a message, with the name of the field that it stands in."""

import base64
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from mantlet.model import Json

Visit = Callable[[Any, str], Any]
"""Takes a string or a number and its field's name, and returns what is to stand there."""
Skip = Callable[[Json], bool]
"""Takes an object in a long list, and says whether `visit` would leave all of it as it is."""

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
HEADINGS = ("columns", "headers", "header", "fields")
_CONTROL = re.compile(r"[\x00-\x08]")
_BEYOND_LATIN_1 = re.compile(r"[^\x00-\xff]+")
_LONG_LIST = 16


def walk(message: Json, visit: Visit, skip: Skip | None = None) -> Json:
    """A copy of `message` with whatever `visit` replaces. A key may be visited only once."""
    walked: Json = _Walk(visit).protocol(message, skip)
    return walked


def has_few_values(message: Json, most: int) -> bool:
    """It looks at no more than `most` of them."""
    level: list[Any] = [message]
    while level:
        parents = [item for item in level if type(item) in (dict, list)]
        most -= sum(map(len, parents))
        if most < 0:
            return False
        level = [
            child
            for parent in parents
            for child in (parent.values() if type(parent) is dict else parent)
        ]
    return True


class _Walk:
    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        self._keys: dict[str, str] = {}

    def protocol(self, value: Any, skip: Skip | None) -> Any:
        if type(value) is list:
            return [self.protocol(item, skip) for item in value]
        if type(value) is not dict:
            return self._visit(value, "") if type(value) is str else value
        walked: Json = {}
        for key, member in value.items():
            if (key in _OPAQUE and type(member) in (str, int)) or (
                key == "data" and value.get("type") in ("image", "audio")
            ):
                walked[key] = member
            elif key == "blob" and type(member) is str:
                walked[key] = _blob(member, self._visit)
            elif key in ("inputRequests", "inputResponses") and type(member) is dict:
                walked[key] = {name: self.protocol(inner, skip) for name, inner in member.items()}
            elif key not in _PROTOCOL_KEYS:
                walked[self._key(key, walked)] = self._data(member, key, skip)
            else:
                walked[key] = self.protocol(member, skip)
        return walked

    def _data(
        self, value: Any, field: str, skip: Skip | None, heading: list[str] | None = None
    ) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return self._visit(value, field)
        if kind is list:
            return self._rows(value, field, skip, heading)
        if kind is not dict:
            return value
        heading = None
        if not value.keys().isdisjoint(HEADINGS):
            heading = next(filter(None, (_names(value.get(key)) for key in HEADINGS)), None)
        walked: Json = {}
        visit, keys = self._visit, self._keys
        for key, child in value.items():
            if type(child) not in _SCALARS:
                member = self._data(child, key, skip, heading)
            elif key == "blob" and type(child) is str:  # servers copy their content blocks here
                member = _blob(child, visit)
            else:
                member = visit(child, key)
            if (visited := keys.get(key)) is None or visited in walked:
                visited = self._key(key, walked)
            walked[visited] = member
        return walked

    def _rows(
        self, rows: list[Any], field: str, skip: Skip | None, heading: list[str] | None
    ) -> list[Any]:
        """Rows may be lists too. Their columns are named beside them, or in the first row."""
        titles = None if heading or not rows else _names(rows[0])
        heading = heading or titles
        # What is within a row is not offered again, or nesting would multiply the work.
        here, below = (skip, None) if len(rows) >= _LONG_LIST else (None, skip)
        return [
            [self._data(cell, name, below) for cell, name in zip(row, heading, strict=True)]
            if heading and type(row) is list and len(row) == len(heading) and (n or not titles)
            else row
            if here and type(row) is dict and here(row)
            else self._data(row, field, below)
            for n, row in enumerate(rows)
        ]

    def _key(self, key: str, taken: Json) -> str:
        """Masks make different keys alike, and no member may be lost to that."""
        visited = self._keys[key] = str(self._visit(key, ""))
        while visited in taken:
            visited += f" ({len(taken) + 1})"
        return visited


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
    if visited == text:
        return encoded
    if encoding == "latin-1":  # a restored value may hold any character, which then goes as UTF-8
        visited = _BEYOND_LATIN_1.sub(lambda match: match[0].encode().decode(encoding), visited)
    return base64.b64encode(visited.encode(encoding)).decode()
