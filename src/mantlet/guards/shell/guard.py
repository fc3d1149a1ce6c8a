"""The shell guard: its options, and the limits on a command. `check` judges each program in it."""

import os
import re
from collections.abc import Iterable

from mantlet.guards.contract import lifted
from mantlet.guards.path import rules as path_rules
from mantlet.guards.path.guard import PathJail, StrPath
from mantlet.guards.path.protected import Protected
from mantlet.guards.shell import rules
from mantlet.guards.shell.check import Check, Limits
from mantlet.guards.shell.files import TouchedFiles
from mantlet.guards.shell.folders import enter
from mantlet.guards.shell.parser import parse
from mantlet.guards.shell.rules import refusal
from mantlet.guards.shell.state import Call, State
from mantlet.guards.shell.tree import Script
from mantlet.model import Resource

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_PROGRAM_NAME = re.compile(r"[\w./][\w./+@-]*(?<!/)")


class ShellGuard:
    """Accepts commands that start only the programs in `allow`, on files inside `roots`.

    Without `roots`, the current folder is the root. `protected` is as for `PathJail`, and `lift`
    takes that guard's rule ids as well. `~` and `$HOME` stand for this user's home folder; if the
    command runs with another, give `shares_home=False`, and they are refused.
    """

    def __init__(
        self,
        allow: Iterable[str],
        *,
        roots: StrPath | Iterable[StrPath] | None = None,
        protected: StrPath | Iterable[StrPath] = (),
        lift: Iterable[str] = (),
        shares_home: bool = True,
    ) -> None:
        allowed = _program_names(allow)
        off = lifted(lift, rules.LIFTABLE | path_rules.LIFTABLE)
        own = [protected] if isinstance(protected, str | os.PathLike) else list(protected)
        self._jail = PathJail(
            os.getcwd() if roots is None else roots, protected=own, lift=off & path_rules.LIFTABLE
        )
        self._root = self._jail.roots[0]
        self._limits = Limits(
            allowed, off, Protected([os.fspath(path) for path in own]), self._root
        )
        self._variables = {"HOME": os.path.expanduser("~")} if shares_home else {}

    def check(self, command: str | list[str], cwd: StrPath | None = None) -> list[Resource]:
        """Return each program and file once, in order, or raise `Refused`.

        Text is read as bash reads it. A list is one program's arguments, which no shell may see.
        The command runs in `cwd`, which starts at the first root and defaults to it. That folder is
        among the files only if a program may read it.
        """
        _check_size(command)
        files = TouchedFiles(self._jail)
        start = [
            State(self._variables | {".": folder, "PWD": folder})
            for folder in sorted(self._start(cwd, files))
        ]
        check = Check(self._limits, files)
        if isinstance(command, str):
            check.script(_parse(command), start)
        else:
            for state in start:
                check.program(Call(list(command), state, {}))
        return list(dict.fromkeys(files.resources))

    def _start(self, cwd: StrPath | None, files: TouchedFiles) -> set[str]:
        if cwd is None or cwd == "":
            return {self._root}
        self._jail.check([cwd])  # this also refuses what is not text
        return enter(self._root, os.path.expanduser(cwd), files)


def _parse(command: str) -> Script:
    if found := _CONTROL.search(command):
        raise refusal("shell.invalid", "control characters such as a carriage return", found[0])
    script = parse(command, strict=True)
    if not script.commands:
        raise refusal("shell.syntax", "no program")
    return script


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
