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
_BITS = re.compile(r"_([a-z2-7]{26})>\Z")
_BYTES, _LETTERS = 16, 26
_LETTER_OF = b"abcdefghijklmnopqrstuvwxyz234567" * 8
_LAST_LETTER_OF = _LETTER_OF[::4][:8] * 32
"""The last letter has three bits of its token, and two zeros."""


class Value(Struct, frozen=True, gc=False, cache_hash=True):
    """A private value that a token stands for."""

    kind: str
    text: str
    """Exactly as it stood, escapes and all."""
    bare: bool = False
    """It was a JSON number, and its token stands in quotes that are not its own."""


def mint(kind: str) -> str:
    """128 random bits."""
    random = base64.b32encode(secrets.token_bytes(_BYTES)).decode().rstrip("=").lower()
    return f"<{MARK}{kind.upper()}_{random}>"


def spelled(kind: str, bits: bytes) -> list[str]:
    """A token for each 128 bits, in base 32 as `mint` writes them, but ten times as fast."""
    opening = f"<{MARK}{kind.upper()}_".encode()
    blank = opening + bytes(_LETTERS) + b">\n"
    lines, number = bytearray(blank * (len(bits) // _BYTES)), int.from_bytes(bits)
    shifted = [(number >> by).to_bytes(len(bits)) for by in range(8)]
    for letter in range(_LETTERS):  # that letter of every token at once
        last_bit = min(5 * letter + 4, 8 * _BYTES - 1)
        column = shifted[7 - last_bit % 8][last_bit // 8 :: _BYTES]
        table = _LETTER_OF if letter < _LETTERS - 1 else _LAST_LETTER_OF
        lines[len(opening) + letter :: len(blank)] = column.translate(table)
    return lines.decode().splitlines()


def bits_of(token: str) -> bytes | None:
    """Its 128 bits, if it has the form of a token."""
    found = _BITS.search(token)
    return found and base64.b32decode(f"{found[1]}======", casefold=True)


def mask(kind: str) -> str:
    return f"<{MARK}{kind.upper()}_MASKED>"


def is_mask(stand_in: str) -> bool:
    """Whether it is a mask, and so no token."""
    return stand_in.endswith("_MASKED>")


def fingerprint(text: str) -> str:
    """The same for the spellings that a server may give a value as it echoes it."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    if _NUMBER.fullmatch(folded):
        return "".join(filter(str.isalnum, folded))
    return folded if "@" in folded else text
