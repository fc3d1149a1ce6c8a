"""Runs many RE2 patterns over a text: one pass says which match, and only those run again."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import re2

_PIECE = re.compile(r"(?s)\\Q.*?(?:\\E|\Z)|\\[pP]\{.*?\}|\\.|\[\^?\]?(?:\[:.*?:\]|\\.|[^\]])*\]|.")
_ANCHORS = ("^", "$", r"\A", r"\z")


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


def ranges(pattern: str, data: bytes, grouped: bool = False) -> Iterator[tuple[int, int]]:
    """Where the pattern matches, or with `grouped` its first group if that took part."""
    compiled = _compiled(pattern, grouped)
    group = 1 if grouped and compiled.groups else 0
    for found in compiled.finditer(data):
        start, end = found.span(group)
        if start < 0:
            start, end = found.span()
        if start < end:
            yield start, end


def unanchored(pattern: str) -> str:
    """Matches within a whole message wherever `pattern` matches one of its strings."""
    return "".join("(?:)" if piece in _ANCHORS else piece for piece in _PIECE.findall(pattern))


@lru_cache(maxsize=1024)
def _compiled(pattern: str, grouped: bool) -> Any:
    options = _options(8)
    options.never_capture = not grouped
    return re2.compile(pattern.encode(), options)


def _options(megabytes: int) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.max_mem = megabytes << 20
    return options
