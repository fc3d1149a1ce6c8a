"""Reads `words.toml`, and finds its words in names."""

import os
from functools import cache

from mantlet.config.decoding import decode
from mantlet.config.document import document
from mantlet.config.section import Section
from mantlet.model import Json
from mantlet.system.text import words_in

TEXT_LENGTH = 400
"""A server writes these names and descriptions, so only their start is read."""


class Signs(Section, frozen=True, kw_only=True):
    """How one kind of argument shows itself. `words.toml` explains each key."""

    formats: tuple[str, ...] = ()
    name: str
    description: str
    vague_name: str
    context: str
    unless: str
    unless_about: str = "(?!)"
    unless_tool: str = "(?!)"


class Vocabulary(Section, frozen=True, kw_only=True):
    """The tables of `words.toml`."""

    verbs: dict[str, str]
    tools: dict[str, str]
    topics: dict[str, str]
    arguments: dict[str, Signs]


@cache
def vocabulary() -> Vocabulary:
    """It is read when the first tool needs it."""
    with document(os.path.join(os.path.dirname(__file__), "words.toml")) as tables:
        return decode(tables, Vocabulary)


def description_of(described: Json) -> str:
    """In lower case, with single spaces."""
    text = described.get("description")
    return " ".join(text[:TEXT_LENGTH].lower().split()) if type(text) is str else ""


def has_any(words: list[str], word_list: str) -> bool:
    """Whether one of `words` is in a list of the vocabulary."""
    return not _with_plurals(word_list).isdisjoint(words)


def verbs_in(name: str) -> set[str]:
    """What a name says is done: `get_delete_status` reads, and `find_and_delete` also destroys.

    A verb at the very end counts too, since the words before it may be nouns: `comment_delete`.
    """
    words = words_in(name[:TEXT_LENGTH])
    verbs = vocabulary().verbs
    found: set[str] = set()
    is_awaited = True
    for place, word in enumerate(words, 1):
        kinds = {kind for kind in verbs if word in verbs[kind].split()}
        if is_awaited or (place == len(words) and "destroys" in kinds):
            found |= kinds
        is_awaited = word in ("and", "or") or (is_awaited and not kinds)
    return found


@cache
def _with_plurals(word_list: str) -> frozenset[str]:
    return frozenset(
        form
        for word in word_list.split()
        for form in (word, f"{word}s", f"{word}es", f"{word.removesuffix('y')}ies")
    )
