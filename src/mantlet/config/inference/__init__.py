"""Works out a tool's guards and labels from its definition, for `profile = "auto"`.

The result depends on nothing but the definition, so to pin the one is to pin the other. An
annotation can add a label or a hold, and never takes one away.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from mantlet.config import profiles
from mantlet.config.inference.tool import infer
from mantlet.config.servers import ServerSettings
from mantlet.config.tools import PlainArgument, ToolSettings
from mantlet.guards.path.settings import PathArgument
from mantlet.model import Json, object_at

__all__ = ["beneath", "infer", "is_inferred", "lost", "stricter", "with_inferred"]


def is_inferred(server: ServerSettings, tool: str) -> bool:
    """Whether the server has `infer` on, and no profile that knows this tool."""
    profile = profiles.of(server)
    is_known = profile is not None and (tool in profile.tools or tool in profile.unlabelled)
    return bool(server.infer) and not is_known


def with_inferred(
    server: ServerSettings, definitions: Iterable[Json], server_info_name: str | None = None
) -> ServerSettings:
    """`server`, whose profile has been applied, as it is enforced on these tools."""
    for definition in definitions:
        if is_inferred(server, str(definition.get("name"))):
            server = beneath(server, definition, infer(definition), server_info_name)
    return server


def beneath(
    server: ServerSettings, definition: Json, guess: ToolSettings, server_info_name: str | None
) -> ServerSettings:
    """`server` with `guess` for whatever its own settings leave open about one tool.

    A profile that the server only claims by its name is added to the guess, and replaces nothing.
    """
    name = str(definition.get("name"))
    properties = object_at(object_at(definition, "inputSchema"), "properties")
    if claimed := profiles.claimed(server, server_info_name):
        guess = stricter(guess, _entry_of(claimed, name, properties))
    own = server.tools.get(name, ToolSettings())
    general = server.tools.get(profiles.ANY_TOOL, ToolSettings())
    args = dict(guess.args)
    for argument, entry in profiles.arguments_of(server, name, properties).items():
        # `restore = []` says that an argument is plain text. Any other entry adds to the guard.
        if (
            isinstance(entry, PlainArgument)
            and (entry.restore or entry.expose)
            and argument in args
        ):
            entry = replace(args[argument], restore=entry.restore, expose=entry.expose)
        args[argument] = entry
    labels = {*(guess.labels or ()), *(general.labels or ())} if general.labels != () else ()
    filled = ToolSettings(
        labels=tuple(sorted(labels)),
        destinations=guess.destinations if general.destinations is None else None,
        destructive=guess.destructive if general.destructive is None else None,
    )
    tool = replace(profiles.laid_over(filled, own), args=args)
    return replace(server, tools={**server.tools, name: tool})


def stricter(first: ToolSettings, second: ToolSettings) -> ToolSettings:
    """All the labels, holds and guards of both. Where two guards differ in kind, the first's."""
    destructive = first.destructive or second.destructive
    if True in (first.destructive, second.destructive):
        destructive = True
    elif isinstance(first.destructive, dict) and isinstance(second.destructive, dict):
        destructive = dict(first.destructive)
        for name, values in second.destructive.items():
            destructive[name] = tuple(dict.fromkeys((*destructive.get(name, ()), *values)))
    args = second.args | {
        name: guard
        for name, guard in first.args.items()
        if not _covers(second.args.get(name), guard)
    }
    is_settled = "outward" in (first.labels or ())
    return ToolSettings(
        args=args,
        labels=tuple(sorted({*(first.labels or ()), *(second.labels or ())})),
        destinations=first.destinations if is_settled else second.destinations,
        destructive=destructive,
    )


def lost(old: Json, new: Json) -> list[str]:
    """What a tool would no longer have if its definition changed, in words for a person."""
    before, after = infer(old), infer(new)
    losses = [
        f'the {guard.__struct_config__.tag} guard on "{name}"'
        for name, guard in before.args.items()
        if not _covers(after.args.get(name), guard)
    ]
    losses += [
        f'the label "{one}"' for one in before.labels or () if one not in (after.labels or ())
    ]
    if stricter(after, before).destructive != after.destructive:
        losses.append("the hold on destructive calls")
    if "outward" in (before.labels or ()) and after.destinations not in (None, before.destinations):
        losses.append("the check of its other destinations")
    return losses


def _covers(new: profiles.Entry | None, old: profiles.Entry) -> bool:
    if isinstance(new, PathArgument) and isinstance(old, PathArgument):
        order = ("list", "read", "write_inside", "write")
        is_as_strict = order.index(new.access) >= order.index(old.access)
        return is_as_strict and replace(new, access=old.access) == old
    return new == old


def _entry_of(server: ServerSettings, tool: str, properties: Json) -> ToolSettings:
    return replace(
        server.tools.get(tool, ToolSettings()),
        args=profiles.arguments_of(server, tool, properties),
        labels=profiles.labels_of(server, tool),
        destructive=profiles.destructive_of(server, tool),
    )
