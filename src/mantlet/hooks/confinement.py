"""Wraps the agent's commands in `mantlet exec`, and knows a wrapped one again."""

import re
import shlex
import sys
from contextlib import suppress

from msgspec.structs import replace

from mantlet.hooks.event import Event
from mantlet.hooks.tools import commands_in, tool_named
from mantlet.model import Json

_ONLY_CHANGES_FOLDER = re.compile(r"cd(?: +[\w./~-]+)?")
"""In a shell of its own, this would be forgotten at once."""


class Confinement:
    """The wrapper for one conversation in one project."""

    def __init__(self, client: str, event: Event, roots: list[str], file: str | None) -> None:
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
        return {**event.arguments, "command": shlex.join([*self._words, command])}

    def unwrapped(self, event: Event) -> Event | None:
        """The call within, if this is exactly what `wrapped` makes of one."""
        with suppress(ValueError, IndexError):
            inner = shlex.split(str(event.arguments.get("command")))[-1]
            within = replace(event, arguments={**event.arguments, "command": inner})
            if self.wrapped(within) == event.arguments:
                return within
        return None
