"""Keeps private values out of what we write ourselves: the audit log and our own log."""

import logging
import traceback
from collections.abc import Iterable
from typing import Any

import msgspec

from mantlet.dlp import tokens
from mantlet.dlp.detector import Detector
from mantlet.dlp.recent import RecentValues, spellings
from mantlet.dlp.walk import has_few_values, walk
from mantlet.model import Json
from mantlet.protocol import strict
from mantlet.system.threads import pause_after

_LONGEST_TEXT = 4096
_LARGEST_COPY = 16384
"""Beyond these only a size is kept: a cut could leave half of a secret unrecognised."""
_MOST_LEFT_OUT = 4


class Masker(logging.Filter):
    def __init__(self, detector: Detector, kinds: frozenset[str], recent: RecentValues) -> None:
        super().__init__()
        self._recent = recent
        self._detector = detector
        self._kinds = kinds

    def text(self, text: str, restored: Iterable[tuple[str, str]] = (), field: str = "") -> str:
        """`restored` holds values and their kinds, which need not look like anything."""
        return self._text(text, self._known(restored), field)

    def data(self, value: Any, restored: Iterable[tuple[str, str]] = ()) -> Any:
        return self._data(value, self._known(restored))

    def _known(self, restored: Iterable[tuple[str, str]]) -> dict[str, str]:
        known = {spelt: kind for value, kind in restored for spelt in spellings(value)}
        return known | self._recent.of(None)

    def _text(self, text: str, known: dict[str, str], field: str = "") -> str:
        for value in known:
            if value in text:
                text = text.replace(value, tokens.mask(known[value]))
        text = text.encode(errors="backslashreplace").decode()
        pieces, done = [], 0
        for span in self._detector.find(text, self._kinds, field):
            pieces += [text[done : span.start], tokens.mask(span.kind)]
            done = span.end
        return "".join(pieces) + text[done:]

    def _data(self, value: Any, known: dict[str, str]) -> Any:
        if isinstance(value, msgspec.Struct):
            value = {key: part for key, part in msgspec.structs.asdict(value).items() if part != ""}
        if type(value) is dict:
            return {key: self._data(member, known) for key, member in value.items()}
        if type(value) in (list, tuple):
            return [self._data(item, known) for item in value]
        return self._text(value, known) if type(value) is str else value

    def arguments(
        self, arguments: Any, restored: list[tuple[str, str]], free_of: frozenset[str] = frozenset()
    ) -> Any:
        """A copy to keep, in which keys and numbers are masked too, and field names count."""

        def masked(value: Any, field: str) -> Any:
            text = self._text(str(value), known, field)
            return value if type(value) is int and text == str(value) else text

        message = {"arguments": arguments}
        data = strict.dumps(message)
        if len(data) > _LONGEST_TEXT:
            pause_after(len(data))
            if (fitting := _shortened(arguments) or _without_largest(arguments)) is None:
                return f"[{len(data)} bytes]"
            message = fitting
        elif not (
            restored
            or self._recent.of(None)
            or (not self._kinds <= free_of and self._detector.may_hold(data, self._kinds))
        ):
            return arguments
        known = self._known(restored)
        return next(iter(walk(message, masked).values()))

    def filter(self, record: logging.LogRecord) -> bool:
        """Never raises: whoever logs may be the last handler between an error and its answer."""
        try:
            record.msg = self.text(record.getMessage())
            if record.exc_info:
                record.exc_text = self.text(logging.Formatter().formatException(record.exc_info))
        except Exception as error:
            frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            record.msg = f"a line was left out, because masking it raised {type(error).__name__}"
            record.exc_text = frames  # our own source, with no value in it
        record.args = record.exc_info = None
        return True


def _shortened(arguments: Any) -> Json | None:
    """A message in which each long text is its size, unless that is still too large."""

    def size_if_long(value: Any, _: str) -> Any:
        is_long = type(value) is str and len(value) > _LONGEST_TEXT
        return f"[{len(value)} characters]" if is_long else value

    message = {"arguments": arguments}
    if not has_few_values(message, _LARGEST_COPY):  # each takes a byte at least
        return None
    message = walk(message, size_if_long)
    return message if len(strict.dumps(message)) <= _LARGEST_COPY else None


def _without_largest(arguments: Any) -> Json | None:
    """Bulky data must not keep the code or the query beside it out of the record."""
    if type(arguments) is not dict or not 1 < len(arguments) < _LARGEST_COPY:
        return None
    kept = dict(arguments)
    sizes = {name: len(strict.dumps(value)) for name, value in kept.items()}
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True)[:-1][:_MOST_LEFT_OUT]:
        kept[name] = f"[{sizes[name]} bytes]"
        if message := _shortened(kept):
            return message
    return None
