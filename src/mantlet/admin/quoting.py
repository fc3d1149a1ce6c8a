"""Quotes untrusted text for TOML and Cedar, so that it can add no key and hide no character."""

import textwrap
from collections.abc import Callable

from mantlet.system.text import printable

_WIDTH = 100


def toml(value: object) -> str:
    match value:
        case str():
            return quoted(value, lambda code: f"\\U{code:08x}")
        case dict():
            pairs = (f"{toml_key(key)} = {toml(inner)}" for key, inner in value.items())
            return f"{{ {', '.join(pairs)} }}"
        case list() | tuple():
            return f"[{', '.join(map(toml, value))}]"
    return str(value).lower()


def toml_key(key: str) -> str:
    return key if key.isascii() and key.replace("-", "_").isidentifier() else toml(key)


def quoted(text: str, escape: Callable[[int], str]) -> str:
    """What a reviewer could not see is spelt out too."""
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    shown = (char if printable(char) == char else escape(ord(char)) for char in text)
    return '"' + "".join(shown) + '"'


def cedar(text: str) -> str:
    return quoted(text, lambda code: f"\\u{{{code:x}}}")


def comment(mark: str, text: str) -> str:
    """Whole lines that each start with `mark`, whatever `text` holds."""
    lines = textwrap.wrap(
        printable(text), _WIDTH - len(mark) - 1, break_long_words=False, break_on_hyphens=False
    )
    return "".join(f"{mark} {line}\n" for line in lines)
