"""The manual's pages, split into fenced blocks and prose."""

import re
import shlex
import tomllib
from typing import NamedTuple

import pytest

from tests.support.programs import ROOT

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text()
    for pattern in (
        "README.md",
        "CONTRIBUTING.md",
        "SECURITY.md",
        "docs/**/*.md",
        "examples/**/*.md",
    )
    for path in sorted(ROOT.glob(pattern))
}
FENCED = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


def exceptions(kind):
    """What the tests leave out, with the reasons, from every TOML file in this folder."""
    files = sorted(ROOT.glob("tests/docs/*.toml"))
    tables = [tomllib.loads(file.read_text()).get(kind, {}) for file in files]
    return {name: reason for table in tables for name, reason in table.items()}


class Block(NamedTuple):
    page: str
    line: int
    language: str
    text: str


BLOCKS = [
    Block(page, text.count("\n", 0, found.start()) + 1, *found.groups())
    for page, text in PAGES.items()
    for found in FENCED.finditer(text)
]


def prose(page):
    return FENCED.sub("", PAGES[page])


def blocks(*languages, page=None):
    return [it for it in BLOCKS if it.language in languages and page in (None, it.page)]


def each(chosen):
    return pytest.mark.parametrize("block", chosen, ids=lambda it: f"{it.page}:{it.line}")


class Command(NamedTuple):
    words: list[str]
    output: tuple[str, str] | None
    """The file that it is redirected to, and the mode to open that in."""
    comment: str


def commands(block):
    for line in block.text.splitlines():
        typed, _, comment = line.partition("  # ")
        match shlex.split(typed):
            case [*words, ">" | ">>" as sign, file]:
                yield Command(words, (file, "w" if sign == ">" else "a"), comment)
            case words:
                yield Command(words, None, comment)
