"""Says where each key and value stands in JSON or TOML that has already been decoded."""

import json
import re
import tomllib
from typing import Literal

from msgspec import Struct

from mantlet.config.errors import Key

Syntax = Literal["json", "toml"]
Span = tuple[int, int]

# An unclosed string or comment runs to the end, so that no text is scanned twice.
JSON_STRING = r'"(?:[^"\\]++|\\.|)*+"?'
JSON_COMMENT = r"//[^\r\n]*+|/\*.*?(?:\*/|\Z)"
_TOML_LINE_STRING = r""""(?:[^"\\]++|\\.|)*+"|'[^']*+'"""
_STRING = {
    "json": JSON_STRING,
    "toml": rf'''"""(?:[^\\]|\\.)*?"{{3,5}}|\'\'\'.*?'{{3,5}}|{_TOML_LINE_STRING}''',
}
_COMMENT = {"json": JSON_COMMENT, "toml": r"#[^\r\n]*+"}
_BARE = r"[^\s,\]}#/]++(?: \d\d:[^\s,\]}#]++)?"  # a TOML date and time may hold a space
_KEY = re.compile(rf"{_TOML_LINE_STRING}|[\w-]++", re.DOTALL)


def _each(pattern: str) -> dict[str, re.Pattern[str]]:
    return {
        syntax: re.compile(
            pattern.replace("STRING", _STRING[syntax]).replace("COMMENT", _COMMENT[syntax]),
            re.DOTALL,
        )
        for syntax in _STRING
    }


GAP = _each(r"(?:\s++|COMMENT|)*+")
_SCALAR = _each(f"STRING|{_BARE}")
_PARTS = _each(r"STRING|(?P<comment>COMMENT)|(?P<opens>[\[{])|(?P<closes>[\]}])")


class TextNode(Struct, frozen=True):
    """One key with its value, or one item of a list, by its offsets in the text."""

    path: Key
    kind: Literal["inline", "line", "header"]
    """Between brackets; or in TOML, a `key = value` line or a `[header]`."""
    start: int
    keys: tuple[Span, ...]
    """The last keys of `path`, as they are written here."""
    value: int
    end: int


def scan(text: str, syntax: Syntax, base: Key, depth: int, *, lines: bool) -> list[TextNode]:
    """The nodes down to `depth` keys, in order. `text` is a value at `base`, or TOML's `lines`."""
    scanner = _Scanner(text, syntax, depth)
    if lines:
        scanner.lines(base)
    else:
        scanner.value(base, "inline", scanner.skip(), ())
    return sorted(scanner.nodes, key=lambda node: node.start)


def line_of(text: str, key: Key) -> int:
    """Where `key` first appears in TOML or, if it is missing, the table that should hold it."""
    nodes = scan(text, "toml", (), len(key), lines=True)
    starts = (
        node.start
        for depth in range(len(key), 0, -1)
        for node in nodes
        if node.path[:depth] == key[:depth]
    )
    return text.count("\n", 0, next(starts, 0)) + 1


def comments(text: str, syntax: Syntax) -> list[Span]:
    return [part.span() for part in _PARTS[syntax].finditer(text) if part["comment"]]


def decoded(raw: str, syntax: Syntax) -> object:
    """The value of one string, number or other scalar."""
    return json.loads(raw) if syntax == "json" else tomllib.loads(f"value = {raw}")["value"]


class _Scanner:
    def __init__(self, text: str, syntax: Syntax, depth: int) -> None:
        self._text, self._syntax, self._depth = text, syntax, depth
        self._at = 0
        self.nodes: list[TextNode] = []

    def skip(self) -> int:
        return self._take(GAP[self._syntax]).end()

    def lines(self, table: Key) -> None:
        while (start := self.skip()) < len(self._text):
            if not self._took("["):
                self._member(table, "line")
                continue
            self._took("[")
            table, keys = self._keys()
            self._took("]")
            self._at += self._text.startswith("]", self._at)
            self.nodes.append(TextNode(table, "header", start, keys, self._at, self._at))

    def value(
        self, path: Key, kind: Literal["inline", "line"], start: int, keys: tuple[Span, ...]
    ) -> None:
        value = self.skip()
        if self._text[value] not in "[{":
            self._take(_SCALAR[self._syntax])
        elif len(path) >= self._depth:
            self._pass_over()
        elif self._took("{"):
            while not self._took("}"):
                self._member(path, "inline")
                self._took(",")
        else:
            self._took("[")
            index = 0
            while not self._took("]"):
                self.value((*path, index), "inline", self._at, ())
                self._took(",")
                index += 1
        self.nodes.append(TextNode(path, kind, start, keys, value, self._at))

    def _member(self, parent: Key, kind: Literal["inline", "line"]) -> None:
        start = self._at
        names, keys = self._keys()
        self._took(":" if self._syntax == "json" else "=")
        self.value((*parent, *names), kind, start, keys)

    def _keys(self) -> tuple[Key, tuple[Span, ...]]:
        found: list[re.Match[str]] = []
        while not found or self._took("."):
            self.skip()
            found.append(self._take(_KEY))
        names = (
            str(decoded(key[0], self._syntax)) if key[0][0] in "\"'" else key[0] for key in found
        )
        return tuple(names), tuple(key.span() for key in found)

    def _pass_over(self) -> None:
        depth = 0
        for part in _PARTS[self._syntax].finditer(self._text, self._at):
            depth += bool(part["opens"]) - bool(part["closes"])
            if depth == 0:
                self._at = part.end()
                return

    def _took(self, mark: str) -> bool:
        is_next = self._text.startswith(mark, self.skip())
        self._at += is_next
        return is_next

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if (match := pattern.match(self._text, self._at)) is None:
            raise ValueError("the text was not decoded before it was scanned")
        self._at = match.end()
        return match
