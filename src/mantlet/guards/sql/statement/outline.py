"""Reduces SQL to its words and punctuation, once for each way in which a database may read it.

The SQL guard's lexer refuses what could be read in two ways. This one follows both.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mantlet.guards.sql.quoting import LETTER, PART, escaped, quoted, scanner

STRING = "'"
"""Stands for every string. A quoted name is this mark's double, and then the name."""

_BLOCK = r"/\*.*?(?:\*/|\Z)"
_COMMON = {"word": rf"[{LETTER}]{PART}*+", "number": r"[0-9]++(?:[eE][0-9]++|)"}


def _postgres(string: str) -> re.Pattern[str]:
    tag = rf"\$(?:[{LETTER}][{LETTER}0-9]*+|)\$"
    return scanner(
        {
            "comment": r"--[^\r\n]*+",
            "nested": r"/\*",
            # A string goes on after a line break, and keeps its kind of escapes.
            "string": rf"[eE]{escaped(STRING)}(?:\s*+{escaped(STRING)}|)*+|{string}",
            "body": rf"(?P<tag>{tag}).*?(?:(?P=tag)|\Z)",
            "name": quoted('"'),
        }
        | _COMMON
    )


def _mysql(string: str, name: str, *, runs_comments: bool = True) -> re.Pattern[str]:
    runs = r"/\*M?![0-9]*+|\*/(?!\*)|" if runs_comments else ""
    comment = rf"{runs}(?:#|--(?![^\x00-\x20\x7f]))[^\n]*+|{_BLOCK}"
    return scanner(
        {"comment": comment, "string": string, "name": f"{name}|{quoted('`')}"} | _COMMON
    )


_SCANNERS = {
    "postgres": [_postgres(quoted(STRING)), _postgres(escaped(STRING))],
    "mysql": [
        _mysql(escaped(STRING), escaped('"')),
        _mysql(escaped(STRING), escaped('"'), runs_comments=False),
        _mysql(escaped(STRING), quoted('"')),
        _mysql(quoted(STRING), quoted('"')),
    ],
    "sqlite": [
        scanner(
            {
                "comment": rf"--[^\n]*+|{_BLOCK}|\ufeff",
                "string": quoted(STRING),
                "name": "|".join([quoted('"'), quoted("`"), r"\[[^\]]*+\]?"]),
                "parameter": rf"[:@$#]{PART}++\([^\s)]*+\)?",
            }
            | _COMMON
        )
    ],
}
"""By dialect. The first has the database's usual settings."""
_COMMENT_MARK = re.compile(r"/\*|\*/")
_NOT_IN_A_WORD = re.compile(r"\W")
_READ_ALIKE = re.compile(r"[^\\$#`\[\ufeff]*+")


class Statement(NamedTuple):
    """One statement, without its comments."""

    tokens: list[str]
    """Words are in upper case."""
    bodies: list[str]
    """What stands between dollar quotes, which may be code."""


def readings(text: str, dialect: str) -> Iterator[tuple[bool, list[Statement]]]:
    """The statements of each reading, after whether it is by a database's usual settings."""
    is_plain = _READ_ALIKE.fullmatch(text) and "/*" not in text and "--" not in text
    for name, patterns in _SCANNERS.items():
        for pattern in patterns if dialect in (name, "any") else ():
            yield pattern is patterns[0], _statements(text, pattern)
            if is_plain:
                return


def _statements(text: str, pattern: re.Pattern[str]) -> list[Statement]:
    found, at = [Statement([], [])], 0
    while (match := pattern.match(text, at)) and (kind := match.lastgroup or "end") != "end":
        written, at, (tokens, bodies) = match[kind], match.end(), found[-1]
        if kind == "nested":
            at = _end_of_comment(text, at)
        elif kind == "body":
            tokens.append(STRING)
            bodies.append(written.removeprefix(match["tag"]).removesuffix(match["tag"]))
        elif kind == "string":
            tokens.append(STRING)
        elif kind in ("name", "parameter"):
            tokens.append('"' + _NOT_IN_A_WORD.sub("_", written[1:-1].upper()))
        elif written == ";":
            found.append(Statement([], []))
        elif kind == "other" and written in "'\"`":  # it is never closed, so nothing after it runs
            break
        elif kind != "comment" and not written.isspace():
            tokens.append(_NOT_IN_A_WORD.sub("_", written.upper()) if kind == "word" else written)
    return [statement for statement in found if statement.tokens]


def _end_of_comment(text: str, at: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(text, at):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(text)
