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


def printable(text: str) -> str:
    """`text` on one line, with control, escape, bidirectional and invisible characters spelt out.

    The escapes are JSON's, so a line of compact JSON keeps its meaning.
    """
    return _NOT_PLAIN.sub(_show, text)


def _show(match: re.Match[str]) -> str:
    character = match[0]
    if character.isprintable() and not _BLANK.match(character):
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
