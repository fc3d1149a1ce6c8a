"""Turns the ranges that rules have found into spans that can be replaced."""

import re
from itertools import islice

from mantlet.dlp import Span
from mantlet.dlp.plain import Plain, unmasked

Found = tuple[str, int, int]

_JSON_OPENS = re.compile(rb'\s*(?:\{\s*"|\[\s*["{\[]|")')
_STRING = re.compile(rb'(?s)"(?:[^"\\]|\\.?|)*+"?')
_BETWEEN_QUOTES = re.compile(rb'(?s)((?:[^"\\]|\\.?|)*+)"?')


def within_strings(plain: Plain, found: list[Found]) -> list[Found]:
    """As ranges of the raw text. In JSON, a value ends where its string does."""
    raw = plain.raw
    if plain.data is not raw:
        found = [(kind, *plain.raw_range(start, end)) for kind, start, end in found]
    if not _JSON_OPENS.match(raw) or not any(b'"' in raw[start:end] for _, start, end in found):
        return found
    openings = {string.start() for string in _STRING.finditer(raw)}
    cut: list[Found] = []
    for kind, start, end in found:
        parts = _BETWEEN_QUOTES.finditer(raw, start + (start in openings), end)
        # Only a value of several lines goes on in the strings that follow, as in a notebook.
        last = None if b"\n" in unmasked(raw[start:end]) else 1
        cut += [(kind, *part.span(1)) for part in islice(parts, 0, last, 2) if part[1]]
    return cut


def disjoint(found: list[Found]) -> list[Span]:
    """Values that overlap become one, so that no part of either is left in the open.

    It has the kind of the first, unless one is a secret: that is the kind most closely guarded.
    """
    spans: list[Span] = []
    reach = 0
    for kind, start, end in sorted(found, key=lambda hit: (hit[1] << 32) - hit[2]):
        if start >= reach:
            spans.append(Span(kind, start, reach := end))
        else:
            last, reach = spans[-1], max(end, reach)
            spans[-1] = Span(kind if kind == "secret" else last.kind, last.start, reach)
    return spans
