"""Programs whose text is passed to another Python. They import only the standard library."""

from functools import cache
from pathlib import Path


@cache
def source(name: str) -> str:
    return Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")


def calling(name: str, function: str, *arguments: object) -> str:
    """A script's text, ending in a call. The arguments must be plain values, such as text."""
    return f"{source(name)}\n{function}(*{arguments!a})\n"
