"""Guards for known servers. Each TOML file in this folder is one profile, named after the file."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import field
from msgspec.structs import replace

from mantlet.config.decoding import decode
from mantlet.config.dlp import Action
from mantlet.config.document import document
from mantlet.config.expansion import absolute
from mantlet.config.flow import Label
from mantlet.config.profiles.launch import LaunchedServer, launch_of
from mantlet.config.section import Section
from mantlet.config.settings import PlainArgument, ResourceSettings, ServerSettings, ToolSettings
from mantlet.config.tools import Destructive
from mantlet.guards.contract import GuardSettings
from mantlet.guards.name import NameArgument
from mantlet.guards.path.settings import PathArgument
from mantlet.guards.url.settings import UrlArgument

__all__ = [
    "ANY_TOOL",
    "AUTO",
    "RECOGNISED_UNASKED",
    "apply",
    "arguments_of",
    "claimed",
    "destructive_of",
    "dlp_of",
    "egress_of",
    "is_unknown",
    "labels_of",
    "laid_over",
    "launch_of",
    "named",
    "names",
    "of",
    "own_tools",
    "recognised",
    "trusted_by",
]

ANY_TOOL = "*"
NONE = "none"
AUTO = "auto"
RECOGNISED_UNASKED = (
    "fetch", "files", "filesystem", "git", "github", "postgres-mcp", "postgres", "sql",
)  # fmt: skip
"""With `profile` unset, only these are looked for. One more would change what a config means."""
_FOLDER = os.path.dirname(__file__)
Entry = GuardSettings | PlainArgument


class ToolGroup(ToolSettings, frozen=True, kw_only=True):
    """Settings that several tools of a profile share."""

    tools: str
    """Their names, with spaces between."""
    trusted: bool = False
    """A call that names no destination reaches nobody but the service, as a search does. A secret
    in it is still denied, but the flow rule does not hold it."""


class Profile(Section, frozen=True, kw_only=True):
    """How to recognise a known server, and the guards and labels that it gets."""

    title: str = ""
    """The server's name, as people know it."""
    version: str = ""
    """The version whose tools this profile was checked against."""
    builtin: str | None = None
    packages: tuple[str, ...] = ()
    executables: tuple[str, ...] = ()
    urls: tuple[str, ...] = ()
    """The hosts of its hosted form. `*.example.com` stands for any host below that one."""
    server_names: tuple[str, ...] = ()
    """What the server calls itself in `serverInfo`."""
    roots_from_arguments: bool = False
    """The server's arguments are the folders that it serves."""
    root_marker: str = ""
    """The server works only in a folder that holds this name, such as a repository's `.git`."""
    dlp: dict[str, Action] = {}
    egress_follows: tuple[str, ...] = ()
    """A tool and its URL argument. The server connects nowhere else, so that guard's rules can
    hold for all of its connections."""
    hosts: tuple[str, ...] = ()
    """What it must reach. With `infer`, this is the `egress` of its sandbox."""
    writes: tuple[str, ...] = ()
    """The folders of its own that it must write to in a sandbox."""
    data_variable: str = ""
    """Unless this variable names a file, it keeps its data in its package's folder, and a command
    with another version starts without it."""
    sandbox_would_lack: str = "more than a sandbox is known to give"
    """What the server needs beyond its roots and its URL guard's hosts. Empty if nothing."""
    trusted_destinations: tuple[str, ...] = ()
    """The hosts that the flow rule trusts for this server's calls, such as this machine."""
    gaps: str = ""
    """What a user might expect the profile to stop, and it does not. The reference shows this."""
    unlabelled: tuple[str, ...] = ()
    """The tools that it knows, although it has nothing to say of them."""
    groups: tuple[ToolGroup, ...] = ()
    """These are added to `tools` as the profile loads. A tool may be in several."""
    tools: dict[str, ToolSettings] = field(default_factory=dict)
    resources: dict[str, ResourceSettings] = field(default_factory=dict)
    auto: "Profile | None" = None
    """What holds only with `infer`, so that a profile can grow while older configs keep their
    meaning. Its `groups` and `tools` are laid over those above, and other keys replace theirs."""

    def starts(self, launch: LaunchedServer) -> bool:
        return launch.package in self.packages or launch.label in self.executables

    def root_of(self, project: str) -> str:
        """The folder to give the server for work in `project`."""
        return self.marked_folder(project) or project

    def marked_folder(self, project: str) -> str | None:
        """The nearest folder from `project` up that has the marker, short of the home folder."""
        home, start = Path.home().resolve(), Path(project).resolve()
        for folder in (start, *start.parents) if self.root_marker else ():
            if home.is_relative_to(folder):
                break
            if os.path.lexists(folder / self.root_marker):
                return project if folder == start else str(folder)
        return None

    def is_hosted_at(self, host: str) -> bool:
        return any(
            host.endswith(own[1:]) if own.startswith("*.") else host == own for own in self.urls
        )


