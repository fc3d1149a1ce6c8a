"""Where a call sends, and whether the operator trusts that.

A destination is text whose first `@`, `/` or `:` tells its kind, so none can pass for another:

    example.com         a host
    ops@example.com     an address
    chat:#general       any other value, which means something to its own server alone
    mail/send           the tool itself, where nothing more is known

The model writes these values. What a server might read differently from us is not taken apart.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from mantlet.config import profiles
from mantlet.config.settings import PlainArgument, ServerSettings, ToolSettings
from mantlet.guards.contract import GuardSettings
from mantlet.guards.url.settings import UrlArgument
from mantlet.model import Json, Request, object_at, tool_of
from mantlet.protocol import strict

_RECIPIENT = re.compile(
    r"(?:to|b?cc|(?:reply|forward|send|mail)to|recipients?|attendees?)"
    r"(?:recipients?|address(?:es)?|e?mails?|list)?"
    r"|channel(?:id)?|(?:webhook|callback|endpoint)(?:ur[il])?|url"
)
_DOMAIN = r"[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*"
# No `%`, `!` or quotes, by which a trusted domain would relay to another.
_ADDRESS = rf"[A-Za-z0-9._+'-]+@{_DOMAIN}"
_DISPLAY_NAME = r"""(?:"[\w .,'()-]*" *|\w[\w .'-]*)?"""
_MAILBOX = re.compile(rf" *(?:({_ADDRESS})|{_DISPLAY_NAME}<({_ADDRESS})>) *(?:[,;] *|\Z)")
_URL = re.compile(rf"https?://({_DOMAIN})(?::[0-9]+)?(?:/[A-Za-z0-9._~%/?&=+#'-]*)?")
_SEGMENT = re.compile(r"(?!\.+\Z)[A-Za-z0-9._-]+")
_SEPARATOR = re.compile(r"[@/:]")
_SCHEMA_DEPTH = 4
MAX_DECLARED = 32
"""Recipient fields of a schema. The arguments are searched once for each."""

Path = tuple[str, ...]
Guards = dict[str, GuardSettings | PlainArgument]


class Addressing:
    """Reads the destinations out of one tool's arguments."""

    def __init__(self, server: ServerSettings, tool: str, schema: Json) -> None:
        self._defaults = {
            key: member["default"]
            for key, member in object_at(schema, "properties").items()
            if type(member) is dict and "default" in member
        }
        declared = list(islice(_declared_recipients(schema, _SCHEMA_DEPTH), MAX_DECLARED + 1))
        guards = _guards(server, tool, schema)
        names, self._is_guessed = _names(server, tool, schema, guards, declared[:MAX_DECLARED])
        # The URL guard puts the hosts of these among the resources.
        urls = {name for name, guard in guards.items() if isinstance(guard, UrlArgument)}
        names = [name for name in names if name not in urls]
        self._declared_urls = urls.intersection(object_at(schema, "properties"))
        self._is_partial = self._is_guessed and len(declared) > MAX_DECLARED
        self._places = [[_path(part) for part in name.split("/")] for name in names]

    def of(self, request: Request) -> list[str]:
        arguments = self._defaults | {k: v for k, v in request.arguments.items() if v is not None}
        found = [target for place in self._places for target in _at(request, arguments, place)]
        if self._is_partial:
            found.append(tool_of(request))
        others = {key: value for key, value in arguments.items() if key not in self._declared_urls}
        guessed = _recipients(others, []) if self._is_guessed else ()
        # The server may ignore an argument that it does not declare, so such a one can add a
        # destination but cannot stand in for the tool.
        if more := [target for value in guessed for target in _read(request, value)]:
            found = (found or [tool_of(request)]) + more
        return list(dict.fromkeys(found))


class TrustedDestinations:
    """The destinations to which a call may send without a person."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = frozenset(
            entry if _kind(entry) in ("/", ":") else entry.lower() for entry in entries
        )
        self._longest = max(map(len, self._entries), default=1)

    def __contains__(self, destination: str) -> bool:
        return not self._entries.isdisjoint(_covering(destination, self._longest))


def _covering(destination: str, longest: int) -> Iterator[str]:
    """Each entry that would trust `destination`."""
    yield destination
    kind = _kind(destination)
    if kind == "@":
        yield "*@" + destination.partition("@")[2]
    elif kind == ":":
        parent, slash, last = destination.rpartition("/")
        if slash and _SEGMENT.fullmatch(last):
            yield parent + "/*"
    elif not kind:
        parent = destination[-longest:]  # no entry reaches further, and a host can be megabytes
        while parent := parent.partition(".")[2]:
            yield "*." + parent


def _kind(destination: str) -> str:
    separator = None if destination.startswith("[") else _SEPARATOR.search(destination)
    return separator[0] if separator else ""


def _is_declared(name: str, schema: Json) -> bool:
    properties = object_at(schema, "properties")
    return all(part.partition(".")[0] in properties for part in name.split("/"))


def _guards(server: ServerSettings, tool: str, schema: Json) -> Guards:
    own, general = server.tools.get(tool), server.tools.get("*")
    shared = {k: v for k, v in (general.args if general else {}).items() if _is_declared(k, schema)}
    return profiles.laid_over(ToolSettings(args=shared), own).args if own else shared


def _names(
    server: ServerSettings, tool: str, schema: Json, guards: Guards, declared: list[str]
) -> tuple[list[str], bool]:
    """The arguments that hold destinations, and whether we had to guess them."""
    own, general = server.tools.get(tool), server.tools.get("*")
    if own and own.destinations is not None:
        return list(own.destinations), False
    usual = (general and general.destinations) or ()
    if names := [name for name in usual if _is_declared(name, schema)]:
        return names, False
    return [name for name, guard in guards.items() if guard.restore] + declared, True


def _declared_recipients(schema: Json, depth: int) -> Iterator[str]:
    properties = object_at(object_at(schema, "items") or schema, "properties")
    for key in properties:
        if _RECIPIENT.fullmatch(_folded(key)):
            yield key
        elif depth:
            inner = _declared_recipients(object_at(properties, key), depth - 1)
            yield from (f"{key}.{name}" for name in inner)


def _recipients(value: Any, found: list[Any]) -> list[Any]:
    """This and `_flat` add to one list, as a generator would pass each item up every level."""
    if type(value) is list:
        for item in value:
            _recipients(item, found)
    elif type(value) is dict:
        for key, member in value.items():
            if _RECIPIENT.fullmatch(_folded(key)):
                found.append(member)
            else:
                _recipients(member, found)
    return found


def _flat(value: Any, found: list[Any]) -> list[Any]:
    if type(value) is list:
        for item in value:
            _flat(item, found)
    else:
        found.append(value)
    return found


def _folded(key: str) -> str:
    """Some servers take `BCC` for `bcc`."""
    return key.casefold().replace("_", "").replace("-", "")


def _path(name: str) -> Path:
    return tuple(name.split("."))


def _values(value: Any, path: Path, *, exact: bool = False) -> Iterator[Any]:
    if not path or type(value) not in (dict, list):
        # In place of an object there may be JSON in a string, which the server decodes.
        yield from () if value in (None, "", []) else (value,)
    elif type(value) is list:
        for item in _flat(value, []):
            yield from _values(item, path, exact=exact)
    else:
        whole, first = ".".join(path), _folded(path[0])
        for key, member in value.items():
            if key == whole:
                yield from _values(member, ())
            elif key == path[0] or (not exact and _folded(key) == first):
                yield from _values(member, path[1:], exact=exact)


def _at(request: Request, arguments: Json, place: list[Path]) -> Iterator[str]:
    parts = [list(_values(arguments, path)) for path in place]
    if not any(parts):
        return
    if not all(list(_values(arguments, path, exact=True)) for path in place):
        yield tool_of(request)  # a part is missing, or spelt so that the server may not see it
    if len(place) == 1:
        yield from (target for value in parts[0] for target in _read(request, value))
    elif all(
        len(part) == 1 and type(part[0]) is str and _SEGMENT.fullmatch(part[0]) for part in parts
    ):
        yield f"{request.server}:{'/'.join(part[0] for part in parts)}"
    elif all(parts):
        yield _opaque(request, parts)


def _read(request: Request, value: Any) -> Iterator[str]:
    if type(value) is list:
        yield from (target for item in _flat(value, []) for target in _read(request, item))
    elif value is None or value == "":
        return
    elif type(value) is not str:
        yield _opaque(request, value)
    elif url := _URL.fullmatch(value):
        yield url[1].lower()
    else:
        yield from _addresses(value) or [f"{request.server}:{value}"]


def _addresses(text: str) -> list[str]:
    """Nothing, unless all of `text` is a plain list of mailboxes."""
    found, at = [], 0
    while at < len(text):
        if not (mailbox := _MAILBOX.match(text, at)):
            return []
        found.append((mailbox[1] or mailbox[2]).lower())
        at = mailbox.end()
    return found


def _opaque(request: Request, value: Any) -> str:
    return f"{request.server}:{strict.dumps(value).decode()}"
