"""Small helpers for text, above all to make untrusted text safe to show to a person."""

import json
import re
import time

_NOT_PLAIN = re.compile(r"[^ -~]")
# Unicode counts these as letters, marks or symbols, yet they draw nothing.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)
_ARABIC = "\u0620-\u064a\u066e-\u06d3"
_NEVER_JOINS_NEXT = "\u0621-\u0625\u0627\u0629\u062f-\u0632\u0648\u0688-\u0699\u06c0\u06c3-\u06cb"
_VIRAMAS = "\u094d\u09cd\u0a4d\u0acd\u0b4d\u0bcd\u0c4d\u0ccd\u0d4d\u0dca"
_EMOJI = "\u2190-\u27bf\u2b00-\u2b55\U0001f000-\U0001faff"
# Where one of these changes how its neighbours are drawn, it is spelling. A second one never is.
_SPELLING = re.compile(
    f"(?<=[{_ARABIC}\u064b-\u0652])(?<![{_NEVER_JOINS_NEXT}])\u200c(?=[{_ARABIC}])"
    f"|(?<=[{_VIRAMAS}])[\u200c\u200d](?=[\u0900-\u0dff])"
    f"|(?:(?<=[{_EMOJI}])|(?<=[{_EMOJI}]\ufe0f))\u200d(?=[{_EMOJI}])"
    f"|(?<=[{_EMOJI}\xa9\xae\u203c\u2049\u2122\u2139])\ufe0f|(?<=[0-9#*])\ufe0f(?=\u20e3)"
)


def printable(text: str) -> str:
    """`text` on one line, with control, escape, bidirectional and invisible characters spelt out.

    The escapes are JSON's, so a line of compact JSON keeps its meaning. The joiners that
    Persian, the scripts of India and emoji are spelt with stay as they are.
    """
    return _NOT_PLAIN.sub(_show, text)


def _show(match: re.Match[str]) -> str:
    character = match[0]
    if character.isprintable() and not _BLANK.match(character):
        return character
    if _SPELLING.match(match.string, match.start()):
        return character
    return json.dumps(character)[1:-1]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def utc_time(seconds: float) -> str:
    """A Unix time, written as 2026-01-31T09:30:00Z."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def words_in(name: str) -> list[str]:
    """`outputFilePath`, `OUTPUT_FILE_PATH` and `--output-file-path` give the same three words."""
    return [word.lower() for word in re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", name)]
