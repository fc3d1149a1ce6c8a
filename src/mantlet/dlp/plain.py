"""Text as a reader sees it, with the way back to how it was written."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property, lru_cache

_ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"f": b"\f", b'"': b'"', b"/": b"/"}
_SHORT = 256
_DASHES = "\u2010\u2011\u2012\u2013\u2212"
_FILLERS = "\u034f\u3164\uffa0" + "".join(map(chr, range(0xFE00, 0xFE10)))

# JSON within JSON doubles its backslashes, so a run of any length opens one escape.
_ESCAPE = re.compile(
    rb'\\\\*+(?:u[dD][89abAB]\w\w\\++u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4}|[nrtbf"/])?'
)
_CHARACTER = re.compile(
    rb"\xc2[\xa0\xad]|\xcd\x8f|\xd8\x9c|\xe1\xa0\x8e|\xe2[\x80\x81].|\xe2\x88\x92"
    rb"|\xe3\x80\x80|\xe3\x85\xa4|\xef[\xb8\xb9\xbb-\xbe].|\xf0\x9d..|\xf3\xa0.."
)
_DISGUISE = re.compile(_ESCAPE.pattern + b"|" + _CHARACTER.pattern)
_ASCII = bytes(range(128))
_CONTINUES = bytes(0x80 <= byte < 0xC0 for byte in range(256))
"""Turns each byte that continues a character into 1, and any other into 0."""
_FEW_CHARACTERS = 8


def unmasked(raw: bytes) -> bytes:
    """Decodes JSON escapes, narrows full-width characters and drops invisible ones."""
    if raw.isascii() and b"\\" not in raw:
        return raw
    return _DISGUISE.sub(_replacement, raw) if len(raw) <= _SHORT else _unmasked_in_bulk(raw)


def _unmasked_in_bulk(data: bytes) -> bytes:
    """The same, without trying the pattern at each byte and calling back for each match."""
    if b"\\" in data:
        while len(shorter := data.replace(b"\\\\", b"\\")) < len(data):
            data = shorter
        data = _ESCAPE.sub(_replacement, data.replace(b'\\"', b'"').replace(b"\\n", b"\n"))
    found = set() if data.isascii() else set(_CHARACTER.findall(data.translate(None, _ASCII)))
    changed = [spelling for spelling in found if _meaning(spelling) != spelling]
    if len(changed) > _FEW_CHARACTERS:
        return _CHARACTER.sub(_replacement, data)
    for written in changed:
        data = data.replace(written, _meaning(written))
    return data


def _replacement(found: re.Match[bytes]) -> bytes:
    return _meaning(found[0].lstrip(b"\\"))


@lru_cache(maxsize=4096)
def _meaning(written: bytes) -> bytes:
    if not written or written in _ESCAPES:
        return _ESCAPES.get(written, b"\\")
    try:
        if written.startswith(b"u"):
            character = bytes.fromhex(written.translate(None, b"\\u").decode()).decode("utf-16-be")
        else:
            character = written.decode()
    except ValueError:
        return b"?"
    if character in _FILLERS or unicodedata.category(character) == "Cf":
        return b""
    narrow = "-" if character in _DASHES else unicodedata.normalize("NFKC", character)
    return (narrow if len(narrow) == 1 and narrow.isascii() else character).encode()


class Plain:
    """`data` is what the rules read. Both it and `raw` are UTF-8."""

    def __init__(self, text: str) -> None:
        self.raw = text.encode(errors="replace")
        self.data = unmasked(self.raw)

    @cached_property
    def has_escaped_quotes(self) -> bool:
        """Whether any quote in `data` is written as more than the quote itself."""
        return self.data is not self.raw and (
            b'\\"' in self.raw or any(self.data.count(q) != self.raw.count(q) for q in (b'"', b"'"))
        )

    def raw_range(self, start: int, end: int) -> tuple[int, int]:
        """Whole escapes only, and no invisible character at either edge."""
        if self.data is self.raw:
            return start, end
        starts, edits = self._edits
        after, _, raw_after = edits[bisect_right(starts, end - 1) - 1]
        if after <= start:  # as for most values, which are written as they are read
            return raw_after + start - after, raw_after + end - after
        return self._source(start)[0], self._source(end - 1)[1]

    def written(self, offset: int) -> bytes:
        """How the character at `offset` is spelled, which tells one depth of quote from another."""
        start, end = self.raw_range(offset, offset + 1)
        return self.raw[start:end]

    def characters(self, raw_offsets: Iterable[int]) -> dict[int, int]:
        counted: dict[int, int] = {}
        count_in, position, continuing = self.raw.translate(_CONTINUES).count, 0, 0
        for offset in sorted(raw_offsets):
            continuing += count_in(1, position, offset)
            counted[offset], position = offset - continuing, offset
        return counted

    def _source(self, offset: int) -> tuple[int, int]:
        starts, edits = self._edits
        end, raw_start, raw_end = edits[bisect_right(starts, offset) - 1]
        if offset < end:
            return raw_start, raw_end
        return raw_end + offset - end, raw_end + offset - end + 1

    @cached_property
    def _edits(self) -> tuple[list[int], list[tuple[int, int, int]]]:
        starts, edits, lost = [0], [(0, 0, 0)], 0
        for found in _DISGUISE.finditer(self.raw):
            start, end = found.span()
            starts.append(start - lost)
            lost += end - start - len(_replacement(found))
            edits.append((end - lost, start, end))
        return starts, edits
