"""What the searches on a command line are aimed at. A search of the whole project is ordinary."""

import os
import re
from collections.abc import Container, Iterator
from fnmatch import fnmatchcase

from mantlet.guards.path.rules import folded, names_credential
from mantlet.guards.shell.reader import Command, Reading

_FILTERS = ("--include", "--glob", "--iglob", "-g", "-name", "-iname", "-path", "-ipath")
"""Options that aim a search at certain names."""
_SOURCE = re.compile(r"[^/]*\.(?:pyi?|[jt]sx?|go|rs|java|kt|rb|php|[ch](?:pp)?|cs|md|rst|html|css)")
"""A search that is limited to such files is aimed at no credentials, wherever it starts."""
_FINDERS = frozenset({"find", "fd"})
_EXECUTES = frozenset({"-exec", "-execdir", "-ok", "-okdir"})
_SEARCHERS = _FINDERS | {"", "grep", "egrep", "fgrep", "rg"}
"""The nameless one is the client's own tool."""
_SOUGHT = (".env", ".netrc", "id_rsa", "id_ed25519")


def sought_credentials(reading: Reading) -> Iterator[str]:
    """The patterns with which credentials are looked for by name, if the finds are then read."""
    reads = [one for run in reading.commands for one in run.effects if one.action == "read"]
    for command in reading.commands:
        own = reads if _EXECUTES.intersection(command.words) else command.effects
        if any(not one.target for one in reads) or any(
            one.action == "read" and one.recursive for one in own
        ):
            yield from filter(_names_credentials, _filters(command))


def seeks_source(reading: Reading) -> bool:
    """Whether all that goes down into folders is a search that is limited to source files."""
    return all(
        command.program in _SEARCHERS and "-o" not in command.words and seeks_only(_SOURCE, command)
        for command in reading.commands
        if any(effect.recursive for effect in command.effects)
    )


def seeks_only(names: re.Pattern[str], command: Command) -> bool:
    """Whether a search is aimed at certain names, which are all of this kind."""
    patterns = list(_filters(command))
    return bool(patterns) and all(map(names.fullmatch, patterns))


def folders_of_finds(reading: Reading) -> list[str]:
    """Where a command finds names, which it may pass on to another."""
    return _listed_by(_FINDERS, reading)


def printed_names(reading: Reading) -> list[str]:
    """The paths that a command only prints, perhaps for another."""
    return _listed_by({"ls", "realpath", "readlink"}, reading)


def _listed_by(programs: Container[str], reading: Reading) -> list[str]:
    listers = (command for command in reading.commands if command.program in programs)
    effects = (effect for command in listers for effect in command.effects)
    return [effect.target for effect in effects if effect.action == "list" and effect.target]


def options(command: Command) -> list[str]:
    """Its words, with `--option=value` as two."""
    return [
        part
        for word in command.words
        for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]


def _filters(command: Command) -> Iterator[str]:
    words = ["", *options(command), ""]
    for before, option, pattern, after in zip(words, words[1:], words[2:], words[3:], strict=False):
        leaves_out = before in ("!", "-not") or pattern.startswith("!") or after == "-prune"
        if option in _FILTERS and not leaves_out:
            yield pattern


def _names_credentials(pattern: str) -> bool:
    name = os.path.basename(pattern)
    is_narrow = name[:1] != "*" and name != ".*"
    return names_credential(folded(pattern.replace("*", "")), is_folder=False) or (
        is_narrow and any(fnmatchcase(sought, name) for sought in _SOUGHT)
    )
