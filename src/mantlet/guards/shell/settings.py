"""The shell guard's keys in a config, and how it is fitted to a call."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from mantlet.guards.contract import Check, Checked, GuardSettings, Hold, ServerScope, Values, listed
from mantlet.guards.spelling import check_spelling
from mantlet.guards.totals import add_up, note_writes
from mantlet.model import Json, Resource

_MORE_WORDS = ("args", "argv")
"""Where a tool that takes a command may take the rest of it."""


class ShellArgument(GuardSettings, frozen=True, kw_only=True, tag="shell"):
    """The shell guard checks which programs a command runs, and which files it names."""

    allow: tuple[str, ...]
    """The programs that a command may run."""
    cwd_argument: str = ""
    """The name of another argument of the tool, which gives the folder where the command runs."""

    takes_list: ClassVar[bool] = True  # the words of one command

    def checker(self, scope: ServerScope) -> Check:
        from mantlet.guards.path.guard import RemovableRoot
        from mantlet.guards.shell import rules
        from mantlet.guards.shell.guard import ShellGuard

        roots = shell_roots(scope)
        guard = ShellGuard(
            self.allow,
            roots=list(map(RemovableRoot, roots)),
            protected=scope.protected,
            lift=self.lift,
            shares_home=scope.shares_home,
        )

        def check(command: Any, beside: Json) -> Checked:
            cwd = beside.get(self.cwd_argument) or scope.cwd
            more = more_words(beside)
            words = [*listed(command), *more]
            found = guard.check(words if more else command, cwd=cwd)
            if more:  # the server may pass these on as words, or join them for a shell
                found = list(dict.fromkeys(found + guard.check(" ".join(words), cwd=cwd)))
            programs = sum(resource.kind == "program" for resource in found)
            add_up("shell.too_large", "bytes", len("".join(words).encode()), rules.MAX_BYTES)
            add_up("shell.too_large", "programs", programs or 1, rules.MAX_COMMANDS)
            add_up("shell.too_large", "paths", len(found) - programs, rules.MAX_PATHS)
            return command, found

        return check

    def hold(self, scope: ServerScope, siblings: Sequence[GuardSettings]) -> Hold:
        from mantlet.guards.path import client_files

        return partial(client_files.hold_command, shell_roots(scope))

    def look_again(self, scope: ServerScope, values: Values) -> list[Resource]:
        from mantlet.guards.path.protected import UnconfinedPaths
        from mantlet.guards.shell.loose import look_through

        paths = UnconfinedPaths(scope)
        moves = False
        for command, beside in values:
            words = [word for word in (*listed(command), *more_words(beside)) if type(word) is str]
            moves |= look_through(words, beside.get(self.cwd_argument), paths)
        names = [file.name for file in paths.written()]
        note_writes(changed=names, moved=names if moves else ())
        return []


def shell_roots(scope: ServerScope) -> tuple[str, ...]:
    """Without roots, a command is held to the folder that its server runs in."""
    return scope.roots or (scope.cwd or ".",)


def more_words(beside: Json) -> list[Any]:
    """The rest of a command, from the arguments beside it."""
    check_spelling(beside, _MORE_WORDS)
    return [word for name in _MORE_WORDS for word in listed(beside.get(name) or [])]
