"""The URIs that a server might take one URI for. Servers normalise differently, or not at all."""

import re
from collections.abc import Callable, Iterable
from urllib.parse import unquote

MAX_READINGS = 128
MAX_LENGTH = 8192

_PARTS = re.compile(r"((?:[A-Za-z][A-Za-z0-9+.-]*:)?)((?://[^/?#]*)?)([^?#]*)(.*)", re.DOTALL)
_BLANKS = "".join(map(chr, range(0x21)))
_MAX_DECODINGS = 8

Step = Callable[[str], str]


def _parts(uri: str) -> tuple[str, ...]:
    """Scheme, authority, path and the rest, each with its punctuation."""
    found = _PARTS.fullmatch(uri)
    return found.groups() if found else ("", "", uri, "")


def _on_path(change: Step) -> Step:
    def step(uri: str) -> str:
        scheme, authority, path, rest = _parts(uri)
        return scheme + authority + change(path) + rest

    return step


def _without_dots(path: str) -> str:
    kept: list[str] = []
    for segment in path.removeprefix("/").split("/"):
        dots = segment.lower().replace("%2e", ".")
        if dots == "..":
            del kept[-1:]
        elif dots != ".":
            kept.append(segment)
    return "/" * path.startswith("/") + "/".join(kept)


def _plain_authority(uri: str) -> str:
    scheme, authority, path, rest = _parts(uri)
    if scheme.lower() == "file:":
        return f"file:///{path.lstrip('/')}{rest}"
    host = re.sub(r":\d*$", "", authority[2:].rpartition("@")[2]).rstrip(".")
    return scheme + authority[:2] + host + path + rest


# These can lead to another resource, which then needs a permit of its own.
_REDIRECTS: tuple[Step, ...] = (
    unquote,
    lambda uri: re.sub(r"[\t\r\n]", "", uri).strip(_BLANKS),
    lambda uri: uri.replace("\\", "/"),
    _on_path(_without_dots),
    _on_path(lambda path: re.sub("/{2,}", "/", path)),
)
# These drop what a server may ignore. They matter only in getting round a `forbid`.
_TRIMS: tuple[Step, ...] = (
    lambda uri: uri.partition("#")[0],
    lambda uri: uri.partition("?")[0],
    _on_path(lambda path: path.rstrip("/")),
    _on_path(lambda path: path or "/"),
    _plain_authority,
)


def normal(uri: str) -> str:
    """The spelling that rules see: no percent-escapes, and scheme and host in lower case."""
    for _ in range(_MAX_DECODINGS):
        uri = unquote(uri)
    scheme, authority, path, rest = _parts(uri)
    user, at, host = authority.rpartition("@")
    return scheme.lower() + user + at + host.lower() + path + rest


def readings(uri: str) -> tuple[list[str], list[str]]:
    """The readings that each need a permit, and further ones that must not be forbidden."""
    if len(uri) > MAX_LENGTH:
        raise ValueError(f"the URI is longer than {MAX_LENGTH} characters")
    reached = _closure([uri], _REDIRECTS)
    needed = set(map(normal, reached))
    trimmed = _closure(reached, _TRIMS)
    return sorted(needed), sorted((trimmed | set(map(normal, trimmed))) - needed)


def _closure(start: Iterable[str], steps: tuple[Step, ...]) -> set[str]:
    """Whatever the steps lead to, in any order: the order changes where `..` ends up."""
    found = fresh = set(start)
    while fresh := {step(uri) for uri in fresh for step in steps} - found:
        found = found | fresh
        if len(found) > MAX_READINGS:
            raise ValueError("the URI can be read in too many ways")
    return found
