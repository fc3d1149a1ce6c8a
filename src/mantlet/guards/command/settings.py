"""The command guard's keys in a config, and how it is fitted to a call."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar

from mantlet.guards.contract import (
    Check,
    GuardSettings,
    Hold,
    ServerScope,
    Values,
    noted_hold,
)
from mantlet.model import Json, Refused, Resource


class CommandArgument(GuardSettings, frozen=True, kw_only=True, tag="command"):
    """The command guard lets a command run any program. It refuses one that reads credentials or
    touches Mantlet, and holds one that destroys something or changes what is run later."""

    cwd_argument: str = ""
    """The name of another argument of the tool, which gives the folder where the command runs."""
    or_text: bool = False
    """Whether to pass text that is not shell, such as what is typed to a running program. Its lines
    and the files that it names are still judged. Otherwise such text is held."""
    allow_paths: tuple[str, ...] = ()
    """The files and folders that a command may use although they look like credentials. Each is one
    full path, with no link and no wildcard in it."""
    approved: tuple[str, ...] = ()
    """The commands that are not held, each written exactly as it is sent. What is refused stays
    refused, and a change to a client's settings is still held."""

    takes_list: ClassVar[bool] = True  # the words of one command, or several commands

    def checker(self, scope: ServerScope) -> Check:
        from mantlet.guards.command.guard import CommandGuard

        guard = CommandGuard(scope, self)
        return lambda command, beside: (command, guard.check(command, beside))

    def hold(self, scope: ServerScope, siblings: Sequence[GuardSettings]) -> Hold:
        return noted_hold

    def labels(self, scope: ServerScope, value: Any, beside: Json) -> frozenset[str]:
        from mantlet.guards.command.guard import labels

        with suppress(Refused):  # the check refuses it too
            return labels(scope, self, value, beside)
        return frozenset()

    def look_again(self, scope: ServerScope, values: Values) -> list[Resource]:
        from mantlet.guards.command.guard import CommandGuard

        guard = CommandGuard(scope, self)
        for command, beside in values:
            guard.look_again(command, beside)
        return []
