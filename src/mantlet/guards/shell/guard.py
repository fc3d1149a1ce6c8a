"""The order of the shell guard's checks."""

import os
import re
from collections.abc import Iterable

from mantlet.guards.contract import lifted
from mantlet.guards.path import rules as path_rules
from mantlet.guards.path.guard import PathJail, StrPath
from mantlet.guards.path.protected import Protected
from mantlet.guards.shell import globs, programs, rules, syntax
from mantlet.guards.shell.arguments import ArgumentChecks
from mantlet.guards.shell.files import TouchedFiles, note_program_writes
from mantlet.guards.shell.folders import Folders, cd_target, enter
from mantlet.guards.shell.rules import refusal, shown
from mantlet.guards.shell.syntax import Command
from mantlet.guards.shell.words import Word
from mantlet.guards.totals import note_writes
from mantlet.model import Resource

_PROGRAM_NAME = re.compile(r"[\w./][\w./+@-]*(?<!/)")


class ShellGuard:
    """Accepts commands that start only the programs in `allow`, on files inside `roots`.

    Without `roots`, the current folder is the root. `protected` is as for `PathJail`, and `lift`
    takes that guard's rule ids as well.
    """

    def __init__(
        self,
        allow: Iterable[str],
        *,
        roots: StrPath | Iterable[StrPath] | None = None,
        protected: StrPath | Iterable[StrPath] = (),
        lift: Iterable[str] = (),
    ) -> None:
        self._allowed = _program_names(allow)
        self._lifted = lifted(lift, rules.LIFTABLE | path_rules.LIFTABLE)
        own = [protected] if isinstance(protected, str | os.PathLike) else list(protected)
        self._protected = Protected([os.fspath(path) for path in own])
        self._jail = PathJail(
            os.getcwd() if roots is None else roots,
            protected=own,
            lift=self._lifted & path_rules.LIFTABLE,
        )
        self._root = self._jail.roots[0]
        self._listed_by_path = [name for name in self._allowed if "/" in name]

    def check(self, command: str | list[str], cwd: StrPath | None = None) -> list[Resource]:
        """Return each program and file once, in order, or raise `Refused`.

        Text is read as bash reads it. A list is one program's arguments, which no shell may see.
        The command runs in `cwd`, which starts at the first root and defaults to it. That folder is
        among the files only if a program may read it.
        """
        _check_size(command)
        files = TouchedFiles(self._jail)
        start = self._start(cwd, files)
        if isinstance(command, str):
            self._follow(syntax.parse(command), Folders(start), files)
        else:
            for folder in sorted(start):
                self._run(Command([Word(text, "") for text in command]), folder, files)
        return list(dict.fromkeys(files.resources))

    def _start(self, cwd: StrPath | None, files: TouchedFiles) -> set[str]:
        if cwd is None or cwd == "":
            return {self._root}
        self._jail.check([cwd])  # this also refuses what is not text
        return enter(self._root, os.path.expanduser(cwd), files)

    def _follow(self, commands: list[Command], folders: Folders, files: TouchedFiles) -> None:
        searches: list[tuple[int, globs.Search]] = []
        writes: list[tuple[int, str]] = []
        for index, command in enumerate(commands):
            known, moved_to = len(files.resources), set()
            for cwd in sorted(folders.current):
                if command.words[0].text == "cd":
                    moved_to |= enter(cwd, cd_target(commands, index), files)
                else:
                    searches += [(index, found) for found in self._run(command, cwd, files)]
                for redirection in command.redirections:
                    self._redirect(redirection, cwd, files)
            writes += [
                (index, file.name) for file in files.resources[known:] if file.action == "write"
            ]
            folders.advance(command.joiner, moved_to)
        globs.check_settled(searches, writes)

    def _run(self, command: Command, cwd: str, files: TouchedFiles) -> list[globs.Search]:
        # 1. The program, exactly as listed. A relative path names another file in another folder.
        name = command.words[0].text
        moved = "/" in name and not os.path.isabs(name) and cwd != self._root
        if name not in self._allowed or moved:
            what = shown(name) + (" in another folder" if moved else "")
            raise refusal("shell.program", what, name, accepted=", ".join(self._allowed))
        known_as = programs.known_as(name)
        if "shell.launcher" not in self._lifted and programs.is_launcher(known_as):
            raise refusal("shell.launcher", name)
        files.resources.append(Resource("program", name, "run"))

        # 2. The arguments that it gets, and what they mean to it.
        arguments, searches = globs.expand(command.words[1:], cwd, files)
        known = len(files.resources)
        checks = ArgumentChecks(files, self._protected, self._lifted, cwd)
        if program := programs.rules_for(known_as):
            checks.by_rules(program, arguments, piped=command.piped)
        else:
            checks.without_rules(arguments)
        written = [file.name for file in files.resources[known:] if file.action == "write"]
        programs_so_far = sum(found.kind == "program" for found in files.resources)
        is_first = programs_so_far == 1 and command.joiner not in syntax.PIPES
        words = [word.text for word in arguments]
        note_program_writes(known_as, words, cwd, written, is_first=is_first)
        return searches

    def _redirect(self, redirection: syntax.Redirection, cwd: str, files: TouchedFiles) -> None:
        real = files.use(cwd, redirection.path, "write" if redirection.writes else "read")
        if redirection.writes and real != "/dev/null":
            note_writes(changed=[real])
        listed = (os.path.realpath(os.path.join(self._root, name)) for name in self._listed_by_path)
        if redirection.writes and real in listed:
            raise refusal("shell.redirection", "writing to an allowed program", real)


def _program_names(allow: Iterable[str]) -> tuple[str, ...]:
    names = [allow] if isinstance(allow, str) else list(allow)
    if not names:
        raise ValueError('a shell guard needs programs. Name some, as in allow = ["ls", "grep"].')
    for name in names:
        if not isinstance(name, str) or not _PROGRAM_NAME.fullmatch(name):
            raise ValueError(
                f"cannot allow {name!r}. Give a program's name or path, without arguments, "
                "spaces or wildcards."
            )
    return tuple(sorted(set(names)))


def _check_size(command: str | list[str]) -> None:
    parts = command if isinstance(command, list | tuple) else [command]
    if len(parts) > rules.MAX_WORDS:
        raise refusal("shell.too_large", f"{rules.MAX_WORDS} words")
    if not parts or not all(isinstance(part, str) for part in parts) or not parts[0]:
        raise refusal("shell.invalid", "values of other types")
    try:
        # Characters are counted first, so that huge input is never copied.
        if sum(map(len, parts)) > rules.MAX_BYTES or len("".join(parts).encode()) > rules.MAX_BYTES:
            raise refusal("shell.too_large", f"{rules.MAX_BYTES} bytes")
    except UnicodeEncodeError:
        raise refusal("shell.invalid", "lone surrogates") from None
    if any("\0" in part for part in parts):
        raise refusal("shell.invalid", "NUL")
