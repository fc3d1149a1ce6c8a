"""Finds the words, or the lines, in which two texts differ. A server chose both texts.

`difflib` can take minutes on text that repeats itself. This is Myers's algorithm with a budget that
grows in step with the texts. Past it, all between the first and the last change counts as changed.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

STEPS_PER_WORD = 30

# Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese put no spaces between their words.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
_WORD = re.compile(rf' ?[^\s",{_UNSPACED}]+|.', re.DOTALL)

Sign = Literal[" ", "-", "+"]


class Run(NamedTuple):
    """Neighbouring words or lines that were all kept, all removed or all added."""

    sign: Sign
    items: Sequence[str]

    @property
    def text(self) -> str:
        return "".join(self.items)


def compare_words(old: str, new: str) -> list[Run]:
    """In a script without spaces, each character is a word."""
    return compare(_words(old), _words(new), shortest_kept=2)


def compare(old: Sequence[str], new: Sequence[str], shortest_kept: int = 1) -> list[Run]:
    """Between two changes, fewer than `shortest_kept` equal items are taken for chance."""
    head = _equal_from(old, new, 0, 0)
    tail = _equal_from(old[head:][::-1], new[head:][::-1], 0, 0)
    before, after = old[head : len(old) - tail], new[head : len(new) - tail]
    runs, i, j = [Run(" ", old[:head])], 0, 0
    for x, y, length in reversed(list(_matches(before, after))):
        if length >= shortest_kept:
            runs += Run("-", before[i:x]), Run("+", after[j:y]), Run(" ", after[y : y + length])
            i, j = x + length, y + length
    runs += Run("-", before[i:]), Run("+", after[j:]), Run(" ", old[len(old) - tail :])
    return [run for run in runs if run.items]


class _Match(NamedTuple):
    x: int
    y: int
    length: int
    """So many items are equal from `old[x]` and `new[y]` on."""
    previous: "_Match | None"


def _matches(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int, int]]:
    """What the shortest edit keeps, the last first. Nothing, if the budget runs out."""
    budget = STEPS_PER_WORD * (len(old) + len(new)) if old and new else 0
    furthest = {1: (0, _Match(0, 0, 0, None))}  # for each diagonal x - y: its x, and the way there
    for edits in range(len(old) + len(new) + 1):
        for diagonal in range(-edits, edits + 1, 2):
            if budget <= 0:
                return
            adding, removing = furthest.get(diagonal + 1), furthest.get(diagonal - 1)
            if removing and not (adding and adding[0] > removing[0]):
                x, way = removing[0] + 1, removing[1]
            else:
                x, way = furthest[diagonal + 1]
            if length := _equal_from(old, new, x, x - diagonal):
                x, way = x + length, _Match(x, x - diagonal, length, way)
            furthest[diagonal], budget = (x, way), budget - length - 1
            if x >= len(old) and x - diagonal >= len(new):
                while way.previous:
                    yield way.x, way.y, way.length
                    way = way.previous
                return


def _equal_from(old: Sequence[str], new: Sequence[str], x: int, y: int) -> int:
    length, most = 0, min(len(old) - x, len(new) - y)
    while length < most and old[x + length] == new[y + length]:
        length += 1
    return length


def _words(text: str) -> list[str]:
    """A vowel sign or an accent stays with its letter."""
    starts = (word.start() for word in _WORD.finditer(text))
    cuts = [at for at in starts if not (at and unicodedata.category(text[at]).startswith("M"))]
    return [text[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=False)]
