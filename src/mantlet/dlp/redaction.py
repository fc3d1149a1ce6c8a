"""Takes the private values out of one message, and puts them back into another. No I/O."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, KeysView, Mapping
from typing import Any

import msgspec

from mantlet.dlp import Span, tokens
from mantlet.dlp.detector import Detector
from mantlet.dlp.known import KnownValues
from mantlet.dlp.tokens import Value
from mantlet.dlp.walk import walk
from mantlet.model import Json, Refused, objects_at
from mantlet.protocol import strict
from mantlet.system.threads import empty_in_steps

Piece = str | Value
Column = dict[str, Value | list[Piece] | None]
"""Each text that stands under one name: the value that it is, or its pieces if it holds any."""

SHORTEST_NUMBER = 10**6
"""A smaller number is private only if its field's name says so."""
_LONGEST_ESCAPE = len(r"\ud83d\ude00")
_PIECES_AT_ONCE = 2 * 2048
_DENSE = 32
"""After so many rows in a row that hold something, it no longer pays to look for dull ones."""
_JSON_STRING_OR_NUMBER = re.compile(r'"(?:[^"\\]+|\\.|)*+"|(-?\d[\d.eE+-]*)')
_JSON_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u....|\\u....|\\.")
_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode
_QUOTED_OR_NOT = re.compile(rf'("?)({tokens.PLACEHOLDER.pattern})((?<=>)")?')


class Redaction:
    """First finds the values, so that all of their tokens can be fetched at once."""

    def __init__(
        self, message: Json, detector: Detector, kinds: frozenset[str], known: Mapping[str, str]
    ) -> None:
        """`known` holds texts to find whatever they look like, with the kind of each."""
        self._message = message
        self._detector = detector
        self._kinds = kinds
        self._known = KnownValues(known) if known else None
        self._texts: defaultdict[str, Column] = defaultdict(dict)
        self._numbers: defaultdict[str, Column] = defaultdict(dict)
        self._dull: set[int] = set()
        self._run = 0
        self._values: dict[Value, None] = {}
        self.zeroed: dict[tuple[str, str], None] = {}
        """The field and the stand-in of each number that `replaced` has turned into 0."""
        walk(message, self._note, None if known else self._is_dull)
        for is_number, columns in enumerate((self._texts, self._numbers)):
            for field, column in columns.items():
                self._judge(column, field, bool(is_number))

    @property
    def values(self) -> KeysView[Value]:
        """In the order in which they were made, which is far quicker to go through than a set's."""
        return self._values.keys()

    def clear(self) -> None:
        """Let go of what was found, in steps. All at once, that would hold up other threads."""
        columns = *self._texts.values(), *self._numbers.values()
        pieces = (found for column in columns for found in column.values() if type(found) is list)
        empty_in_steps(*pieces, *columns, self._values)

    def replaced(self, stand_ins: Mapping[Value, str], *, typed: bool = False) -> Json:
        """The message, with each value that has a stand-in replaced by it.

        With `typed`, an output schema promises numbers. We have let a token stand only for those
        whose field's name gives them away, so any other becomes 0.
        """

        def replace(original: Any, field: str) -> Any:
            in_text = type(original) is str
            found = (self._texts if in_text else self._numbers)[field].get(str(original))
            if found is None:
                return original
            if isinstance(found, list):
                return _joined(found, stand_ins)
            if typed and not in_text and self._detector.kind_of_field(field) not in self._kinds:
                if found not in stand_ins:
                    return original
                self.zeroed[field, stand_ins[found]] = None
                return 0
            return stand_ins.get(found, original)

        after = walk(self._message, replace, lambda row: id(row) in self._dull)
        return _with_equal_copy(self._message, after)

    def _is_dull(self, row: Json) -> bool:
        """One look at a whole row is quicker than one at each of its values."""
        if self._run >= _DENSE or self._detector.may_hold(strict.dumps(row), self._kinds):
            self._run += 1
            return False
        self._run = 0
        self._dull.add(id(row))
        return True

    def _note(self, original: Any, field: str) -> Any:
        if type(original) is str:
            self._texts[field][original] = None
        elif abs(original) >= SHORTEST_NUMBER or self._detector.kind_of_field(field):
            self._numbers[field][str(original)] = None
        return original

    def _judge(self, column: Column, field: str, is_number: bool) -> None:
        texts = list(column)
        scanned = list(map(_without_zero_fraction, texts)) if is_number else texts
        known = self._known and self._known.within("\n".join(texts))
        found = self._detector.find_in_column(scanned, self._kinds, field)
        for text, spans in zip(texts, found, strict=True):
            if known:
                spans = _merged([*spans, *known.find(text)])
            if tokens.MARK in text:
                spans = _with_look_alikes(text, spans)
            if not spans:
                continue
            first = spans[0]
            if is_number or (first.end - first.start == len(text) and not _is_json(text)):
                column[text] = value = Value(first.kind, text, is_number)
                self._values[value] = None
            else:
                column[text] = self._cut(text, spans)

    def _cut(self, text: str, spans: list[Span]) -> list[Piece]:
        spans, numbers = _fitted_to_json(text, spans) if _opens_json(text) else (spans, set())
        pieces: list[Piece] = []
        position = 0
        for span in spans:
            value = Value(span.kind, text[span.start : span.end], span.start in numbers)
            self._values[value] = None
            pieces += text[position : span.start], value
            position = span.end
        pieces.append(text[position:])
        return pieces


