"""Where a command runs. A `cd` can fail or be skipped, so that is a set of folders."""

import os
from itertools import takewhile

from mantlet.guards.shell.files import TouchedFiles
from mantlet.guards.shell.rules import MAX_FOLDERS, refusal
from mantlet.guards.shell.syntax import PIPES, Command


class Folders:
    """Follows a list of commands: where the shell may be if the last succeeded, and if not."""

    def __init__(self, start: set[str]) -> None:
        self.current = start
        self._joiner = ";"
        self._succeeded: set[str] = set()
        self._failed: set[str] = set()

    def advance(self, joiner: str, moved_to: set[str] | None = None) -> None:
        """Pass the command that ran in `current`, and the operator that follows it."""
        if joiner in PIPES:
            return
        succeeded, failed = moved_to or self.current, self.current
        self._succeeded = succeeded | (self._succeeded if self._joiner == "||" else set())
        self._failed = failed | (self._failed if self._joiner == "&&" else set())
        self._joiner = joiner
        self.current = (self._succeeded if joiner != "||" else set()) | (
            self._failed if joiner != "&&" else set()
        )
        if len(self.current) > MAX_FOLDERS:
            raise refusal("shell.too_large", f"{MAX_FOLDERS} folders that it could run in")


def cd_target(commands: list[Command], index: int) -> str:
    command = commands[index]
    if command.joiner in PIPES or (index and commands[index - 1].joiner in PIPES):
        raise refusal("shell.cd", "is part of a pipeline")
    if any(other.detached_by_sh for other in commands):
        raise refusal("shell.cd", "cannot be followed together with &> (write > FILE 2>&1)")
    word = command.words[-1]
    if len(command.words) != 2 or word.pattern or word.text[:1] in ("", "-"):
        raise refusal("shell.cd", "needs exactly one folder, without options or patterns")
    return word.text


def enter(cwd: str, target: str, files: TouchedFiles) -> set[str]:
    """The shell removes `..` from the path as spelt, and lets the kernel try if that fails.

    Nothing is reported: being in a folder reads nothing, and to a policy a folder is all below it.
    """
    # Above a root, the result would depend on how the server spells that root.
    climb = takewhile("..".__eq__, os.path.normpath(target).split("/"))
    files.admit(cwd, "/".join(climb))
    spelt = os.path.normpath(os.path.join(cwd, target))
    real = files.admit(cwd, target)
    if spelt != real:
        files.admit(cwd, spelt)
    return {spelt, real}
