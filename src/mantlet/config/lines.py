"""Finds the line of a key, which tomllib does not keep. The text is known to be valid TOML."""

import re
import tomllib

from mantlet.config.errors import Key

_TOKEN = re.compile(
    r"""
      \#[^\n]*
    | "{3} (?: \\. | [^\\] )*? "{3,5}
    | '{3} .*? '{3,5}
    | " (?: \\. | [^\\"] )* "
    | ' [^']* '
    | [\[\]{},=\n]
    | [^\s\[\]{},=\#"']+
    """,
    re.VERBOSE | re.DOTALL,
)


def line_of(text: str, key: Key) -> int:
    """Where `key` first appears or, if it is missing, the nearest table that should hold it."""
    offsets = _Scanner(text).offsets
    while key and key not in offsets:
        key = key[:-1]
    return text.count("\n", 0, offsets.get(key, 0)) + 1


class _Scanner:
    def __init__(self, text: str) -> None:
        self.offsets: dict[Key, int] = {}
        # Reversed, so that the next token is the last. A final line feed ends the last value.
        self._tokens = [t for t in _TOKEN.finditer(text + "\n") if t[0][0] != "#"][::-1]
        table: Key = ()
        while self._tokens:
            if self._take("["):
                self._take("[")
                table = self._key((), until="]")
                self._take("]")
            elif not self._take("\n"):
                self._value(self._key(table, until="="))

    def _take(self, *symbols: str) -> bool:
        found = self._tokens[-1][0] in symbols
        if found:
            self._tokens.pop()
        return found

    def _key(self, table: Key, until: str) -> Key:
        offset = self._tokens[-1].start()
        spelled = ""
        while not self._take(until):
            spelled += self._tokens.pop()[0]
        # tomllib itself undoes the dots, quotes and escapes.
        key, nested = table, tomllib.loads(f"{spelled} = 0")
        while isinstance(nested, dict):
            part, nested = nested.popitem()
            key = (*key, part)
            self.offsets.setdefault(key, offset)
        return key

    def _value(self, key: Key) -> None:
        if self._take("{"):
            while not self._take("}"):
                if not self._take(",", "\n"):
                    self._value(self._key(key, until="="))
        elif self._take("["):
            index = 0
            while not self._take("]"):
                if not self._take(",", "\n"):
                    self.offsets.setdefault((*key, index), self._tokens[-1].start())
                    self._value((*key, index))
                    index += 1
        else:
            while self._tokens[-1][0] not in (",", "]", "}", "\n"):
                self._tokens.pop()
