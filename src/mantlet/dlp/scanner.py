"""Runs many RE2 patterns over a text: one pass says which match, and only those run again."""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import re2

_PIECE = re.compile(r"(?s)\\Q.*?(?:\\E|\Z)|\\[pP]\{.*?\}|\\.|\[\^?\]?(?:\[:.*?:\]|\\.|[^\]])*\]|.")
_ANCHORS = ("^", "$", r"\A", r"\z")

_Search = Callable[[bytes, int, int], Sequence[tuple[int, int]]]
"""Where the first match between two places is, and each of its groups. -1 stands for nowhere."""


class PatternSet:
    """Says in one pass which of its patterns may match."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._count = len(patterns)
        self._set = re2.Set.SearchSet(_options(64))
        # RE2 reports a lack of memory as no match. The last pattern always matches, to tell which.
        for pattern in (*patterns, r"\A"):
            self._set.Add(pattern)
        self._set.Compile()

    def matching(self, data: bytes) -> list[int]:
        found: list[int] | None = self._set.Match(data)
        if found is None:
            return list(range(self._count))
        found.remove(self._count)
        return found


def ranges(pattern: str, data: bytes, grouped: bool = False) -> list[tuple[int, int]]:
    """Where the pattern matches, or with `grouped` its first group if that took part."""
    search, group = _compiled(pattern, grouped)
    found, position, size = [], 0, len(data)
    while position < size:
        spans = search(data, position, size)
        start, end = whole = spans[0]
        if start < 0:
            break
        span = spans[group] if group and spans[group][0] >= 0 else whole
        if span[0] < span[1]:
            found.append(span)
        position = end if end > position else position + 1
    return found


def unanchored(pattern: str) -> str:
    """Matches within a whole message wherever `pattern` matches one of its strings."""
    return "".join("(?:)" if piece in _ANCHORS else piece for piece in _PIECE.findall(pattern))


@lru_cache(maxsize=1024)
def _compiled(pattern: str, grouped: bool) -> tuple[_Search, int]:
    options = _options(8)
    options.never_capture = not grouped
    compiled = re2.compile(pattern.encode(), options)
    search = _quick_search if _has_quick_search() else _public_search
    return search(compiled), 1 if grouped and compiled.groups else 0


def _public_search(compiled: Any) -> _Search:
    def search(data: bytes, start: int, end: int) -> list[tuple[int, int]]:
        found = compiled.search(data, start, end)
        return list(map(found.span, range(compiled.groups + 1))) if found else [(-1, -1)]

    return search


def _quick_search(compiled: Any) -> _Search:
    """The public way makes an object of each match, which takes as long as finding it."""
    return partial(compiled._regexp.Match, re2._Anchor.UNANCHORED)


@cache
def _has_quick_search() -> bool:
    """It is no public part of google-re2, so any release may change it."""
    try:
        search = _quick_search(re2.compile(b"a(b)"))
        return list(search(b"ab ab", 1, 5)) == [(3, 5), (4, 5)] and search(b"a", 0, 1)[0][0] < 0
    except Exception:
        return False


def _options(megabytes: int) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.max_mem = megabytes << 20
    return options
