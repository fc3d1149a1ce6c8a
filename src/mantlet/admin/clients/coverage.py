"""Says in a few words what guards one server, and what does not. `init` and `doctor` show it."""

import re
from typing import Literal, cast

from msgspec import Struct

from mantlet import config
from mantlet.admin.clients.entries import ClientEntry, Wrapped, expanded, located
from mantlet.admin.clients.versions import version_of
from mantlet.admin.doctor.versions import check_versions
from mantlet.config import profiles
from mantlet.config.expansion import http_host
from mantlet.config.sandbox import TierName
from mantlet.config.settings import PlainArgument, ServerSettings
from mantlet.model import Mode

Part = Literal[
    "enforcement", "guards", "labels", "held tools", "sandbox", "pinned version", "pinned tools"
]
_HAS_VARIABLE = re.compile(r"[^?]*(?:\$|\{\w+:)")
_HOST = re.compile(r"(?i)https?://(?:[^/]*@)?((?:[a-z\d-]+\.)+[a-z]+)(?::\d+)?(?:[/?#]|$)")


class Coverage(Struct, frozen=True, kw_only=True):
    """What a server has and lacks. A part that it has no use for is in neither."""

    has: tuple[Part, ...] = ()
    lacks: tuple[Part, ...] = ()
    guessed: tuple[Part, ...] = ()
    """What `auto` works out from the definitions of its tools, which nobody has checked."""

    @property
    def is_protected(self) -> bool:
        """Whether it lacks nothing, and nothing rests on a guess."""
        return not (self.lacks or self.guessed)

    def __str__(self) -> str:
        said = {"has": self.has, "guesses": self.guessed, "lacks": self.lacks}
        return "; ".join(f"{verb} {', '.join(parts)}" for verb, parts in said.items() if parts)


def of(server: ServerSettings, mode: Mode = "enforce") -> Coverage:
    """`server` is as a loaded config has it, and `mode` is that config's. Nothing is started."""
    tools = server.tools.values()
    guards = (guard for tool in tools for guard in tool.args.values())
    present: dict[Part, bool] = {
        "guards": not all(isinstance(guard, PlainArgument) for guard in guards),
        "labels": any(tool.labels for tool in tools),
        "held tools": any(tool.destructive for tool in tools),
    }
    has = [part for part, is_there in present.items() if is_there]
    lacks: list[Part] = ["enforcement"] if (server.mode or mode) == "report" else []
    guessed: list[Part] = []
    if server.profile in (None, profiles.NONE):  # a profile leaves out only what is not needed
        if server.infer:  # the config may speak of one tool, and the others are still guessed
            has, guessed = [], list(present)
        else:
            lacks += [part for part in present if part not in (*has, "held tools")]
    if not server.pin:
        lacks.append("pinned tools")
    if server.command:
        (has if server.sandbox else lacks).append("sandbox")
        if any(check_versions(server.command)):
            lacks.append("pinned version")
        elif version_of(server.command):
            has.append("pinned version")
    return Coverage(has=tuple(has), lacks=tuple(lacks), guessed=tuple(guessed))


def of_entry(entry: ClientEntry) -> Coverage | None:
    """`None` unless it is a `mantlet run` of one server. Raises `SetupError` as that would."""
    if (wrapped := entry.wrapped) is None or wrapped.config:
        return None
    settings = config_of(entry, wrapped).settings
    [server] = settings.servers.values()
    return of(server, settings.mode)


def config_of(entry: ClientEntry, wrapped: Wrapped) -> config.Config:
    """That of a `mantlet run` with no -c, with stand-ins for what only the client can fill in."""
    name, profile, follows = wrapped.name, wrapped.profile, wrapped.user_config
    if wrapped.url:
        url = entry.server_url or ""
        if not http_host(url) or _HAS_VARIABLE.match(url):
            host = _HOST.match(url)
            url = f"https://{host[1] if host else 'unset.invalid'}"
        return config.for_url(url, name=name, profile=profile, user_config=follows)
    roots = (located(entry, root) for root in wrapped.roots)
    return config.for_command(
        [expanded(entry, word) for word in wrapped.command],
        name=name,
        roots=["." if "${" in root else root for root in roots],
        sandbox=cast("TierName | None", wrapped.sandbox_tier) or wrapped.sandbox,
        egress=wrapped.egress or None,
        profile=profile,
        user_config=follows,
    )
