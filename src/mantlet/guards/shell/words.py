"""One word of a command: its value once the quotes are gone, if nothing else can change it."""

import glob
import re
from typing import NamedTuple

from mantlet.guards.shell.rules import refusal

_PART = re.compile(
    r"""(?P<bare>(?>(?:[^\s|&;()<>'"\\`$]++|\$(?=[ \t\n|&;<>]|\Z))+))
      | '(?P<single>[^']*+)'
      | "(?P<double>(?:[^"\\`$]|\\[^\n]|\$(?=["|/) ]|\\[^\n])|)*+)"
      | \\(?P<escaped>[^\n])""",
    re.VERBOSE,
)
_ESCAPE_IN_DOUBLE = re.compile(r'\\([$`"\\])')

QUOTED = "\0"
"""Stands for quoted text in a word's shape. No command holds one."""

_SIMPLE_BRACES = re.compile(r"\{(?!\})(?:(?!\.\.)[^{}]|)*+\}")
_TILDE = re.compile(r"~|[^=]++=(?:.*[=:])?~")
_SIMPLE_BRACKETS = re.compile(r"\[!?(?>(?:[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]|[A-Za-z0-9_.])+)\]")


class Word(NamedTuple):
    """A word without its quotes, before any pattern in it is expanded."""

    text: str
    shape: str
    """The characters that the shell may still act on, with `QUOTED` in place of the others."""
    pattern: str | None = None
    """For `fnmatch`, if the shell will match the word against file names."""


def read_word(command: str, start: int) -> tuple[Word, int] | None:
    """Read as much of a word as is literal, and return it with its end."""
    parts: list[tuple[str, bool]] = []
    end = start
    while match := _PART.match(command, end):
        kind = match.lastgroup or ""
        value = _ESCAPE_IN_DOUBLE.sub(r"\1", match[kind]) if kind == "double" else match[kind]
        parts.append((value, kind == "bare"))
        end = match.end()
    if not parts:
        return None
    text = "".join([value for value, _ in parts])
    shape = "".join([value if bare else QUOTED for value, bare in parts])
    if _TILDE.match(shape):
        raise refusal("shell.expansion", "a home folder (~)", text)
    if _may_expand_braces(shape):
        raise refusal("shell.expansion", "a brace expansion ({a,b} or {1..3})", text)
    if not _is_pattern(shape):
        return Word(text, shape), end
    pattern = "".join([value if bare else glob.escape(value) for value, bare in parts])
    return Word(text, shape, pattern), end


def _may_expand_braces(shape: str) -> bool:
    """`@{1}..@{2}` is literal. Bash looks past a first closing brace, so `{a}b,c}` is not."""
    if "{" not in shape:
        return False
    span = shape[shape.find("{") : shape.rfind("}") + 1]
    return "," in span or (".." in span and "}" in _SIMPLE_BRACES.sub("", span))


def _is_pattern(shape: str) -> bool:
    if shape in ("[", "[["):
        raise refusal("shell.construct", "a test in brackets")
    if "[" in _SIMPLE_BRACKETS.sub("", shape):
        raise refusal("shell.glob", "has brackets other than such as [abc], [a-z] or [!0-9]", shape)
    return "*" in shape or "?" in shape or "[" in shape