def names() -> tuple[str, ...]:
    """What `profile` may be set to."""
    return (*_catalogue(), NONE, AUTO)


def named(name: str, auto: bool = False) -> Profile:
    """The profile of that name, which is empty for `"none"` and `"auto"`."""
    return _load(name, auto) if name in _catalogue() else Profile()


def data_variable(command: Sequence[str]) -> str:
    """The `data_variable` of the server that this command starts, if it has one."""
    return named(recognised(command, auto=True) or NONE, auto=True).data_variable


def of(server: ServerSettings) -> Profile | None:
    """The profile of a server that `apply` has returned."""
    return _load(server.profile, bool(server.infer)) if server.profile in _catalogue() else None


def recognised(
    command: Sequence[str] = (), auto: bool = False, *, url: str | None = None
) -> str | None:
    """The profile that a server is known to have before it starts. `auto` looks at them all."""
    return _recognise(ServerSettings(url=url, infer=auto), launch_of(command), None)


def apply(server: ServerSettings, server_info_name: str | None = None) -> ServerSettings:
    """`server` with its profile beneath its own settings. Applying twice changes nothing.

    `profile = "auto"` becomes `infer`, and the name of the profile if one knows the server.
    A server chooses its own `serverInfo` name, so that name counts only where nothing else has
    settled the profile, and it can only add guards. With `infer`, see `claimed`.
    """
    if server.profile == AUTO:
        server = replace(server, profile=None, infer=server.infer is not False)
        if not server.infer:
            server = replace(server, profile=recognised(server.command, True, url=server.url))
    launch = launch_of(server.command)
    name = server.profile or _recognise(server, launch, None if server.infer else server_info_name)
    profile = of(replace(server, profile=name))
    if profile is None:
        return server
    if server.infer and server.sandbox and server.egress is None and profile.hosts:
        server = replace(server, egress=profile.hosts)
    roots = server.roots
    if not roots and profile.roots_from_arguments and profile.starts(launch):
        words = [re.sub(r"^--[\w-]+=", "", word) for word in launch.arguments]
        paths = {word: absolute(word, server.cwd or ".") for word in words if word}
        # A full path that leads nowhere may be on an unplugged drive. It still limits the server.
        away = (
            path
            for word, path in paths.items()
            if os.path.isabs(os.path.expanduser(word)) and not os.path.exists(path)
        )
        roots = tuple(dict.fromkeys((*filter(os.path.isdir, paths.values()), *away)))
    if not roots and server.infer and server.cwd and not server.sandbox:
        top = profile.marked_folder(server.cwd)  # with no root, every call would be refused
        roots = (top,) if top else ()
    # The user's "*" replaces what we ship, except for paths: it cannot know each tool's access.
    for_all = server.tools.get(ANY_TOOL, ToolSettings())
    general = {
        key: guard for key, guard in for_all.args.items() if not isinstance(guard, PathArgument)
    }
    tools = {
        tool: replace(
            base,
            args={key: _merged(guard, general.get(key, guard)) for key, guard in base.args.items()},
            labels=base.labels and tuple(sorted({*base.labels, *(for_all.labels or ())})),
            destructive=base.destructive if for_all.destructive is None else None,
        )
        for tool, base in profile.tools.items()
    }
    for tool, own in server.tools.items():
        tools[tool] = laid_over(tools.get(tool, ToolSettings()), own)
    resources = dict(profile.resources)
    # To lift a rule for a tool's argument is to lift it for the variable of that name.
    names = {key: guard for key, guard in general.items() if isinstance(guard, NameArgument)}
    for template, entry in resources.items():
        args = {key: names.get(key, guard) for key, guard in entry.args.items()}
        resources[template] = replace(entry, args=args)
    for template, added in server.resources.items():
        entry = resources.get(template, added)
        labels = added.labels or entry.labels
        resources[template] = ResourceSettings(labels=labels, args=entry.args | added.args)
    return replace(server, profile=name, roots=roots, tools=tools, resources=resources)


