"""Names from the log are untrusted. One enters a draft only through these and `toml_text`."""

import textwrap

from mantlet.admin.toml_text import quoted
from mantlet.system.text import printable

_WIDTH = 100


def cedar(text: str) -> str:
    return quoted(text, lambda code: f"\\u{{{code:x}}}")


def comment(mark: str, text: str) -> str:
    """Whole lines that each start with `mark`, whatever `text` holds."""
    lines = textwrap.wrap(
        printable(text), _WIDTH - len(mark) - 1, break_long_words=False, break_on_hyphens=False
    )
    return "".join(f"{mark} {line}\n" for line in lines)