def _without_zero_fraction(number: str) -> str:
    """A whole number is the same with a fraction of zeros, as a database may give it."""
    return number.rstrip("0")[:-1] if number.rstrip("0").endswith(".") else number


def _joined(pieces: list[Piece], stand_ins: Mapping[Value, str]) -> str:
    """Texts and values take turns in `pieces`, which begins with a text."""
    if len(pieces) > _PIECES_AT_ONCE:
        starts = range(0, len(pieces), _PIECES_AT_ONCE)
        return "".join([_joined(pieces[n : n + _PIECES_AT_ONCE], stand_ins) for n in starts])
    written: list[Any] = pieces.copy()
    values = written[1::2]
    written[1::2] = [
        value.text if stand_in is None else f'"{stand_in}"' if value.bare else stand_in
        for value, stand_in in zip(values, map(stand_ins.get, values), strict=True)
    ]
    return "".join(written)


def _merged(spans: list[Span]) -> list[Span]:
    """Spans that overlap become one, of the kind that may go to the fewest places."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not merged or span.start >= merged[-1].end:
            merged.append(span)
        else:
            last = merged[-1]
            stricter = span.kind == "secret" or last.kind == tokens.LOOK_ALIKE
            merged[-1] = Span(
                (span if stricter else last).kind, last.start, max(last.end, span.end)
            )
    return merged


def _with_look_alikes(text: str, spans: list[Span]) -> list[Span]:
    """Each look-alike is a value of its own: it neither hides in another nor takes one along."""
    alike = [Span(tokens.LOOK_ALIKE, *match.span()) for match in tokens.PLACEHOLDER.finditer(text)]
    starts, ends = [0, *(span.end for span in alike)], [*(span.start for span in alike), len(text)]
    return _merged([*alike, *(part for part, _ in _clipped(spans, starts, ends))])


def _fitted_to_json(text: str, spans: list[Span]) -> tuple[list[Span], set[int]]:
    """Spans that cover only whole numbers, or whole characters inside one string.

    Also where those numbers start, since a token there needs quotes. A text that only opens like
    JSON keeps its spans.
    """
    # Once the escaped ones are gone, an odd count of quotes means "inside a string".
    flat = text.replace("\\\\", "\\_").replace('\\"', "\\_") if "\\" in text else text
    fitting, others = _fitting_and_others(flat, spans)
    if not others or not _is_json(text):
        return spans, set()
    starts, ends, numbers = [], [], set()
    escapes: list[tuple[int, int]] = []
    for found in _scalars_near(text, flat, others):
        quote = 0 if found[1] else 1
        starts.append(found.start() + quote)
        ends.append(found.end() - quote)
        if found[1]:
            numbers.add(found.start())
        else:
            escapes += (escape.span() for escape in _JSON_ESCAPE.finditer(text, *found.span()))

    def escape_around(position: int) -> tuple[int, int]:
        n = bisect_right(escapes, (position, 0)) - 1
        return escapes[n] if n >= 0 and position < escapes[n][1] else (position, position)

    fitted = [
        Span(part.kind, starts[n], ends[n])
        if starts[n] in numbers
        else Span(part.kind, escape_around(part.start)[0], escape_around(part.end)[1])
        for part, n in _clipped(others, starts, ends)
    ]
    return _merged(fitting + fitted), numbers


def _fitting_and_others(flat: str, spans: list[Span]) -> tuple[list[Span], list[Span]]:
    """Most spans lie within one string and touch no escape, so they need no fitting."""
    fitting: list[Span] = []
    others: list[Span] = []
    quotes = counted = 0
    for span in spans:
        part = flat[span.start : span.end]
        fits = '"' not in part and "\\" not in flat[max(span.start - _LONGEST_ESCAPE, 0) : span.end]
        if fits and "@" in part:  # JSON has that only in a string, which saves counting
            quotes, counted = 1, span.start
        elif fits:
            quotes += flat.count('"', counted, counted := span.start)
            fits = quotes % 2 == 1
        (fitting if fits else others).append(span)
    return fitting, others


def _scalars_near(text: str, flat: str, spans: list[Span]) -> Iterator[re.Match[str]]:
    """The strings and numbers of a JSON text that `spans` reach into, and a few beside them."""
    outside = 0
    for span in spans:
        if span.start > outside:
            quote = flat.rfind('"', outside, span.start)
            if flat.count('"', outside, span.start) % 2:
                outside = quote
            else:
                outside = max(outside, quote + 1, flat.rfind(",", outside, span.start))
        while outside < span.end:
            if (found := _JSON_STRING_OR_NUMBER.search(text, outside)) is None:
                return
            outside = found.end()
            yield found


def _clipped(spans: list[Span], starts: list[int], ends: list[int]) -> Iterator[tuple[Span, int]]:
    """The parts of `spans` that lie in the given stretches, each with its stretch's index."""
    for span in spans:
        n = bisect_right(ends, span.start)
        while n < len(starts) and starts[n] < span.end:
            if starts[n] < ends[n]:
                yield Span(span.kind, max(span.start, starts[n]), min(span.end, ends[n])), n
            n += 1


