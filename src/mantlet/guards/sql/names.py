"""Dotted names: how an operator writes them in a list, and how a resource spells them."""

import re
import string
from collections.abc import Callable, Iterable

Fold = Callable[[str], str]

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_PART = r'"(?:[^"\0]|"")+"|`(?:[^`\0]|``)+`|[^\s\0."`\',;()\[\]]+'
_DOTTED = re.compile(rf"(?:{_PART})(?:\.(?:{_PART}))*")
_WILDCARDS = {"*": "[^\0]*", "?": "[^\0]"}
_POSTGRES_NAME_BYTES = 63


def ascii_lower(name: str) -> str:
    """PostgreSQL and SQLite fold no other letters."""
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


def spell(part: str) -> str:
    """Quote a part that would otherwise make two different names read alike."""
    return '"' + part.replace('"', '""') + '"' if "." in part or '"' in part else part


def entries(option: str, values: Iterable[str]) -> list[str]:
    if isinstance(values, str):
        return [values]
    if not isinstance(values, Iterable):
        raise ValueError(f"{option} must be a list of names, not {values!r}.")
    return list(values)


def split(option: str, entry: object, forms: tuple[str, ...]) -> list[str]:
    """The parts of `entry`, still quoted. `forms` shows the accepted shapes, shortest first."""
    if isinstance(entry, str) and _DOTTED.fullmatch(entry):
        parts: list[str] = re.findall(_PART, entry)
        if len(parts) <= len(forms):
            return parts
    raise ValueError(
        f"{option} has the malformed entry {entry!r}. Write {' or '.join(forms)}, and put double "
        "quotes around a part that holds a dot, a space or other punctuation."
    )


def literal(part: str, fold: Fold | None) -> str:
    """The name that `part` means. With no `fold`, PostgreSQL's rules apply."""
    quote = part[0] if part[0] in '"`' else ""
    name = part[1:-1].replace(quote * 2, quote) if quote else part
    if fold:
        return fold(name)
    name = name if quote else ascii_lower(name)
    return name.encode()[:_POSTGRES_NAME_BYTES].decode(errors="ignore")


def pattern(part: str, fold: Fold | None, *, denies: bool) -> str:
    """A regular expression for `part`. Outside quotes, `*` and `?` are wildcards."""
    if part[0] in '"`':
        return re.escape(literal(part, fold))
    names = {literal(part, fold)}
    if denies:  # whoever denies Users may well mean the table that was created as "Users"
        names.add(literal(f'"{part}"', fold))
    globs = ("".join(_WILDCARDS.get(char) or re.escape(char) for char in name) for name in names)
    return f"(?:{'|'.join(sorted(globs))})"


def matcher(patterns: Iterable[Iterable[str]]) -> Callable[[str], object]:
    """Match names whose parts are joined by NUL, which no name can hold."""
    return re.compile("|".join(map("\0".join, patterns)) or "(?!)").fullmatch
