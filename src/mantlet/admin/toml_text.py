"""Writes TOML for a person to read, in which no text can add a key or hide a character."""

from collections.abc import Callable

from mantlet.system.text import printable


def toml(value: object) -> str:
    match value:
        case str():
            return quoted(value, lambda code: f"\\U{code:08x}")
        case dict():
            pairs = (f"{toml_key(key)} = {toml(it)}" for key, it in value.items())
            return f"{{ {', '.join(pairs)} }}"
        case list() | tuple():
            return f"[{', '.join(map(toml, value))}]"
    return str(value).lower()


def toml_key(key: str) -> str:
    return key if key.isascii() and key.replace("-", "_").isidentifier() else toml(key)


def quoted(text: str, escape: Callable[[int], str]) -> str:
    """What a reviewer could not see is spelt out too."""
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(it if printable(it) == it else escape(ord(it)) for it in text) + '"'
