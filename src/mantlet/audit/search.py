"""Finds a text in records, in any letter case, with no index to keep up.

The database rules out most lines by looking at them as they are stored. That test may pass too
many, so `Search.is_in` judges each record that is left by its values.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from mantlet.audit.callers import CALLER_HASH
from mantlet.audit.log import portable
from mantlet.audit.stored import Condition, all_of, any_of, holds, in_json
from mantlet.model import Json
from mantlet.protocol.strict import dumps
from mantlet.store import Store

_FIELD_NAMES = frozenset(
    """act action approval arguments caller chain claims client client_id client_version config
    conversation conversations cwd detail digest duration_us egress event findings given_url hash id
    infer kind labels message method mode name notes origin outcome own_name permits pins policy
    prev profile resources roots rule sandbox scopes seq server signals source status subject teams
    time tool v caller_hash""".split()  # noqa: SIM905 - a list would take a line for each
)
"""The log's own names. They are no text of a call, even where an argument has such a name."""
_NUMBERS = ("v", "seq", "duration_us")
_HASHES = ("hash", "prev", "digest", CALLER_HASH)
"""These match only whole, or every short number would be found in some."""
_USUAL = {
    ("event", "decision"): '"event":"decision","id":',
    ("event", "result"): '"event":"result","id":',
    ("chain", "local"): '},"chain":"local",',
    ("method", "tools/call"): '"method":"tools/call","mode":"enforce",',
    ("mode", "enforce"): '"mode":"enforce","outcome":',
}
"""What nearly every record says, and how that stands in a line. It tells no call from another."""
_TO_THE_SECOND = len("2026-07-28T09:30:00")
_QUALIFIED_TOOL = re.compile(r"[\w-]+(?:/|__)([\w.-]+)")
_IRREGULAR = "ßẞİıςµ"
"""Letters that are neither the capital nor the small form of what they fold to."""
_SOUGHT_CHARACTERS = 200
_LEFT_OUT = 8
"""The most of the log's own words that a query takes out of a line. SQLite nests few calls."""


def folded(text: str) -> str:
    """The same for texts that differ only in case, also by Turkish rules."""
    text = text.casefold()
    return text if text.isascii() else text.replace("i\u0307", "i").replace("\u0131", "i")


class Search:
    """One text to look for."""

    def __init__(self, text: str) -> None:
        self._typed: str = portable(text)  # a lone surrogate, as the log spells it
        self._sought = folded(self._typed)
        qualified = _QUALIFIED_TOOL.fullmatch(self._typed)
        self._tool = qualified[1] if qualified else None

    def is_in(self, record: Json) -> bool:
        """Whether one of the record's values holds the text."""
        if any(record.get(name) == self._sought for name in _HASHES):
            return True
        if self._tool is not None and self._names_the_tool(record):
            return True
        return any(self._sought in folded(text) for text in _texts(record))

    def condition(self, store: Store) -> Condition:
        """True of the line of every record that the text `is_in`, and of few others."""
        text = self._typed[-_SOUGHT_CHARACTERS:]
        ways = [(_holds_ascii if folded(text).isascii() else _holds_any)(store, text)]
        if self._tool is not None:
            ways.append(_like(store, "record", (), f'"tool":"{folded(self._tool)}'))
        return any_of(*ways)

    def _names_the_tool(self, record: Json) -> bool:
        """A row shows the server and the tool as one name, and so does a client."""
        server, tool = record.get("server"), record.get("tool")
        names = folded(f"{server}/{tool}"), folded(f"{server}__{tool}")
        return any(self._sought in name or self._sought.endswith(f"__{name}") for name in names)


def _texts(record: Json) -> Iterator[str]:
    for name, value in record.items():
        if name == "time":
            yield str(value)[:_TO_THE_SECOND]
        elif not (name in _NUMBERS or name in _HASHES or (name, str(value)) in _USUAL):
            yield from _texts_in(value)


def _texts_in(value: Any) -> Iterator[str]:
    if type(value) is dict:
        yield from value.keys() - _FIELD_NAMES
        value = list(value.values())
    if type(value) is list:
        for item in value:
            yield from _texts_in(item)
    elif value is not None:
        yield value if type(value) is str else dumps(value).decode()


