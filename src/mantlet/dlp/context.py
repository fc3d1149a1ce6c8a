"""Finds the values that a key or a table's heading names, inside a piece of text."""

import re
from collections.abc import Callable, Iterable, Iterator

from mantlet.dlp.plain import Plain

Named = tuple[tuple[str, str], int, int]
"""A field's name and kind, and where a value of it stands."""
Wanted = Callable[[bytes], tuple[str, str] | None]
"""Takes a name, and returns it with its kind if its values are sought."""

_LONGEST_NAME = 64
_LONGEST_HEADING = 8192
_NAME_BACKWARDS = re.compile(rb"[\w\x80-\xff .-]*")
_REST_OF_KEY = re.compile(rb"([\w\x80-\xff .-]{0,32}+)([\"']?)\**[ \t]*(:|=(?!=))\**[ \t]*")
_LIST_OPENS = re.compile(rb"\[\s*")
_LIST_GOES_ON = re.compile(rb"\s*,\s*")
_NUMBER = re.compile(rb"-?\d[\d.]*")
_REST_OF_LINE = re.compile(rb'[^\r\n"]*')
_WORD = re.compile(rb"[^\s\"&;,]*")
_RULER = re.compile(rb"[ |:+=]*+-[ |:+=-]*+\r?")
_CODE_OR_PROSE = re.compile(rb"^\s|[,;] |[()#]")
_TITLE = re.compile(rb"[\w\x80-\xff #./()*`-]{0,64}")
_JSON_MEMBER = re.compile(rb'\s*"[^"]*": ?(?:"[^"]*"|[\w.-]+),\s*\Z')
_MARK = re.compile(rb"[\t|,;]")
_QUOTED = re.compile(rb' *"((?:[^"]+|""|)*+)"')
_CELLS = {
    mark: re.compile(rb'%b((?: *"(?:[^"]+|""|)*+")?[^%b]*)' % (re.escape(mark), mark))
    for mark in (b"\t", b"|", b",", b";")
}


def keyed(plain: Plain, hints: Iterable[tuple[int, int]], wanted: Wanted) -> Iterator[Named]:
    """`"key": value`, `key: value` and `key=value`. Each hint is a part of a possible key."""
    data, done = plain.data, 0
    for start, end in hints:
        rest = start >= done and _REST_OF_KEY.match(data, end)
        if not rest:
            continue
        before = _NAME_BACKWARDS.match(data[max(0, start - _LONGEST_NAME) : start][::-1])
        name = data[start - (before.end() if before else 0) : rest.end(1)].strip()
        field = wanted(name) or (None if rest[2] else wanted(name.rpartition(b" ")[2]))
        # Unquoted keys of secrets are left to the secret rules, which tell code from settings.
        if field is None or (field[1] == "secret" and not rest[2]):
            continue
        bare = _NUMBER if rest[2] else _REST_OF_LINE if rest[3] == b":" else _WORD
        for first, done in _values(plain, rest.end(), bare):
            yield field, first, done


def _values(plain: Plain, position: int, bare: re.Pattern[bytes]) -> Iterator[tuple[int, int]]:
    data = plain.data
    if listed := _LIST_OPENS.match(data, position):
        position, bare = listed.end(), _NUMBER
    while True:
        if data.startswith((b'"', b"'"), position):
            end = _closing_quote(plain, position)
            yield position + 1, end
            end += 1
        elif found := bare.match(data, position):
            end = position + len(found[0].rstrip())
            yield position, end
        else:
            return
        if not listed or not (comma := _LIST_GOES_ON.match(data, end)):
            return
        position = comma.end()


def _closing_quote(plain: Plain, opening: int) -> int:
    """A quote with more backslashes than the opening one is a part of the value."""
    quote = plain.data[opening : opening + 1]
    if not plain.has_escaped_quotes:
        return max(plain.data.find(quote, opening + 1), opening + 1)
    depth = len(plain.written(opening))
    end = opening
    while (end := plain.data.find(quote, end + 1)) >= 0:
        if len(plain.written(end)) % (2 * depth) or len(plain.written(end)) == depth:
            return end
    return opening + 1


def tabled(data: bytes, hints: Iterable[tuple[int, int]], wanted: Wanted) -> Iterator[Named]:
    """The cells of CSV, TSV and Markdown tables. Each hint is a part of a possible heading."""
    done = 0
    for hint, _ in hints:
        if hint < done:
            continue
        start, done = data.rfind(b"\n", 0, hint) + 1, _line_end(data, hint)
        line = data[start:done]
        if len(line) > _LONGEST_HEADING or not (_MARK.search(line) or line.strip().isalpha()):
            continue
        if _JSON_MEMBER.match(line):
            continue
        mark = max(_CELLS, key=line.count)
        titles = [cell[slice(*_value_of(cell, 0))] for cell in _cells(line, mark)]
        # The first may open a JSON string.
        titles[:1] = [title.rpartition(b'"')[2] for title in titles[:1]]
        if not all(map(_TITLE.fullmatch, titles)) or (mark == b"," and not titles[-1]):
            continue
        columns = [wanted(title) for title in titles]
        # Any word passes for a password, and code and prose have commas too.
        is_code = len(columns) == 1 or (mark != b"|" and _CODE_OR_PROSE.search(line))
        if is_code or (columns[0] and _is_a_later_row(data, start, line, mark)):
            columns = [None if column and column[1] == "secret" else column for column in columns]
        sought = [(place, column) for place, column in enumerate(columns) if column]
        while sought and done + 1 < len(data):
            start, end = done + 1, _line_end(data, done + 1)
            if not _RULER.fullmatch(data, start, end):
                cells = _cells(data[start:end], mark)
                if start == end or len(cells) < len(columns):
                    break
                passed = 0
                for place, column in sought:
                    start += len(b"".join(cells[passed:place])) + place - passed
                    first, last = _value_of(cells[place], start)
                    passed = place
                    yield column, first, last
            done = end


def _is_a_later_row(data: bytes, start: int, line: bytes, mark: bytes) -> bool:
    """As in a table of translations or of settings, whose first column holds their names."""
    above = data[max(0, start - _LONGEST_HEADING) : max(0, start - 1)].rpartition(b"\n")[2]
    return len(_cells(above, mark)) == len(_cells(line, mark))


def _line_end(data: bytes, position: int) -> int:
    end = data.find(b"\n", position)
    return len(data) if end < 0 else end


def _cells(line: bytes, mark: bytes) -> list[bytes]:
    """All that stands between the marks, quotes and spaces included."""
    return _CELLS[mark].findall(mark + line) if b'"' in line else line.split(mark)


def _value_of(cell: bytes, start: int) -> tuple[int, int]:
    """Where a cell's value stands, if the cell begins at `start`."""
    if b'"' in cell and (quoted := _QUOTED.match(cell)):
        cell, start = quoted[1], start + quoted.start(1)
    first = start + len(cell) - len(cell.lstrip())
    return first, first + len(cell.strip())
