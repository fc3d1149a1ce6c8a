"""Lines for a person to read: wrapped, safe in any encoding, and in colour only on a terminal."""

import os
import shutil
import sys
import textwrap
from typing import Literal

from mantlet.system.text import printable

Style = Literal["", "bold", "dim", "red", "green", "yellow", "cyan"]
Part = str | tuple[Style, str]

_CODES: dict[Style, int] = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_WIDEST, _NARROWEST = 100, 30


def say(*parts: Part) -> None:
    """Print one line. No text in it can act on the terminal."""
    styled: list[tuple[Style, str]] = [("", it) if isinstance(it, str) else it for it in parts]
    line = "".join(_painted(style, printable(text)) for style, text in styled)
    encoding = sys.stdout.encoding or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def say_wrapped(lead: Part, style: Style, text: str) -> None:
    """`text` after `lead`, and its further lines beneath it. No word is broken."""
    indent = len(lead if isinstance(lead, str) else lead[1])
    width = max(min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST) - indent, _NARROWEST)
    for line in textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False):
        say(lead, (style, line))
        lead = " " * indent


def _painted(style: Style, text: str) -> str:
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    if not style or is_plain or not sys.stdout.isatty():
        return text
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m"
