"""Finds the values that a heading names, in a text that holds a table as lists of lists."""

import re
from collections.abc import Iterator

from mantlet.dlp.context import Named, Wanted
from mantlet.dlp.scanner import ranges
from mantlet.dlp.walk import HEADINGS

_NAME = r"""\s*["'][^"'\n]*["']\s*"""
_HEADING = rf"""(?:["'](?:{"|".join(HEADINGS)})["']\s*:|\[)\s*\[{_NAME}(?:,{_NAME})*\]"""
"""The columns are named beside the rows, or in the first of them."""
_QUOTES = b"\"'"
_STRINGS = (rb"%b(?:[^%b]+|%b(?!\s*[,\]])|)*+%b?" % ((quote,) * 4) for quote in (b'"', b"'"))
"""Escapes have been decoded, so a string ends only at a quote that ends its cell."""
_CELL = re.compile(b"|".join([*_STRINGS, rb"[\w.+-]+"]))
_ROW = re.compile(rb"\[(?:\s*(?:%b)\s*,?|)*+" % _CELL.pattern)
_ROWS_OPEN = re.compile(rb"\[\s*\[")
_ROWS_CLOSE = re.compile(rb"\]\s*\]|\Z")


def listed(data: bytes, wanted: Wanted) -> Iterator[Named]:
    """The cells of `[["name", "phone"], [...]]` and `{"columns": [...], "rows": [[...]]}`."""
    done = 0
    for start, end in ranges(_HEADING, data):
        if start < done:
            continue
        is_first_row = data.startswith(b"[", start)
        names = _CELL.findall(data, data.index(b"[", start), end)
        columns = [wanted(name[1:-1]) for name in names]
        if is_first_row:  # it may as well be a pair of a key and its value
            columns = [None if column and column[1] == "secret" else column for column in columns]
        if not any(columns):
            continue
        if not is_first_row:
            if not (opening := _ROWS_OPEN.search(data, end)):
                return
            end = opening.end() - 1
        done = next(_ROWS_CLOSE.finditer(data, end - 1)).end()
        for row in _ROW.finditer(data, end, done):
            cells = list(_CELL.finditer(data, *row.span()))
            for column, cell in zip(columns, cells, strict=False):
                if column:
                    first = cell.end() - len(cell[0].lstrip(_QUOTES))
                    yield column, first, first + len(cell[0].strip(_QUOTES))
