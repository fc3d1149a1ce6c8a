"""When two spellings name one URL: RFC 3986, sections 6.2.2 and 6.2.3."""

import re
import string
from urllib.parse import urlsplit

Target = tuple[str, str, int, str]
"""Scheme, host, port and path."""

_PORTS = {"http": 80, "https": 443}
_ORIGIN = re.compile(r"\Ahttps?://[\w.:\[\]-]+(?=[/?#]|\Z)", re.ASCII | re.IGNORECASE)
_VISIBLE = re.compile(r"[!-~]+")
_ESCAPE = re.compile(r"%([0-9A-Fa-f]{2})")
_UNRESERVED = frozenset(string.ascii_letters + string.digits + "-._~")


def folded(name: str) -> str:
    """A URL with its scheme and host in lower case. Any other name stays as it is."""
    return _ORIGIN.sub(lambda origin: origin[0].lower(), name)


def canonical(url: str) -> str:
    """As MCP spells a server's URI, and without the parts that may hold a secret."""
    parts = urlsplit(url)
    path = "" if parts.path == "/" else parts.path
    return folded(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}")


def target(url: str) -> Target | None:
    """What all spellings of an HTTP URL have in common. The query and fragment do not count."""
    if not (_ORIGIN.match(url) and _VISIBLE.fullmatch(url)):
        return None
    try:
        parts = urlsplit(url)
        port = _PORTS[parts.scheme] if parts.port is None else parts.port
    except ValueError:
        return None
    path = _without_dots(_ESCAPE.sub(_unescaped, parts.path))
    return (parts.scheme, parts.hostname, port, path) if parts.hostname else None


def _unescaped(escape: re.Match[str]) -> str:
    character = chr(int(escape[1], 16))
    return character if character in _UNRESERVED else escape[0].upper()


def _without_dots(path: str) -> str:
    kept: list[str] = []
    for segment in path.split("/")[1:]:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if path.endswith(("/.", "/..")):
        kept.append("")
    return "/" + "/".join(kept)
