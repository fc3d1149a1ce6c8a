"""Reads what a server's WWW-Authenticate header asks for: RFC 9110, section 11.6.1."""

import re

from msgspec import Struct

from mantlet.config.oauth import SCOPE

_WORD = r"[\w!#$%&'*+.^`|~-]+"
_PART = re.compile(rf'({_WORD})(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?', re.ASCII)
_LONGEST = 8192


class Challenge(Struct, frozen=True):
    """The parameters of a Bearer challenge."""

    resource_metadata: str = ""
    scopes: tuple[str, ...] = ()
    error: str = ""


def bearer_challenge(header: str) -> Challenge | None:
    """`None` if the header offers only other schemes."""
    schemes: dict[str, dict[str, str]] = {}
    current: dict[str, str] = {}
    for part in _PART.finditer(header[:_LONGEST]):
        name, quoted, bare = part.groups()
        if quoted is None and bare is None:
            current = schemes.setdefault(name.lower(), {})
        else:
            current.setdefault(name.lower(), bare or re.sub(r"\\(.)", r"\1", quoted or ""))
    if (found := schemes.get("bearer")) is None:
        return None
    scopes = scopes_in(found.get("scope", ""))
    return Challenge(found.get("resource_metadata", ""), scopes, found.get("error", ""))


def scopes_in(text: str) -> tuple[str, ...]:
    """The well-formed scopes in a list with spaces between them, each once."""
    return tuple(dict.fromkeys(word for word in text.split() if re.fullmatch(SCOPE, word)))
