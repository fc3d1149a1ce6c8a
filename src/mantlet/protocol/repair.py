"""Mends a server's message that strict parsing has refused. The outcome is parsed strictly again.

Nothing here sees a tidy message, or anything that a client sent.
"""

import json
import re
from typing import Any

import msgspec

from mantlet.model import Json, Refused, object_at
from mantlet.protocol import strict

_BOM = b"\xef\xbb\xbf"
# An escaped backslash and a whole pair are matched only so that they are stepped over.
_SURROGATES = re.compile(
    rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
)
_HALF = re.compile(r"[\ud800-\udfff]")
_MESSAGE_START = re.compile(rb'\[? ?\{ ?"(?:jsonrpc|id|result|error|method|params)" ?:')
_DEFINITIONS = {"tools": "tool", "prompts": "prompt"}
_RESOURCES = {"resources": "resource", "resourceTemplates": "resource template"}
_NO_JSON = msgspec.Raw(b"?")


def mended(data: bytes) -> tuple[bytes, list[str]]:
    """The message without what can be spared, and a name for each item taken out of a list."""
    # A definition is pinned and obeyed, so it is passed on as it was written or not at all.
    data, definitions = _without_unreadable(data.removeprefix(_BOM), _DEFINITIONS)
    data, resources = _without_unreadable(_with_whole_characters(data), _RESOURCES)
    return data, definitions + resources


def message_start(line: bytes) -> int:
    """Where a message begins behind text that lacked its newline, or else 0."""
    found = _MESSAGE_START.search(line)
    return found.start() if found else 0


def is_complete(data: bytes) -> bool:
    """Whether a lenient parser reads it to its end, as it would not a log's excerpt."""
    try:
        json.loads(data.decode(errors="replace"), parse_int=str, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def _with_whole_characters(data: bytes) -> bytes:
    """Half a character, in UTF-8 or as an escape, becomes U+FFFD."""
    data = data.decode(errors="replace").encode()
    return _SURROGATES.sub(lambda found: rb"\ufffd" if found[1] else found[0], data)


def _without_unreadable(data: bytes, lists: dict[str, str]) -> tuple[bytes, list[str]]:
    if not any(f'"{member}"'.encode() in data for member in lists):
        return data, []
    try:
        body = json.loads(
            data.decode(errors="surrogateescape"),
            object_pairs_hook=_object,
            parse_int=msgspec.Raw,
            parse_float=msgspec.Raw,
            parse_constant=msgspec.Raw,
            strict=False,
        )
        names = []
        for message in body if type(body) is list else [body]:
            result = object_at(message, "result") if type(message) is dict else {}
            for member, kind in lists.items():
                if type(items := result.get(member)) is list:
                    result[member] = []
                    for item in items:
                        if _is_readable(item):
                            result[member].append(item)
                        else:
                            names.append(f"the {kind} {_name_of(item)}")
        return (strict.dumps(_repaired(body)), names) if names else (data, [])
    except (ValueError, RecursionError):
        return data, []


def _repaired(value: Any) -> Any:
    """Half a character beside the list must not keep the rest from being written again."""
    if type(value) is dict:
        return {key: _repaired(member) for key, member in value.items()}
    if type(value) is list:
        return list(map(_repaired, value))
    return _HALF.sub("\ufffd", value) if type(value) is str else value


def _object(members: list[tuple[str, Any]]) -> Json:
    """A key that appears twice gets a value that strict parsing refuses."""
    found: Json = {}
    for key, value in members:
        found[key] = _NO_JSON if key in found else value
    return found


def _is_readable(item: Any) -> bool:
    try:
        strict.loads(strict.dumps([[[item]]]))  # as deep as it stands in its message
    except (Refused, ValueError):
        return False
    return True


def _name_of(item: Any) -> str:
    name = item.get("name") if type(item) is dict else None
    return ascii(name[:128]) if type(name) is str else "without a name"