def _holds_ascii(store: Store, typed: str) -> Condition:
    """For a text that folds to ASCII, whose cases the database knows, unless it has an ß or so."""
    text = folded(typed)
    plainly = _holds_value(store, text, {})
    odd = [one for one in {*_IRREGULAR, *typed} if not one.isascii() and folded(one) in text]
    if not odd:
        return plainly
    oddly = all_of(
        _has_one_of(store, odd), _holds_value(store, text, {one: folded(one) for one in odd})
    )
    if part := _telling_part(text):  # one pass rules most out
        return all_of(_like(store, "record", (), in_json(part)), any_of(plainly, oddly))
    return any_of(plainly, oddly)


def _holds_any(store: Store, typed: str) -> Condition:
    """For any other text, a pattern names each letter's forms.

    It is cut where one letter may stand for several, as ß does, and each part must be there.
    """
    several = {"ss", *(folded(letter) for letter in typed if len(folded(letter)) > 1)}
    parts = re.split("|".join(sorted(several, key=len, reverse=True)), folded(typed))
    patterns = [
        [_forms(letter, typed) for letter in in_json(part)]
        for part in sorted(parts, key=len, reverse=True)
        if part
    ]
    return all_of(*(_matches(store, pattern) for pattern in patterns)) if patterns else holds("")


def _forms(letter: str, typed: str) -> list[str]:
    """The characters that may stand for one of a folded text."""
    others = (one for one in _IRREGULAR + typed if letter in folded(one))
    forms = {letter, letter.upper(), letter.lower(), letter.title(), *others}
    return sorted(form for form in forms if len(form) == 1)


def _matches(store: Store, pattern: list[list[str]]) -> Condition:
    """Whether the line holds one of each list's characters, in a row."""
    if store.dialect == "postgres":
        regex = "".join(f"(?:{'|'.join(map(re.escape, forms))})" for forms in pattern)
        rarest = max(pattern, key=lambda forms: (not forms[0].isascii(), -len(forms)))
        return all_of(_has_one_of(store, rarest), Condition("record ~ ?", (regex,)))

    def glob(forms: list[str]) -> str:
        return f"[{''.join(forms)}]" if len(forms) > 1 or forms[0] in "*?[" else forms[0]

    rest = "".join(map(glob, pattern[1:]))  # a choice right after a star is many times slower
    return any_of(*(Condition("record GLOB ?", (f"*{glob([one])}{rest}*",)) for one in pattern[0]))


def _has_one_of(store: Store, letters: list[str]) -> Condition:
    """A quick test, which spares most lines a slower one. On SQLite, no letter may be ASCII."""
    if store.dialect == "postgres":
        return any_of(*(Condition("strpos(record, ?) > 0", (letter,)) for letter in letters))
    is_not_ascii = Condition("length(record) <> length(CAST(record AS BLOB))")
    return all_of(is_not_ascii, any_of(*map(holds, letters)))


def _telling_part(text: str) -> str | None:
    """A part of an ASCII text that has no irregular spelling, and is not in every line."""
    parts = [part for part in re.split("i|s{2,}", text) if len(part) > 2]
    own_words = " ".join((*_FIELD_NAMES, *_USUAL.values()))
    return next((part for part in reversed(parts) if part not in own_words), None)


def _holds_value(store: Store, text: str, letters: dict[str, str]) -> Condition:
    """Whether the line holds `text` once `letters` are folded, beside the log's own words."""
    written = in_json(text)
    names = [f'"{name}":' for name in sorted(_FIELD_NAMES) if written in f"{name}:"]
    own_words = [words for (_, value), words in _USUAL.items() if written in value] + names
    line, params = "record", list[str]()
    for old, new in (*((words, " ") for words in own_words[:_LEFT_OUT]), *letters.items()):
        line, params = f"replace({line}, ?, ?)", [*params, old, new]
    return _like(store, line, params, written)


def _like(store: Store, line: str, params: Sequence[str], text: str) -> Condition:
    """Whether `line` holds `text` in any case of ASCII, as each database tells that quickest."""
    if store.dialect == "postgres":
        return Condition(f"strpos(lower({line}), ?) > 0", (*params, text))
    like = holds(text, line)
    return Condition(like.sql, (*params, *like.params))
