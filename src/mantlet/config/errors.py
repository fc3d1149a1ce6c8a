"""What is wrong with a setting, and where. The file and line are added by `document`."""

import re
from collections.abc import Iterable

Key = tuple[str | int, ...]
"""The way to a value: table keys, and positions in arrays."""


class ConfigError(Exception):
    """`problem` says what is wrong, then the remedy. It never quotes a possible secret."""

    def __init__(self, key: Key, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem


def dotted(key: Key) -> str:
    """`key` as one would write it in TOML."""
    return "".join(_step(part) for part in key).removeprefix(".")


def unknown(key: Key, noun: str, word: str, known: Iterable[str]) -> ConfigError:
    return ConfigError(key, f'unknown {noun} "{word}". {suggestion(word, known)}')


def suggestion(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    choices = list(known)
    plain = word.strip().lower()
    close = get_close_matches(plain, choices, n=1, cutoff=0.7) or [
        choice for choice in choices if plain in choice.split("_")
    ]
    return f'Did you mean "{close[0]}"?' if close else f"Use one of: {', '.join(choices)}."


def _step(part: str | int) -> str:
    if isinstance(part, int):
        return f"[{part}]"
    return f".{part}" if re.fullmatch(r"[A-Za-z0-9_-]+", part) else f'."{part}"'
