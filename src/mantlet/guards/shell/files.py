"""What one check has found on the disk, and how much more it may look at."""

import os
import re
from contextlib import suppress

from mantlet.guards.path.client_files import MOVES
from mantlet.guards.path.guard import Access, PathJail
from mantlet.guards.path.resolve import contains
from mantlet.guards.shell.rules import MAX_PATH_STEPS, MAX_PATHS, MAX_SCANNED, refusal
from mantlet.guards.totals import note_writes
from mantlet.model import Refused, Resource

_MAX_NAME_BYTES = 255
_PLAIN_OPTIONS = re.compile(r"-[afinprRuv]+")
"""Those of cp and mv that change neither which operand is which, nor where a file goes."""


class TouchedFiles:
    """Lives for one check, so that threads share nothing. `cwd` is always an absolute path."""

    def __init__(self, jail: PathJail) -> None:
        self.resources: list[Resource] = []
        self._jail = jail
        self._paths = self._steps = self._scanned = 0

    def admit(self, cwd: str, path: str, access: Access = "read") -> str:
        """Return the real path, without reporting it. Joining first keeps a quoted `~` literal."""
        path = os.path.join(cwd, path)
        self._paths += 1
        self._steps += path.count("/")
        if self._paths > MAX_PATHS or self._steps > MAX_PATH_STEPS:
            raise refusal("shell.too_large", f"{MAX_PATHS} paths, or too many long ones")
        return self._jail.check(path, access)[0].name

    def use(self, cwd: str, path: str, access: Access = "read") -> str:
        if path == "/dev/null":
            return path
        real = self.admit(cwd, path, access)
        self.resources.append(Resource("file", real, access))
        return real

    def suspect(self, cwd: str, text: str, access: Access, *, even_if_absent: bool = False) -> None:
        """Judge a word that need not be a path. It is reported if there is such a file."""
        too_long = len(os.fsencode(text.partition("/")[0])) > _MAX_NAME_BYTES and ".." not in text
        if too_long or text in ("", "/dev/null"):
            return
        exists = os.path.lexists(os.path.join(cwd, text))
        try:
            real = self.admit(cwd, text, access)
            if access == "write" and not exists:  # an earlier program may put a `.env` there
                self._jail.check(os.path.join(cwd, text), "read")
        except Refused as refused:
            # The path guard raises this last of all, so every other rule has passed.
            if refused.rule == "path.ambiguous" and not exists:
                return
            raise
        if exists or even_if_absent:
            self.resources.append(Resource("file", real, access))

    def use_all_in(self, cwd: str, path: str) -> None:
        """For a program that opens whatever a folder holds, following links."""
        pending, seen = [self.use(cwd, path)], set()
        while pending:
            folder = pending.pop()
            if folder not in seen and os.path.isdir(folder):
                seen.add(folder)
                pending += [self.use(folder, name) for name in self.names_in(folder)]

    def use_as_far_as_rooted(self, folder: str) -> None:
        """For a real folder that may lie above the roots. Those in it then stand for it."""
        roots = self._jail.roots
        is_inside = any(contains(root, folder) for root in roots)
        for path in [folder] if is_inside else [root for root in roots if contains(folder, root)]:
            self.use(path, ".")

    def names_in(self, folder: str) -> list[str]:
        """List a folder that has been admitted. One that is not there holds nothing."""
        names = []
        try:
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
                for entry in entries:
                    self._scanned += 1
                    if self._scanned > MAX_SCANNED:
                        raise refusal("shell.too_large", f"{MAX_SCANNED} names to look through")
                    names.append(entry.name)
        except OSError:  # the server may be able to list what we cannot
            raise refusal("shell.glob", "or comparison needs a closed folder", folder) from None
        return sorted(names)


def note_program_writes(
    program: str, words: list[str], cwd: str, written: list[str], *, is_first: bool
) -> None:
    """Say which of the paths that count as `written` the program may change, and which move.

    Unless it `is_first` to run, another program may have made a folder that is not there yet.
    """
    operands = [word for word in words if not _PLAIN_OPTIONS.fullmatch(word)]
    is_plain = len(operands) > 1 and not any(word.startswith("-") for word in operands)
    if program in ("cp", "mv") and is_plain:
        *sources, target = [os.path.join(cwd, word) for word in operands]
        moved = [source for source in sources if program == "mv" or not os.path.isfile(source)]
        if not os.path.isdir(target):
            moved.append(target)
        if not is_first or os.path.isdir(target):
            # A source that ends in / or /. may stand for what it holds, which lands in the target.
            names = map(os.path.basename, [*sources, *map(os.path.normpath, sources)])
            moved += [os.path.join(target, name) for name in names]
        note_writes(moved=[*map(os.path.normpath, moved), *map(os.path.realpath, moved)])
    elif MOVES.search(program):
        note_writes(moved=written)
    else:
        note_writes(changed=written)
