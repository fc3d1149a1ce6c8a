"""A loose reading of a command that the guard objects to, and that report mode lets run anyway.

It finds the files that the command spells out. It cannot find those behind a pattern, a variable
that the command sets, or a script.
"""

import re
from collections.abc import Iterator

from mantlet.guards.path.client_files import MOVES
from mantlet.guards.path.protected import UnconfinedPaths
from mantlet.guards.path.rules import MAX_PATH_BYTES
from mantlet.guards.shell.arguments import possible_paths
from mantlet.guards.shell.rules import MAX_FOLDERS

_PIECE = re.compile(r"""[;&|()`\n]|(?:'[^']*'|"[^"]*"|\\.|[^\s;&|()`<>])+""")
_QUOTING = re.compile(r"""['"\\]""")


def look_through(words: list[str], cwd: object, paths: UnconfinedPaths) -> bool:
    """Show `paths` whatever could be a path in the command. Return whether it moves files."""
    folders, moves = [cwd], False
    for program, *arguments in (words, *_commands(" ".join(words))) if words else ():
        name = program.rpartition("/")[2]
        moves = moves or bool(name.isalnum() and MOVES.search(name))
        # `cp a .` and `mv a .` leave the last folder where it is.
        moved = set({"rm": arguments, "rmdir": arguments, "mv": arguments[:-1]}.get(name, ()))
        for word in dict.fromkeys((program, *arguments)):
            paths.look_at(word, folders, moves=word in moved)
            for part in {*possible_paths(word[:MAX_PATH_BYTES])} - {word}:
                paths.look_at(part, folders, moves=False)
        if name == "cd" and arguments and len(folders) < MAX_FOLDERS:
            folders += [f"{folder or '.'}/{arguments[-1]}" for folder in folders] + arguments[-1:]
    return moves


def _commands(text: str) -> Iterator[list[str]]:
    words: list[str] = []
    for piece in (*_PIECE.findall(text), ";"):
        if piece not in ";&|()`\n":
            words.append(_QUOTING.sub("", piece))
        elif words:
            yield words
            words = []
