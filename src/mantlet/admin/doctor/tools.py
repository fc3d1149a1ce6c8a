"""Examines a server's tools by the guards and labels that the gateway would give them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from mantlet.admin.config_edit import Key, as_written
from mantlet.admin.doctor.findings import Diagnosis, some_of
from mantlet.admin.doctor.guarded import GuardedServer, Listed, lookalike, unexamined
from mantlet.admin.quoting import toml, toml_key
from mantlet.config import inference, profiles
from mantlet.config.settings import PlainArgument, ServerSettings
from mantlet.guards.shell.settings import ShellArgument
from mantlet.model import Json, object_at

KINDS = {
    "statement": ("sql", "SQL"),
    "command": ("shell", "a command"),
    "url": ("url", "a URL"),
    "path": ("path", "a path"),
    "name": ("path", "a path"),
}
"""By the guard that `infer` would give an argument: the check's name, and what it looks like."""


def check_tools(server: GuardedServer, listed: Listed) -> Iterator[Diagnosis]:
    settings = server.settings
    if not settings.infer:
        settings = profiles.apply(settings, listed.server_info_name)
    settings = inference.with_inferred(settings, listed.tools, listed.server_info_name)
    is_settled = settings.profile is not None or settings.infer
    could_name_itself = not is_settled and listed.server_info_name is None
    if could_name_itself and (profile := lookalike(listed.tools)):
        cause = f"they look like the {profile} profile's, which only the server's word turns on."
        yield server.finding(unexamined(cause, "say so yourself:"), f"profile = {toml(profile)}")
        return
    if not is_settled and settings.roots and server.config.file is None:
        settings = profiles.apply(replace(settings, profile="paths"))
    tools = {str(tool.get("name")): tool for tool in listed.tools}
    yield from _check_arguments(server, settings, tools)
    yield from _check_labels(server, settings, tools)


def _check_arguments(
    server: GuardedServer, settings: ServerSettings, tools: dict[str, Json]
) -> Iterator[Diagnosis]:
    # With `infer`, a guess is in force unless a profile or the user has decided otherwise.
    bare: dict[tuple[str, str], list[tuple[Key, object]]] = defaultdict(list)
    for name, tool in () if settings.infer else tools.items():
        covered = _covered(settings, name, tool)
        for argument, entry in inference.infer(tool).args.items():
            guard = as_written(entry)
            if argument not in covered and (kind := KINDS.get(guard.get("guard", ""))):
                bare[kind].append((("tools", name, "args", argument), guard))
    for (check, looks), guards in bare.items():
        named = some_of([f"{key[1]}({key[3]})" for key, _ in guards])
        message = f"No guard checks what looks like {looks}: {named}."
        yield _with_lines(server, Diagnosis("fix", f"unguarded.{check}", message, "add:"), guards)
    if guarded := sum(_has_guard(settings, *named_tool) for named_tool in tools.items()):
        message = f"{guarded} of its {len(tools)} tools have guarded arguments."
        yield Diagnosis("ok", "tools.guarded", message)
    elif not bare:
        message = f"No argument of its {len(tools)} tools looks as if it needs a guard."
        yield Diagnosis("ok", "tools.guarded", message)


def _entries(settings: ServerSettings, name: str, tool: Json) -> dict[str, profiles.Entry]:
    return profiles.arguments_of(settings, name, _properties(tool))


def _properties(tool: Json) -> Json:
    return object_at(object_at(tool, "inputSchema"), "properties")


def _has_guard(settings: ServerSettings, name: str, tool: Json) -> bool:
    entries = _entries(settings, name, tool).values()
    return not all(isinstance(entry, PlainArgument) for entry in entries)


def _covered(settings: ServerSettings, name: str, tool: Json) -> set[str]:
    """The arguments that a guard checks, and those that `restore = []` marks as plain text."""
    covered = set()
    for argument, entry in _entries(settings, name, tool).items():
        if not (isinstance(entry, PlainArgument) and (entry.restore or entry.expose)):
            covered.add(argument)
        covered.add(getattr(entry, "cwd_argument", ""))
        if isinstance(entry, ShellArgument):
            covered.add("argv")
    return covered


def _with_lines(
    server: GuardedServer, found: Diagnosis, keys: Sequence[tuple[Key, object]]
) -> Diagnosis:
    lines = [f"{'.'.join(map(toml_key, key))} = {toml(value)}" for key, value in keys]
    # In a config, a tool that calls itself "*" would speak for all.
    settings = tuple((key, value) for key, value in keys if key[1] != profiles.ANY_TOOL)
    return server.finding(replace(found, settings=settings), *lines)


def _check_labels(
    server: GuardedServer, settings: ServerSettings, tools: dict[str, Json]
) -> Iterator[Diagnosis]:
    known = profiles.apply(ServerSettings(profile=settings.profile or profiles.NONE))
    has_labels = any(entry.labels for entry in known.tools.values())

    def is_decided(name: str, tool: Json) -> bool:
        """A profile has decided on the tools that it names or guards, or that take nothing."""
        is_known = name in known.tools or _has_guard(known, name, tool) or not _properties(tool)
        hint = object_at(tool, "annotations").get("openWorldHint")
        return (
            bool(settings.infer)
            or profiles.labels_of(settings, name) is not None
            or (settings.trusted and type(hint) is bool)
            or (has_labels and is_known)
        )

    if bare := [name for name, tool in tools.items() if not is_decided(name, tool)]:
        message = f"Flow control is blind to tools with no labels: {some_of(bare)}."
        if all(profiles.is_unknown(settings, name) for name in bare):
            message = f"Its profile does not know these, so they have every label: {some_of(bare)}."
        fix = "add these labels, which are guessed from the tools' definitions:"
        labels = [
            (("tools", name, "labels"), inference.infer(tools[name]).labels or ()) for name in bare
        ]
        found = _with_lines(server, Diagnosis("fix", "tools.unlabelled", message, fix), labels)
        # A guess must not take labels away unasked.
        added = (pair for pair in found.settings if not profiles.is_unknown(settings, pair[0][1]))
        yield replace(found, settings=tuple(added))
    elif tools:
        yield Diagnosis("ok", "tools.labelled", "Its tools' labels for flow control are settled.")
