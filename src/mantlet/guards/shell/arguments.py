"""Judges the arguments of one program, run in one folder."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mantlet.guards.path.protected import Protected
from mantlet.guards.shell import options
from mantlet.guards.shell.files import TouchedFiles
from mantlet.guards.shell.globs import ExpandedWord
from mantlet.guards.shell.programs import Program
from mantlet.guards.shell.rules import refusal
from mantlet.guards.shell.scripts import SCRIPTS

_SHORT_OPTIONS = re.compile(r"-[A-Za-z0-9]+")
_WEB_ADDRESS = re.compile(r"https?://")
_SEPARATORS = re.compile(r"[=,:@]")


@dataclass
class ArgumentChecks:
    """Checks each of a program's arguments by what it means to that program."""

    files: TouchedFiles
    protected: Protected
    lifted: frozenset[str]
    cwd: str

    def by_rules(self, program: Program, arguments: Iterable[ExpandedWord], *, piped: bool) -> None:
        reading = options.read(program, arguments, self.lifted)
        values = options.meanings(reading, piped=piped)
        for value in values:
            self._value(value, recursive=reading.is_recursive)
        if reading.unread:
            # The unknown option may be one that writes, as in `sed p FILE -i`.
            files = [value.argument for value in values if value.kind == "read"]
            self.without_rules([*files, *reading.unread])
        if program.style == "git":  # from any folder, and whatever its operands, it sees it all
            self.files.use_as_far_as_rooted(_work_tree(self.cwd))

    def without_rules(self, arguments: Iterable[ExpandedWord]) -> None:
        """Nothing is known of the program, so whatever could be a path counts as written.

        It may also read its folder without being told to.
        """
        for text, _ in arguments:
            self.files.suspect(self.cwd, text, "write", even_if_absent=not text.startswith("-"))
            for part in possible_paths(text):
                if part.startswith("~/"):  # many programs expand this themselves
                    part = os.path.expanduser(part)
                if part != text:
                    self.files.suspect(self.cwd, part, "write", even_if_absent="/" in part)
        self.files.use(self.cwd, ".")

    def _value(self, value: options.Meaning, *, recursive: bool) -> None:
        files, cwd, text = self.files, self.cwd, value.argument.text
        if value.may_be_file:
            files.suspect(cwd, text, "read")
        if value.argument.matched and (value.kind in SCRIPTS or value.kind == "folder"):
            raise refusal("shell.glob", "stands where a script or one folder is expected", text)
        match value.kind:
            case "text":
                pass
            case "read" | "contents" if text == "-" and not os.path.lexists(f"{cwd}/-"):
                pass
            case "read":
                real = files.use(cwd, text)
                checked = recursive and "shell.recursive_read" not in self.lifted
                if checked and self.protected.lies_below(real):
                    raise refusal("shell.recursive_read", detail=real)
            case "contents":
                files.use_all_in(cwd, text)
            case "folder":
                self.cwd = files.use(cwd, text)
            case "revision":
                self._revision(text)
            case kind:
                is_harmless, message = SCRIPTS[kind]
                if not is_harmless(text):
                    if "shell.script" not in self.lifted:
                        raise refusal("shell.script", message, text)
                    self.without_rules(())

    def _revision(self, text: str) -> None:
        """A revision, a path, or both. After a colon, only ./ and ../ start at the folder."""
        self.files.suspect(self.cwd, text, "read")
        top = _work_tree(self.cwd) if ":" in text else self.cwd
        while text := text.partition(":")[2]:
            start = self.cwd if text.startswith(("./", "../")) else top
            self.files.suspect(start, text, "read", even_if_absent=":" not in text)


def possible_paths(text: str) -> Iterator[str]:
    """Where a path may hide: `--out=PATH`, `-xfPATH`, `@PATH`, `PATH::test`, `PATH,PATH`."""
    if short := _SHORT_OPTIONS.match(text):
        yield from (text[start:] for start in range(2, short.end() + 1))
    value = text.partition("=")[2]
    yield value
    if not (_WEB_ADDRESS.match(text) or _WEB_ADDRESS.match(value)):
        yield from _SEPARATORS.split(text)


def _work_tree(cwd: str) -> str:
    folder = start = os.path.realpath(cwd)
    while not os.path.lexists(os.path.join(folder, ".git")):
        if folder == os.path.dirname(folder):
            return start
        folder = os.path.dirname(folder)
    return folder
