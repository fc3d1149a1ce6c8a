"""Finds what a model reads and a person does not see. No pattern here can backtrack far."""

import re
import unicodedata

_CONTROL = re.compile("[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f]|\r(?=[^\r\n])")
_INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\ud800-\udfff"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
# The only emoji made of tags that are in general use: the flags of England, Scotland and Wales.
_FLAGS = [
    "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in region) + "\U000e007f"
    for region in ("gbeng", "gbsct", "gbwls")
]
_BLANKS = re.compile(r"[\s\u2800]{20,}")
_MOST_LINES, _MOST_COLUMNS = 20, 160

_JOINING = (("\u0600", "\u0dff"), ("\u1000", "\u109f"), ("\u1780", "\u18af"))
_UNSPACED = (("\u0e00", "\u109f"), ("\u1780", "\u17ff"))
_RIGHT_TO_LEFT = (("\u0590", "\u08ff"), ("\ufb1d", "\ufdff"), ("\ufe70", "\ufefc"))
_EMOJI = (("\u2190", "\u2bff"), ("\U0001f000", "\U0001faff"))
_HAN = (("\u3400", "\u9fff"), ("\uf900", "\ufaff"), ("\U00020000", "\U0003ffff"))
# Invisible characters, and the scripts whose spelling needs one of them beside a letter.
_NEEDED = (
    (re.compile("[\u200c\u200d]"), _JOINING),
    (re.compile("[\u200b\u2060]"), _UNSPACED),
    (re.compile("[\u200e\u200f\u061c\u202a-\u202c\u2066-\u2069]"), _RIGHT_TO_LEFT),
    (re.compile("[\u180b-\u180f]"), (("\u1820", "\u18af"),)),
    (re.compile("[\ufe00-\ufe02\U000e0100-\U000e01ef]"), _HAN),
)


def control(text: str) -> int | None:
    """Where the text first gives a terminal an order."""
    found = _CONTROL.search(text)
    return found.start() if found else None


def invisible(text: str) -> int | None:
    """Where the first invisible character stands that no emoji or script accounts for."""
    if text.isascii():
        return None
    for flag in _FLAGS:
        text = text.replace(flag, flag[0] * len(flag))
    places = (found.start() for found in _INVISIBLE.finditer(text))
    return next((at for at in places if not _is_needed(text, at)), None)


def out_of_sight(text: str) -> int | None:
    """Where text resumes after enough white space to push it off a screen."""
    for found in _BLANKS.finditer(text):
        lines = found[0].expandtabs().splitlines()
        wide = len(lines[-1]) >= _MOST_COLUMNS or len(found[0]) >= _MOST_LINES * _MOST_COLUMNS
        if found.end() < len(text) and (wide or len(lines) >= _MOST_LINES):
            return found.end()
    return None


def _is_needed(text: str, at: int) -> bool:
    char, before, after = text[at], text[max(at - 1, 0) : at], text[at + 1 : at + 2]
    if char in "\ufe0e\ufe0f":
        symbol = before > "\x7f" and unicodedata.category(before)[0] in "SP"
        return symbol or after == "\u20e3" or before == "\u2139" or _within(before, _EMOJI)
    if char == "\u200d" and _within(after, _EMOJI):
        return before == "\ufe0f" or _within(before, _EMOJI)
    if _INVISIBLE.match(after):  # a run can carry data, in any script
        return False
    return any(
        chars.match(char) and (_within(before, scripts) or _within(after, scripts))
        for chars, scripts in _NEEDED
    )


def _within(char: str, ranges: tuple[tuple[str, str], ...]) -> bool:
    return any(first <= char <= last for first, last in ranges)
