"""Text to a syntax tree by PostgreSQL's own grammar, without letting it crash or mislead us.

pgparse writes its tree out recursively and never checks its stack, so a tree's size must be
bounded before it is built. That takes a lexer which agrees with PostgreSQL's on where strings,
names and comments end. It may be wrong about text that PostgreSQL's lexer rejects.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pgparse  # type: ignore[import-not-found]

from mantlet.guards.sql.rules import MAX_BYTES, MAX_DEPTH, refusal

Node = dict[str, Any]

MAX_STEPS = 600
"""Words and operators on the way down to any leaf. A 512 KB stack bears about 4,000.

Lists (IN, VALUES, AND, OR, WHEN) do not count as chains, as `a + b + ...` and UNION do.
"""
_BRACKET_STEPS = 3

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_NUMBER = (
    r"0[xXoObB][0-9A-Fa-f_]++"
    r"|(?:[0-9][0-9_]*+(?:\.(?:[0-9][0-9_]*+)?)?|\.[0-9][0-9_]*+)(?:[eE][+-]?[0-9][0-9_]*+)?"
)
_PLAIN = r"'(?:[^']++|''|)*+'"
_ESCAPED = r"'(?:[^'\\]++|''|\\.|)*+'"
# A string goes on, under the same rules, in another that follows a line break.
_GAP = r"(?:[ \t\f\v]|--[^\n\r]*+|)*+[\n\r](?:[ \t\n\r\f\v]|--[^\n\r]*+|)*+"


def _lexer(string: str) -> re.Pattern[str]:
    return re.compile(
        rf"""[ \t\n\r\f\v]*+(?:
          (?P<literal>{_NUMBER}|\$[0-9]++
            |[eE]{_ESCAPED}(?:{_GAP}{_ESCAPED}|)*+
            |(?:[bBxX]|[uU]&){_PLAIN}(?:{_GAP}{_PLAIN}|)*+)
        | (?P<word>(?![eE]')[{_LETTER}][{_LETTER}0-9$]*+|"(?:[^"]++|""|)*+")
        | (?P<string>{string}(?:{_GAP}{string}|)*+)
        | (?P<dollars>\$(?:[{_LETTER}][{_LETTER}0-9]*+)?\$)
        | (?P<comment>--[^\n\r]*+|/\*)
        | (?P<broken>[eE]?'|["$])
        | (?P<mark>[*<>=~!@\#%^&|`?]++|::|.)
        )""",
        re.VERBOSE | re.DOTALL,
    )


_STANDARD = _lexer(_PLAIN)
_LEGACY = _lexer(_ESCAPED)
"""How a server reads with standard_conforming_strings off."""
_UPDATE = re.compile(r"update(?![a-z0-9_])")
_COMMENT_MARK = re.compile(r"/\*|\*/")

# No expression continues past these, so what follows is a sibling and not a level deeper.
_SEPARATORS = frozenset({",", ";", "and", "or", "when", "then", "else", "on", "select", "where"})
# These stack up whole queries or tables, whatever stands between them.
_STACKERS = frozenset({"union", "intersect", "except", "join"})


def parse(text: str, *, allow_ambiguous: bool) -> list[Node]:
    try:
        statements = _parse(text)
    except pgparse.PGQueryError as error:
        raise refusal("sql.syntax", error.message) from None
    if "\\'" in text and not allow_ambiguous and _has_legacy_reading(text):
        raise refusal("sql.ambiguous", "a backslash before a quote, outside an E'...' string,")
    return statements


def _parse(text: str) -> list[Node]:
    # A step takes at least one character, and only UPDATE makes the parser copy subtrees.
    if len(text) > MAX_STEPS or _UPDATE.search(text.lower()):
        _bound(text)
    statements: list[Node] = pgparse.parse(text)
    return statements


def _has_legacy_reading(text: str) -> bool:
    """Whether the text is also valid, as other tokens, where a backslash escapes a quote."""
    tokens = list(_tokens(text, _LEGACY))
    if tokens == list(_tokens(text, _STANDARD)) or tokens[-1][0] == "broken":
        return False
    # Only the strings' places matter, so each stands as an empty one.
    pieces, done = [], 0
    for kind, token, end in tokens:
        if kind == "string":
            pieces += [text[done : end - len(token)], "''"]
            done = end
    try:
        _parse("".join(pieces) + text[done:])
    except pgparse.PGQueryError as error:
        # Any other complaint may be about the strings that we emptied.
        return not error.message.startswith("syntax error")
    return True


def _tokens(text: str, lexer: re.Pattern[str]) -> Iterator[tuple[str, str, int]]:
    """The kind, text and end of all but comments. A `broken` token is the last."""
    at = 0
    while match := lexer.match(text, at):
        kind, at = match.lastgroup or "", match.end()
        token = match[kind]
        if kind == "dollars":
            close = text.find(token, at)
            kind, at = "broken" if close < 0 else "literal", close + len(token)
            token = text[match.start("dollars") : at]
        elif token == "/*":  # noqa: S105
            at = _comment_end(text, at)
            kind = "broken" if at < 0 else kind
        if kind != "comment":
            yield kind, token, at
        if kind == "broken":
            return


def _comment_end(text: str, start: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(text, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return -1


@dataclass(slots=True)
class _Level:
    """The inside of one pair of brackets, or of CASE and END."""

    opener: str = ""
    after: str = ""
    """The token before the opener."""
    copies: int = 1
    """How often the parser writes out the current item."""
    items: int = 1
    steps: int = 0
    below: int = 0
    """The height of the current expression's tallest bracket."""
    tallest: int = 0
    in_between: bool = False

    def height(self) -> int:
        return max(self.tallest, self.steps + self.below)


def _bound(text: str) -> None:
    """Refuse text whose tree could be too tall, or far larger than the text."""
    level, outer = _Level(), list[_Level]()
    previous, stacked, copied, targets, updates = "", 0, 0, 0, False

    def close() -> _Level:
        parent = outer.pop()
        parent.below = max(parent.below, level.height() + _BRACKET_STEPS)
        return parent

    for kind, token, _ in _tokens(text, _STANDARD):
        if kind == "broken":
            raise refusal("sql.syntax", "a quote or comment is not closed, or a $ is misplaced")
        copied += (level.copies - 1) * len(token)
        if copied > MAX_BYTES:
            raise refusal("sql.too_large", "SET (a, b) = ... has too many columns for its source")
        word = "" if kind == "word" and previous == "." else token.lower()  # `t.end` is a name
        assigned, targets = targets, 0

        if word in ("(", "[", "case"):
            outer.append(level)
            level = _Level(word, previous, level.copies)
            if len(outer) > MAX_DEPTH:
                raise refusal("sql.too_deep", f"the limit is {MAX_DEPTH} levels of brackets")
        elif word in (")", "]"):
            while level.opener == "case":  # it was a column's label
                level = close()
            if outer:
                targets = level.items if updates and level.after in ("set", ",") else 0
                level = close()
        elif word == "end" and level.opener == "case":
            level = close()
        elif word == "and" and level.in_between:
            level.in_between = False
        elif word in _SEPARATORS:
            level.tallest, level.steps, level.below = level.height(), 0, 0
            if word in (",", ";", "where"):
                level.items += 1
                level.copies = outer[-1].copies if outer else 1
        elif word in _STACKERS:
            stacked += 1
        elif word and word != "." and kind in ("word", "mark"):
            level.steps += 1
            level.in_between |= word == "between"
            updates |= word == "update"
            if assigned and word[0] == "=":  # each column gets its own copy of the source
                level.copies *= assigned
        if level.steps + stacked > MAX_STEPS:
            break
        previous = word
    while outer:
        level = close()
    if level.height() + stacked > MAX_STEPS:
        raise refusal("sql.too_deep", f"the limit is {MAX_STEPS} words and operators in a chain")
