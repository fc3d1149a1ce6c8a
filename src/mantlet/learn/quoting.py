"""Names from the log are untrusted. These are the only ways in which one enters a draft."""

import textwrap
from collections.abc import Callable

from mantlet.system.text import printable

_WIDTH = 100


def cedar(text: str) -> str:
    return _string(text, lambda code: f"\\u{{{code:x}}}")


def toml(value: object) -> str:
    match value:
        case str():
            return _string(value, lambda code: f"\\U{code:08x}")
        case dict():
            pairs = (f"{toml_key(key)} = {toml(it)}" for key, it in value.items())
            return f"{{ {', '.join(pairs)} }}"
        case list() | tuple():
            return f"[{', '.join(map(toml, value))}]"
    return str(value).lower()


def toml_key(key: str) -> str:
    return key if key.isascii() and key.replace("-", "_").isidentifier() else toml(key)


def comment(mark: str, text: str) -> str:
    """Whole lines that each start with `mark`, whatever `text` holds."""
    lines = textwrap.wrap(
        printable(text), _WIDTH - len(mark) - 1, break_long_words=False, break_on_hyphens=False
    )
    return "".join(f"{mark} {line}\n" for line in lines)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _string(text: str, escape: Callable[[int], str]) -> str:
    """What a reviewer could not see is spelt out too."""
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(it if printable(it) == it else escape(ord(it)) for it in text) + '"'
