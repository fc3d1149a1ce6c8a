"""Wraps the agent's commands in `mantlet exec`, and knows a wrapped one again.

A client holds its own rules, such as one that denies `git push`, against the command that it runs,
and would not see into the wrapper's argument. So the command is repeated where the client reads it
and the shell never gets:

    mantlet exec ... -- bash -c 'git push' ; exit
    git push
"""

import os
import re
import shlex
import sys
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from mantlet.hooks.event import Event
from mantlet.hooks.tools import commands_in, tool_named
from mantlet.model import Json, Refused

_ONLY_CHANGES_FOLDER = re.compile(r"cd(?: +[\w./~-]+)?")
"""In a shell of its own, this would be forgotten at once."""
_OWN_WORKTREE = re.compile(r"(.+)/\.claude/worktrees/[^/]+")
"""Where Claude Code has a task work apart. Seen from the project, all of `.claude` is read-only."""
_NO_PROJECT = (
    "commands are confined to the project, and the home folder or one above it cannot be that. "
    "Ask the user to start you in the project's folder."
)


class Confinement:
    """The wrapper for one conversation in one project."""

    def __init__(self, client: str, event: Event, roots: list[str], file: str | None) -> None:
        if (apart := _OWN_WORKTREE.match(os.path.realpath(event.cwd))) and apart[1] in roots:
            roots = [apart[0]]
        self._has_project = bool(roots)
        self._words = [
            *(sys.executable, "-I", "-m", "mantlet", "exec"),
            *(word for root in roots for word in ("--root", root)),
            *(("-c", file) if file else ()),
            *("--client", client, f"--conversation={event.conversation}", "--", "bash", "-c"),
        ]

    def wrapped(self, event: Event) -> Json | None:
        """The arguments with which the call runs confined. `None` if it needs no wrapper."""
        command = "\n".join(commands_in(event)) if tool_named(event.tool).takes == "command" else ""
        if not command or _ONLY_CHANGES_FOLDER.fullmatch(command):
            return None
        if not self._has_project:  # or the agent would choose the writable folder with `cd`
            raise Refused("agent.no_project", _NO_PROJECT)
        confined = shlex.join([*self._words, command])
        return {**event.arguments, "command": f"{confined} ; exit\n{command}"}

    def unwrapped(self, event: Event) -> Event | None:
        """The call within, if this is exactly what `wrapped` makes of one."""
        sent = str(event.arguments.get("command"))
        words = shlex.shlex(sent, posix=True)
        words.whitespace_split, words.commenters = True, ""
        with suppress(ValueError, IndexError):
            inner = list(islice(words, len(self._words) + 1))[len(self._words)]
            within = replace(event, arguments={**event.arguments, "command": inner})
            # A model that copies the command out of a denial may take its full stop along.
            if (again := self.wrapped(within)) and sent.rstrip(".\n") == again["command"].rstrip(
                ".\n"
            ):
                return within
        return None
