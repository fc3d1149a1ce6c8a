"""What stands in a private value's place, and how to recognise it."""

import base64
import re
import secrets
import unicodedata

from msgspec import Struct

MARK = "REDACTED_"
LOOK_ALIKE = "text"
"""The kind of a server's own text that reads like a token. It is tokenized like any value, so that
writing it back restores it."""

PLACEHOLDER = re.compile(
    r"<REDACTED_[A-Z][A-Z0-9_]{0,40}_(?:MASKED|(?=[A-Z]{0,15}[a-z0-9]|[A-Z]{16})[A-Za-z0-9]{4,64})>"
    r"|REDACTED_[A-Z][A-Z0-9_]{0,40}_[a-z2-7]{26}"  # a token whose brackets were lost or escaped
)
_NUMBER = re.compile(r"(?:[a-z]{2}\d\d[a-z\d ]{8,40}|[\d\s+().-]*\d[\s)]*)")
"""An IBAN or another number, in which separators mean nothing."""


class Value(Struct, frozen=True, gc=False):
    """A private value that a token stands for."""

    kind: str
    text: str
    """Exactly as it stood, escapes and all."""
    bare: bool = False
    """It was a JSON number, and its token stands in quotes that are not its own."""


def mint(kind: str) -> str:
    """128 random bits."""
    random = base64.b32encode(secrets.token_bytes(16)).decode().rstrip("=").lower()
    return f"<{MARK}{kind.upper()}_{random}>"


def mask(kind: str) -> str:
    return f"<{MARK}{kind.upper()}_MASKED>"


def fingerprint(text: str) -> str:
    """The same for the spellings that a server may give a value as it echoes it."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    if _NUMBER.fullmatch(folded):
        return "".join(filter(str.isalnum, folded))
    return folded if "@" in folded else text
