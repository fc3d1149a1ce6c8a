"""File name patterns, expanded as bash does with its default options."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from mantlet.guards.shell.expand import ODD_BRACKET, is_pattern, plain
from mantlet.guards.shell.expand import pattern as as_pattern
from mantlet.guards.shell.files import TouchedFiles
from mantlet.guards.shell.rules import refusal

_MAX_PATTERN = 1024
_ESCAPED = re.compile(r"\[[*?[]\]")
_WILD = re.compile(r"[*?[]")


class ExpandedWord(NamedTuple):
    """One argument as the program gets it."""

    text: str
    matched: bool = False
    """It came from a pattern. The order of matches depends on the server's locale."""


class Search(NamedTuple):
    """A real folder in which a pattern looks, and the names that it takes."""

    folder: str
    takes: Callable[[str], bool]


def expand(
    words: Iterable[str], cwd: str, files: TouchedFiles
) -> tuple[list[ExpandedWord], list[Search]]:
    """Return the arguments that the program gets. Every match is judged, whatever it is for."""
    arguments: list[ExpandedWord] = []
    searches: list[Search] = []
    for word in words:
        matches = _matches(word, cwd, files, searches) if is_pattern(word) else []
        for match in matches:
            if match.startswith("-"):
                raise refusal("shell.glob", "matches a name that starts with - (use ./*)", match)
            files.use(cwd, match)
        arguments += [ExpandedWord(match, True) for match in matches] or [ExpandedWord(plain(word))]
    return arguments, searches


def check_settled(searches: list[tuple[int, Search]], writes: list[tuple[int, str]]) -> None:
    """Refuse a pattern that could match a file which another command of the list creates.

    Each item comes with its command's position. A command's own files appear after its patterns
    are expanded.
    """
    created: dict[str, set[tuple[int, str]]] = {}
    for writer, path in writes if searches else ():
        if not os.path.lexists(path):
            folder, name = os.path.split(path)
            created.setdefault(folder, set()).add((writer, name))
    for reader, search in searches:
        for writer, name in created.get(search.folder, ()):
            if writer != reader and search.takes(name):
                raise refusal("shell.glob", "could match a file that the command creates", name)


def _matches(word: str, cwd: str, files: TouchedFiles, searches: list[Search]) -> list[str]:
    if ODD_BRACKET in word:
        raise refusal("shell.glob", "has brackets other than such as [abc], [a-z] or [!0-9]")
    text = plain(word)
    if len(text) > _MAX_PATTERN or "//" in text:
        raise refusal("shell.glob", "is very long, or holds //", text)
    found, wild = [""], False
    steps = zip(text.split("/"), as_pattern(word).split("/"), strict=True)
    for index, (name, pattern) in enumerate(steps):
        parents = [path + "/" for path in found] if index else found
        is_literal = not _WILD.search(_ESCAPED.sub("", pattern))
        if is_literal and not wild:
            found = [parent + name for parent in parents]
            continue
        if wild:
            parents = [path for path in parents if os.path.isdir(os.path.join(cwd, path))]
        wild, found = True, []
        takes = name.__eq__ if is_literal else _matcher(pattern)
        for parent in parents:
            folder = files.admit(cwd, parent)
            searches.append(Search(folder, takes))
            if not is_literal:
                found += [parent + entry for entry in files.names_in(folder) if takes(entry)]
            elif os.path.lexists(os.path.join(cwd, parent + name)):
                found.append(parent + name)
    return sorted(found)


def _matcher(pattern: str) -> Callable[[str], bool]:
    as_text = re.compile(fnmatch.translate(pattern)).match
    as_bytes = re.compile(fnmatch.translate(_bytewise(pattern))).match

    def takes(name: str) -> bool:
        if name.startswith(".") and not pattern.startswith("."):
            return False
        taken = bool(as_text(name))
        if not name.isascii() and taken != bool(as_bytes(_bytewise(name))):
            raise refusal("shell.glob", "matches other names in other locales", name)
        return taken

    if takes(".") or takes(".."):
        raise refusal("shell.glob", "matches . or .. in some shells (use .[!.]*)", pattern)
    return takes


def _bytewise(text: str) -> str:
    """As the C locale sees it, where `?` stands for one byte."""
    return os.fsencode(text).decode("latin-1")
