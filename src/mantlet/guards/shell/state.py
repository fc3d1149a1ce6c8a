"""What a walk knows of the shell at one point, and what a command makes of that."""

import re
from typing import NamedTuple

from mantlet.guards.shell import tree
from mantlet.guards.shell.expand import MANY, NUMBER
from mantlet.guards.shell.reading import UNKNOWN

_SET_BY_SHELL = re.compile(
    r"_|BASH.*|S?RANDOM|SECONDS|EPOCH.*|LINENO|REPLY|OPT(ARG|IND)|E?UID|PPID|GROUPS|FUNCNAME"
    r"|PIPESTATUS|HISTCMD|DIRSTACK|SHELLOPTS|MAPFILE|COPROC.*"
)


class State(dict[str, str]):
    """The variables that are known, and facts under keys that no variable has. Never changed.

    "." is the working folder, "export X" says that programs get X, "f()" that f is a function,
    and "untold X" that X may not hold what it is given ("untold *": nor may any other).
    """

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    @property
    def cwd(self) -> str:
        return self["."]

    def with_(self, changes: dict[str, str]) -> "State":
        return State(self | changes)

    def value(self, name: str) -> str:
        if name in ("?", "$", "!", "#"):
            return NUMBER
        if _SET_BY_SHELL.fullmatch(name) or f"untold {name}" in self or "untold *" in self:
            return UNKNOWN
        return self.get(name, MANY if name == "@" else UNKNOWN)


class Outcome(NamedTuple):
    """Where the shell may be if a command succeeded and if it failed, and what it printed."""

    succeeded: list[State]
    failed: list[State]
    printed: str = UNKNOWN

    @property
    def either(self) -> list[State]:
        return self.succeeded + self.failed


class Call(NamedTuple):
    """A simple command in one state, with its words expanded."""

    words: list[str]
    state: State
    assigned: dict[str, str]  # The assignments before the program's name.
    stdin: str | None = None  # The text that it is given, if that is not a file or the terminal.
    redirections: tuple[tuple[tree.Redirection, str], ...] = ()  # Each with its target.
    is_piped: bool = False  # Its input is the output of the command before it.
    runs_beside: bool = False  # It is part of a pipeline.


def joined(outcomes: list[Outcome]) -> Outcome:
    """Any one of these may happen."""
    printed = {outcome.printed for outcome in outcomes}
    return Outcome(
        [state for outcome in outcomes for state in outcome.succeeded],
        [state for outcome in outcomes for state in outcome.failed],
        printed.pop() if len(printed) == 1 else UNKNOWN,
    )
