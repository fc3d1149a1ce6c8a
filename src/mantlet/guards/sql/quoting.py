"""The pieces of patterns from which the SQL lexers are built."""

import re

LETTER = r"A-Za-z_\x80-\U0010ffff"
PART = rf"[{LETTER}0-9$]"


def quoted(mark: str) -> str:
    """Text between two marks, in which a mark is doubled."""
    return f"{mark}[^{mark}]*+(?:{mark}{mark}[^{mark}]*+|)*+{mark}"


def escaped(mark: str) -> str:
    """Like `quoted`, where a backslash also takes the next character with it."""
    return rf"{mark}(?:[^{mark}\\]++|\\.|{mark}{mark}|)*+{mark}"


def scanner(kinds: dict[str, str]) -> re.Pattern[str]:
    """Matches the next token. Its `lastgroup` is one of `kinds`, "end" or "other"."""
    choices = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items())
    return re.compile(rf"[ \t\r\n]*+(?:{choices}|(?P<end>\Z)|(?P<other>.))", re.DOTALL)
