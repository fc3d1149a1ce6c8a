"""What commands print, and ask. No text in it can act on the terminal."""

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable
from typing import Literal

import msgspec

from mantlet.protocol import strict
from mantlet.system.right_to_left import isolated
from mantlet.system.text import printable

Style = Literal["", "bold", "dim", "red", "green", "yellow", "cyan"]
Part = str | tuple[Style, str]

_CODES: dict[Style, int] = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_WIDEST, _NARROWEST = 100, 30


def say(*parts: Part) -> None:
    """Print one line, in colour only on a terminal."""
    styled: list[tuple[Style, str]] = [
        ("", part) if isinstance(part, str) else part for part in parts
    ]
    print("".join(_painted(style, printable(text)) for style, text in styled), flush=True)


def say_lines(*lines: str) -> None:
    for line in lines:
        say(line)


def say_diff(lines: Iterable[str]) -> None:
    """Lines that are added in green, and those that are removed in red."""
    styles: dict[str, Style] = {"+": "green", "-": "red", "@": "dim"}
    for line in lines:
        say("  ", (styles.get(line[:1], ""), line))


def say_json(value: object) -> None:
    """One line of JSON, in UTF-8 whatever the locale says. Bytes are JSON already."""
    try:
        line = value if isinstance(value, bytes) else strict.dumps(value)
    except UnicodeEncodeError:  # a file's name need not be Unicode
        line = json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()
    sys.stdout.buffer.write(printable(line.decode(errors="surrogateescape")).encode() + b"\n")


def say_wrapped(lead: Part, style: Style, text: str) -> None:
    """`text` after `lead`, and its further lines beneath it. No word is broken."""
    for line in wrapped(lead, style, text):
        say(*line)


def wrapped(lead: Part, style: Style, text: str) -> list[tuple[Part, ...]]:
    """The lines that `say_wrapped` prints."""
    indent = len(lead if isinstance(lead, str) else lead[1])
    width = max(min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST) - indent, _NARROWEST)
    lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    return [(" " * indent if n else lead, (style, line)) for n, line in enumerate(lines)]


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def agrees(question: str) -> bool:
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except (EOFError, UnicodeDecodeError):
        say()
        return False


def _painted(style: Style, text: str) -> str:
    if os.environ.get("TERM") == "dumb" or not sys.stdout.isatty():
        return text  # a program that reads it must find what is stored
    if not style or os.environ.get("NO_COLOR"):
        return isolated(text)
    return f"\x1b[{_CODES[style]}m{isolated(text)}\x1b[0m"
