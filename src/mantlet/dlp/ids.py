"""Tells ids from card numbers. One random number in ten has a card's check digit by chance."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache

from mantlet.dlp import context, fields
from mantlet.dlp.plain import Plain
from mantlet.dlp.rules import is_called_a_card, is_card
from mantlet.dlp.scanner import ranges

Place = tuple[int, int]

_HINT = "(?i)id|key|pk|sku|serial|order|invoice|tracking|transaction|ticket|imei|barcode"
_NAME_OF_IDS = re.compile(
    r"(?:\b(?:[ug]?u?ids?|identifiers?|pk|(?:primary|foreign) key|skus?|imei|barcode|serial)"
    r"|(?:user|order|item|event|trace|object|row|account|customer|product|message|post)ids?"
    r"|\b(?:serial|order|invoice|tracking|transaction|ticket) (?:numbers?|num|no|nr))"
    r"(?: (?:str|list))?$"
)
_NAME_OF_CARDS = re.compile(r"card|\b(?:cc|pan)\b")
_NUMBER = re.compile(rb"\b(?:\d{12,19}|\d{4}(?:[ -]\d{4}){3})\b")
_WORD_BACKWARDS = re.compile(rb"[\"']? ?[:=#/-]? ?[\"']?([A-Za-z_]+)")
_NEW_LIST = re.compile(rb"\n\r?\n|:\s*[\[\n]")
_BETWEEN_ITEMS = re.compile(rb"[ \t,;\"']*")
_MARKS = b",", b"\t", b"|", b";"
_FEWEST_SIBLINGS = 4
_LONGEST_CELL = 256


def names_ids(name: str) -> bool:
    """Whether a JSON key or a column of this name holds ids. `card_id` may well hold a card."""
    return _names_ids(name[-80:])


@lru_cache(maxsize=4096)
def _names_ids(name: str) -> bool:
    words = fields.words_of(name)
    return bool(_NAME_OF_IDS.search(words)) and not _NAME_OF_CARDS.search(words)


def in_text(plain: Plain, field: str, cards: set[Place]) -> set[Place]:
    """Which of `cards` are ids by their field, their key, their heading or their siblings."""
    data = plain.data
    if data.isdigit():
        return {(0, len(data))} if names_ids(field) else set()

    def wanted(name: bytes) -> tuple[str, str] | None:
        return ("", "id") if names_ids(name.decode(errors="replace")) else None

    hints = ranges(_HINT, data)
    named = *context.keyed(plain, hints, wanted), *context.tabled(data, hints, wanted)
    by_name = {
        place for place in cards & {hit[1:] for hit in named} if data[slice(*place)].isdigit()
    }
    return by_name | _by_siblings(data, cards)


def in_column(cells: Sequence[str]) -> set[str]:
    """The numbers that are ids by their siblings in the other cells."""
    data = "\n".join(cell for cell in cells if len(cell) <= _LONGEST_CELL).encode(errors="replace")
    return {data[start:end].decode() for start, end in _by_siblings(data, set())}


def _by_siblings(data: bytes, cards: set[Place]) -> set[Place]:
    """The numbers that pass the check no more often than chance among others like them."""
    passing = {
        match.span(): match.span() in cards or is_card(match[0]) for match in _NUMBER.finditer(data)
    }
    if all(passing.values()):
        return set()
    return {
        place
        for group in _siblings(data, list(passing))
        if _is_chance(sum(map(passing.__getitem__, group)), len(group))
        for place in group
        if passing[place] and not is_called_a_card(data, place[0])
    }


def _is_chance(passed: int, count: int) -> bool:
    """Most fail, and the others are within four standard deviations of one in ten."""
    if count < _FEWEST_SIBLINGS or 2 * passed >= count:
        return False
    return bool(passed <= 0.1 * count + 4 * 0.3 * count**0.5)


def _siblings(data: bytes, places: list[Place]) -> Iterator[list[Place]]:
    """Numbers of one length that follow the same word, or share a column, or else a list."""
    after_word: defaultdict[Hashable, list[Place]] = defaultdict(list)
    columns: defaultdict[Hashable, list[tuple[int, Place]]] = defaultdict(list)
    table = column = run = done = 0
    for start, end in places:
        gap, done = data[done:start], end
        table += bool(_NEW_LIST.search(gap))
        run += not _BETWEEN_ITEMS.fullmatch(gap)
        row = max(gap.rfind(b"\n"), gap.rfind(b"["))
        column = (column if row < 0 else 0) + sum(map(gap[row + 1 :].count, _MARKS))
        if data.startswith(b'":', end):
            after_word[b"", end - start].append((start, end))
        elif word := _WORD_BACKWARDS.match(gap[:-40:-1]):
            after_word[word[1], end - start].append((start, end))
        else:
            columns[table, column, end - start].append((run, (start, end)))
    yield from after_word.values()
    lists: defaultdict[Hashable, list[Place]] = defaultdict(list)
    for cells in columns.values():
        if len(cells) >= _FEWEST_SIBLINGS:
            yield [place for _, place in cells]
        else:
            for run, (start, end) in cells:
                lists[run, end - start].append((start, end))
    yield from lists.values()