def _opens_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def _is_json(text: str) -> bool:
    try:
        return _opens_json(text) and bool(_check_syntax(text))
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return False


def _parsed(text: str) -> Any:
    try:
        return strict.loads(text.encode()) if _opens_json(text) else None
    except Refused:
        return None


def _with_equal_copy(before: Json, after: Json) -> Json:
    """Escapes give a value two spellings, and so two tokens. A text copy must have the same."""
    structured = before.get("structuredContent")
    if structured is None or structured == after.get("structuredContent"):
        return after
    for old, new in zip(objects_at(before, "content"), objects_at(after, "content"), strict=True):
        text = old.get("text")
        if type(text) is str and _parsed(text) == structured:
            copy = after["structuredContent"]
            if _parsed(new["text"]) != copy:
                new["text"] = strict.dumps(copy).decode()
    return after


def placeholders(message: Json) -> list[str]:
    found: list[str] = []

    def note(original: Any, field: str) -> Any:
        if type(original) is str and tokens.MARK in original:
            found.extend(tokens.PLACEHOLDER.findall(original))
        return original

    walk(message, note)
    return found


def restored(message: Json, value_of: Callable[[str], Value]) -> Json:
    def put_back(found: re.Match[str]) -> str:
        value, before, after = value_of(found[2]), found[1], found[3] or ""
        return value.text if value.bare and before and after else before + value.text + after

    def restore(original: Any, field: str) -> Any:
        if type(original) is not str or tokens.MARK not in original:
            return original
        if tokens.PLACEHOLDER.fullmatch(original) and (value := value_of(original)).bare:
            return strict.loads(value.text.encode())
        return _QUOTED_OR_NOT.sub(put_back, original)

    return walk(message, restore)
