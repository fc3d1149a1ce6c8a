"""Finds values that are known to be private, whatever they look like. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from mantlet.dlp import Span

_FEW = 128
"""Up to here, a search for each value is quicker than a look at each place in the text."""
_OPENING = 4


class KnownValues:
    """Takes time in proportion to a text, however many values there are."""

    def __init__(self, kinds: Mapping[str, str]) -> None:
        """`kinds` has the kind of each value."""
        self._kinds = kinds
        self._sought: list[str] = []
        self._lengths: defaultdict[str, set[int]] = defaultdict(set)
        """By their first characters, the lengths of the values that are not sought one by one."""
        for value in filter(None, kinds):
            if len(kinds) <= _FEW or len(value) < _OPENING:
                self._sought.append(value)
            else:
                self._lengths[value[:_OPENING]].add(len(value))

    def within(self, text: str) -> "KnownValues | None":
        """Those that are in this text, if any. They are quicker to find in each of its parts."""
        if self._lengths:
            found = {text[span.start : span.end]: span.kind for span in self.find(text)}
        else:
            found = {value: self._kinds[value] for value in self._sought if value in text}
        return KnownValues(found) if found else None

    def find(self, text: str) -> Iterator[Span]:
        """In no order, and they may overlap."""
        kinds, lengths = self._kinds, self._lengths
        for value in self._sought:
            start = text.find(value)
            while start >= 0:
                yield Span(kinds[value], start, start + len(value))
                start = text.find(value, start + len(value))
        for start in range(len(text) if lengths else 0):
            for length in lengths.get(text[start : start + _OPENING], ()):
                if (part := text[start : start + length]) in kinds:
                    yield Span(kinds[part], start, start + len(part))
