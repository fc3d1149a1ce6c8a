"""What the detection rules share: a rule's form, and looks at what stands around a candidate."""

import re
from collections.abc import Callable, Sequence

from msgspec import Struct

Ranges = Sequence[tuple[int, int]]
Check = Callable[[bytes, int, int], Ranges]
"""Takes the text and a candidate's place in it, and returns the values there."""


class DetectionRule(Struct, frozen=True):
    """A pattern for one kind of value, and the check of what it matches."""

    kind: str
    pattern: str
    check: Check
    grouped: bool = False
    """The candidate is the pattern's first group, if it has one."""


_JOINED_BEFORE = re.compile(rb"(?<=\d[.]|[0-9A-Fa-f]-)")
_JOINED_AFTER = re.compile(rb"[.]\d|-[0-9A-Fa-f]{2}|-\d")
_NOT_DIGITS = bytes(set(range(256)) - set(b"0123456789"))


def digits_of(value: bytes) -> bytes:
    """Its digits, with nothing between them."""
    return value.translate(None, _NOT_DIGITS)


def is_joined(data: bytes, start: int, end: int) -> bool:
    """It is a part of something longer: a decimal, a version, a UUID."""
    return bool(_JOINED_BEFORE.match(data, start) or _JOINED_AFTER.match(data, end))


def follows(cue: re.Pattern[bytes], data: bytes, start: int) -> bool:
    """Whether the cue is in the few words before `start`, which it sees in lower case."""
    return cue.search(data[max(0, start - 48) : start].lower()) is not None


def standing_alone(shape: re.Pattern[bytes], data: bytes, start: int, end: int) -> Ranges:
    """The numbers of this shape in a field's value that are no part of a word or a longer one."""
    found = []
    while match := shape.search(data, start, end):
        first, last = match.span()
        in_a_word = data[last : last + 1].isalpha() or data[max(start, first - 1) : first].isalpha()
        if not in_a_word and not is_joined(data, first, last):
            found.append((first, last))
        start = last
    return found
