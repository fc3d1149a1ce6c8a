"""Examines a server's tools by the guards and labels that the gateway would give them."""

from collections.abc import Iterator

from msgspec.structs import replace

from mantlet.admin.doctor.arguments import Kind, Suspect, suspects
from mantlet.admin.doctor.findings import Diagnosis, some_of
from mantlet.admin.doctor.guarded import GuardedServer, Listed, lookalike, unexamined
from mantlet.admin.quoting import toml, toml_key
from mantlet.config import profiles
from mantlet.config.flow import LABELS
from mantlet.config.settings import PlainArgument, ServerSettings
from mantlet.guards.path.settings import PathArgument
from mantlet.guards.shell.settings import ShellArgument
from mantlet.model import Json, object_at

# What it looks like, and the guard to start from.
_GUARDS: dict[Kind, tuple[str, str]] = {
    "sql": ("SQL", 'guard = "sql", dialect = "postgres"'),
    "shell": ("a command", 'guard = "shell", allow = ["ls", "grep"]'),
    "url": ("a URL", 'guard = "url"'),
    "path": ("a path", 'guard = "path"'),
}


def check_tools(server: GuardedServer, listed: Listed) -> Iterator[Diagnosis]:
    settings = profiles.apply(server.settings, listed.server_info_name)
    could_name_itself = settings.profile is None and listed.server_info_name is None
    if could_name_itself and (profile := lookalike(listed.tools)):
        cause = f"they look like the {profile} profile's, which only the server's word turns on."
        yield server.finding(unexamined(cause, "say so yourself:"), f"profile = {toml(profile)}")
        return
    if settings.profile is None and settings.roots and server.config.file is None:
        settings = profiles.apply(replace(settings, profile="paths"))
    tools = {str(tool.get("name")): tool for tool in listed.tools}
    yield from _check_arguments(server, settings, tools)
    yield from _check_labels(server, settings, tools)


def _check_arguments(
    server: GuardedServer, settings: ServerSettings, tools: dict[str, Json]
) -> Iterator[Diagnosis]:
    covered = {name: _covered(settings, name, tool) for name, tool in tools.items()}
    bare = [
        (name, suspect)
        for name, tool in tools.items()
        for suspect in suspects(tool)
        if suspect.name not in covered[name]
    ]
    for kind, (looks, _) in _GUARDS.items():
        if found := [(name, suspect) for name, suspect in bare if suspect.kind == kind]:
            lines = [_guard_line(settings, name, suspect) for name, suspect in found]
            if kind == "path" and not (settings.roots or settings.url):
                lines.insert(0, 'roots = ["FOLDER"]')
            named = some_of([f"{name}({suspect.name})" for name, suspect in found])
            message = f"No guard checks what looks like {looks}: {named}."
            yield server.finding(Diagnosis("fix", f"unguarded.{kind}", message, "adapt:"), *lines)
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
        if not (isinstance(entry, PlainArgument) and entry.restore):
            covered.add(argument)
        if isinstance(entry, PathArgument | ShellArgument):
            covered.add(entry.cwd_argument)
        if isinstance(entry, ShellArgument):
            covered.add("argv")
    return covered


def _guard_line(settings: ServerSettings, tool: str, suspect: Suspect) -> str:
    # A remote server's files are not on this host, where a path guard would look for them.
    is_remote = suspect.kind == "path" and settings.url
    guard = 'guard = "name"' if is_remote else _GUARDS[suspect.kind][1]
    optional = ", optional = true" if suspect.is_optional else ""
    return f"tools.{toml_key(tool)}.args.{toml_key(suspect.name)} = {{ {guard}{optional} }}"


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
            profiles.labels_of(settings, name) is not None
            or (settings.trusted and type(hint) is bool)
            or (has_labels and is_known)
        )

    if bare := [name for name, tool in tools.items() if not is_decided(name, tool)]:
        message = f"Flow control is blind to tools with no labels: {some_of(bare)}."
        if all(profiles.is_unknown(settings, name) for name in bare):
            message = f"Its profile does not know these, so they have every label: {some_of(bare)}."
        fix = "keep the labels that are true of each tool, or write [] for none:"
        lines = [f"tools.{toml_key(name)}.labels = {toml(list(LABELS))}" for name in bare]
        yield server.finding(Diagnosis("fix", "tools.unlabelled", message, fix), *lines)
    elif tools:
        yield Diagnosis("ok", "tools.labelled", "Its tools' labels for flow control are settled.")