def claimed(server: ServerSettings, server_info_name: str | None) -> ServerSettings | None:
    """The bare settings of the profile that a server with `infer` has only by its own word.

    To apply that profile would spare its tools from inference, and let private data through.
    """
    if not (server.infer and server_info_name) or server.profile is not None:
        return None
    name = _recognise(ServerSettings(infer=True), launch_of(()), server_info_name)
    return apply(ServerSettings(profile=name, infer=True)) if name else None


def arguments_of(
    server: ServerSettings, tool: str, schema_properties: Collection[str]
) -> dict[str, Entry]:
    """The guarded arguments of `tool`: its own entry, over what "*" says of those that it has."""
    general, own = (server.tools.get(name, ToolSettings()).args for name in (ANY_TOOL, tool))
    applying = {
        name: argument
        for name, argument in general.items()
        if name in schema_properties or name.partition(".")[0] in schema_properties
    }
    return applying | {name: _merged(applying.get(name), guard) for name, guard in own.items()}


def exposed_by(entries: Mapping[str, Entry]) -> dict[str, str]:
    """The type of each of these arguments that the policy reads."""
    return {name: entry.expose for name, entry in entries.items() if entry.expose}


def only_lists(tool: ToolSettings) -> bool:
    """Whether the tool looks no deeper than the names in the folders that it is given."""
    return {"list"} == {
        getattr(entry, "access", None)
        for entry in tool.args.values()
        if not (isinstance(entry, PlainArgument) and entry.only_exposes)
    }


def own_tools(server: ServerSettings) -> set[str]:
    """The tools that the user has named, and the profile has not."""
    profile = of(server)
    return server.tools.keys() - {ANY_TOOL, *(profile.tools if profile else ())}


def dlp_of(server: ServerSettings) -> dict[str, Action]:
    profile = of(server)
    return profile.dlp if profile else {}


def trusted_by(name: str, server: ServerSettings) -> list[str]:
    """The destinations that the profile trusts for the calls to the server `name`."""
    profile = of(server) or Profile()
    tools = (tool for group in profile.groups if group.trusted for tool in group.tools.split())
    return [*profile.trusted_destinations, *(f"{name}/{tool}" for tool in tools)]


def is_unknown(server: ServerSettings, tool: str) -> bool:
    """Whether the profile labels tools but does not know this one, nor has the user labelled it."""
    profile = of(server)
    return (
        profile is not None
        and server.builtin is None
        and not server.infer
        and tool not in profile.tools
        and tool not in profile.unlabelled
        and server.tools.get(tool, ToolSettings()).labels is None
        # Labels under "*" are added to a tool's own, but an empty list there says that it has none.
        and labels_of(server, tool) != ()
        and any(entry.labels for entry in profile.tools.values())
    )


