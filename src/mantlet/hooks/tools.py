"""What each built-in tool would do, in the terms of the shell reader. Nothing is judged here.

The clients' tools have different names, so one table serves them all. Their arguments are found by
name, which also works for a tool that is not in the table.
"""

import re
import shlex
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from mantlet.guards.command.typed import absolute, read_typed
from mantlet.guards.shell.reader import Command, Effect, Reading, read
from mantlet.guards.shell.reading import Action
from mantlet.hooks.event import Event


class Tool(NamedTuple):
    """What a tool does with its arguments."""

    actions: tuple[Action, ...] = ()
    """What it does to each path."""
    searches: bool = False
    """It takes patterns, goes down into folders, and starts at the working folder by default."""
    takes: Literal["", "command", "keystrokes", "patch", "urls"] = ""
    """Keystrokes may be a command, or anything else that is typed to a program."""
    labels: frozenset[str] = frozenset()
    """Those that do not follow from what it touches."""


_TOOLS = {
    "Read NotebookRead LSP read_file view_image": Tool(("read",)),
    "Write write_file": Tool(("write",)),
    "Edit MultiEdit NotebookEdit replace StrReplace EditNotebook": Tool(("read", "write")),
    "Delete": Tool(("delete",)),
    "apply_patch ApplyPatch": Tool(takes="patch"),
    "LS Glob glob list_directory list_dir": Tool(("list",), searches=True),
    "Grep grep_search search_file_content grep_files": Tool(("read",), searches=True),
    "read_many_files": Tool(("read",), searches=True),
    "Bash Monitor Shell shell shell_command exec_command run_shell_command": Tool(takes="command"),
    "PowerShell write_stdin WriteShellStdin": Tool(takes="keystrokes"),
    "BashOutput TaskOutput read_background_output": Tool(labels=frozenset({"private"})),
    "WebFetch web_fetch": Tool(takes="urls", labels=frozenset({"untrusted", "outward"})),
    # These come back as if the user had written them, and a URL in them could then be fetched.
    "CronCreate ScheduleWakeup": Tool(takes="urls"),
    # A query goes to the model's own provider, which has the whole conversation already.
    "WebSearch web_search google_web_search": Tool(labels=frozenset({"untrusted"})),
    "Artifact RemoteTrigger": Tool(("read",), labels=frozenset({"outward"})),
    "Agent Task TodoWrite AskUserQuestion ExitPlanMode update_plan write_todos ask_user": Tool(),
}
TOOLS = {name: tool for names, tool in _TOOLS.items() for name in names.split()}

# The names of arguments, in lower case and without "_" and "-".
_FOLDER = re.compile(r"cwd|workdir|workingdirectory|dirpath|directory")
_PATH = re.compile(r".*(?:path|file|filename|dir|directory|folder|notebook)s?|source|destination")
_FILTER = re.compile(r"glob|include|includepattern")
_COMMAND = re.compile(r"commands?|cmd|script|chars|input")
_URL = re.compile(r".*url")

_CHANGES = re.compile(r"write|edit|create|save|replace|move|rename|delete|remove", re.IGNORECASE)
"""In the name of a tool that is not in the table."""
_PATCHED = re.compile(r"^\s*\*\*\* (Add File|Update File|Delete File|Move to): *(.*\S)", re.M)
_PATCH_ACTIONS: dict[str, tuple[Action, ...]] = {
    "Add File": ("write",),
    "Move to": ("write",),
    "Update File": ("read", "write"),
    "Delete File": ("delete",),
}


def tool_named(name: str) -> Tool:
    """A tool that is not in the table is taken to use its paths, and to run its commands."""
    actions: tuple[Action, ...] = ("read", "write") if _CHANGES.search(name) else ("read",)
    return TOOLS.get(name, Tool(actions, takes="keystrokes"))


def reading_of(event: Event, home: str) -> Reading:
    """All that the call may do. The tool's own effects are those of a command with no program."""
    tool, cwd = tool_named(event.tool), event.cwd
    if tool.takes == "command":
        cwd = absolute(next(_named(event.arguments, _FOLDER), "."), cwd, home)
    texts = commands_in(event)
    readings = [Reading((_own_command(event, tool, home),))]
    if tool.takes == "command":
        readings += (read(text, cwd, home) for text in texts)
    elif tool.takes == "keystrokes":
        readings += (part for text in texts for part in read_typed(text, cwd, home))
    commands = [command for reading in readings for command in reading.commands]
    return Reading(tuple(commands), tuple(why for reading in readings for why in reading.unknown))


def commands_in(event: Event) -> list[str]:
    """The text of each command or patch among a call's arguments."""
    if type(words := event.arguments.get("command")) is list:
        return [shlex.join(map(str, words))]
    return list(_named(event.arguments, _COMMAND))


def _own_command(event: Event, tool: Tool, home: str) -> Command:
    arguments, cwd = event.arguments, event.cwd
    paths = [absolute(path, cwd, home) for path in _named(arguments, _PATH)]
    filters = list(_named(arguments, _FILTER)) if tool.searches else []
    if tool.searches:
        paths = paths or [cwd]
        # A filter may itself be a path, and lead out of the folder.
        paths += [absolute(text, paths[0], home) for text in filters if _is_path(text)]
    effects = [
        Effect(action, path, recursive=tool.searches, is_glob=is_glob)
        for path in paths
        for action in tool.actions
        for is_glob in ((False, True) if tool.searches and "*" in path else (False,))
    ]
    if tool.takes == "patch":
        effects += _patched("\n".join(_named(arguments, re.compile(".*"))), cwd, home)
    urls = list(_named(arguments, _URL))
    if tool.takes == "urls" and not urls:
        urls = re.findall(r"(?i)[a-z]+://\S+", str(arguments.get("prompt")))
    effects += (
        Effect("read", absolute(unquote(url), cwd, home))
        if url.startswith("file://")
        else Effect("connect", url, sends=tool.takes != "urls")
        for url in urls
    )
    parts = (part for text in filters for part in re.split(r"[\s,{}]+", text))
    return Command("", tuple(f"--include={part}" for part in parts if part), cwd, tuple(effects))


def _is_path(pattern: str) -> bool:
    """A pattern that starts with a star stays below its folder, which is judged as a whole."""
    return not pattern.startswith(("*", "!", "{"))


def _patched(patch: str, cwd: str, home: str) -> Iterator[Effect]:
    for change, path in _PATCHED.findall(patch):
        yield from (Effect(action, absolute(path, cwd, home)) for action in _PATCH_ACTIONS[change])


def _named(value: Any, names: re.Pattern[str], key: str = "") -> Iterator[str]:
    """Each text, at any depth, that stands under one of these names."""
    if type(value) is dict:
        for name, member in value.items():
            yield from _named(member, names, name.lower().replace("_", "").replace("-", ""))
    elif type(value) is list:
        for item in value:
            yield from _named(item, names, key)
    elif type(value) is str and value and names.fullmatch(key):
        yield value