def labels_of(server: ServerSettings, tool: str) -> tuple[Label, ...] | None:
    """`None` if neither the config nor the profile says anything."""
    if (own := server.tools.get(tool)) and own.labels is not None:
        return own.labels
    general = entry.labels if (entry := server.tools.get(ANY_TOOL)) else None
    if server.builtin == "code" and server.inputs:  # the code can print any file in them
        return (*(general or ()), "private")
    return general


def destructive_of(server: ServerSettings, tool: str) -> Destructive | None:
    """`None` if neither the config nor the profile says anything."""
    entries = (server.tools.get(name, ToolSettings()) for name in (tool, ANY_TOOL))
    return next((entry.destructive for entry in entries if entry.destructive is not None), None)


def laid_over(base: ToolSettings, own: ToolSettings) -> ToolSettings:
    """`own`, with what it leaves open taken from `base`."""
    args = {
        **base.args,
        **{name: _merged(base.args.get(name), guard) for name, guard in own.args.items()},
    }
    inherited = {
        key: getattr(base, key)
        for key in ("labels", "destinations", "only_gets", "destructive")
        if getattr(own, key) is None
    }
    return replace(own, args=args, **inherited)


def _merged(under: Entry | None, own: Entry) -> Entry:
    """An entry with no guard adds to the one under it, and no entry takes an `expose` away."""
    if under is None:
        return own
    expose = own.expose or under.expose
    if isinstance(own, PlainArgument):
        return replace(under, restore=(under if own.only_exposes else own).restore, expose=expose)
    return replace(own, expose=expose)


def egress_of(server: ServerSettings) -> UrlArgument | None:
    """The URL guard whose rules the profile extends to all of the server's connections."""
    profile = of(server)
    if profile is None or not profile.egress_follows:
        return None
    tool, name = profile.egress_follows
    argument = server.tools[tool].args[name]
    return argument if isinstance(argument, UrlArgument) else None


def _recognise(
    server: ServerSettings, launch: LaunchedServer, server_info_name: str | None
) -> str | None:
    auto = bool(server.infer)
    host = (urlsplit(server.url).hostname or "").rstrip(".") if auto and server.url else ""
    domain = ".".join(host.split(".")[-2:])
    words = filter(None, (launch.package, launch.label, server.builtin, server_info_name))
    clues = [f"{quote}{word}{quote}" for word in words for quote in "\"'"]
    clues += [domain] if domain else []
    # Parsing every profile would slow each start, and one that fits must spell out a clue.
    candidates = {
        name: _load(name, auto)
        for name in (_catalogue() if auto else RECOGNISED_UNASKED)
        if any(clue in _text(name) for clue in clues)
    }
    for name, profile in candidates.items():
        is_built_in = server.builtin and server.builtin == profile.builtin
        if is_built_in or profile.starts(launch) or profile.is_hosted_at(host):
            return name
    return next((n for n, p in candidates.items() if server_info_name in p.server_names), None)


@cache
def _catalogue() -> tuple[str, ...]:
    files = sorted(os.listdir(_FOLDER))
    return tuple(file.removesuffix(".toml") for file in files if file.endswith(".toml"))


@cache
def _text(name: str) -> str:
    with open(os.path.join(_FOLDER, f"{name}.toml"), encoding="utf-8") as file:
        return file.read()


@cache
def _load(name: str, auto: bool) -> Profile:
    with document(os.path.join(_FOLDER, f"{name}.toml")) as tables:
        profile = decode(tables, Profile)
    layers = [profile]
    if auto and profile.auto:
        layers.append(profile.auto)
        profile = replace(profile, **{key: getattr(profile.auto, key) for key in tables[AUTO]})
    tools: dict[str, ToolSettings] = {}
    for layer in layers:
        grouped = [(tool, group) for group in layer.groups for tool in group.tools.split()]
        for tool, entry in (*grouped, *layer.tools.items()):
            tools[tool] = laid_over(tools[tool], entry) if tool in tools else entry
    return replace(profile, tools=tools)
