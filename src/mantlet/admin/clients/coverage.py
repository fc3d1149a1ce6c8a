"""Says in a few words what guards one server, and what does not. `init` and `doctor` show it."""

from typing import Literal

from msgspec import Struct

from mantlet.admin.doctor.versions import check_versions
from mantlet.config import profiles
from mantlet.config.settings import PlainArgument, ServerSettings
from mantlet.model import Mode

Part = Literal["enforcement", "guards", "labels", "held tools", "sandbox", "pinned version"]
_AUTO = "auto"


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
        "held tools": any(getattr(tool, "destructive", False) for tool in tools),
    }
    has = [part for part, is_there in present.items() if is_there]
    lacks: list[Part] = ["enforcement"] if (server.mode or mode) == "report" else []
    guessed: list[Part] = []
    if server.profile == _AUTO:
        guessed = [part for part in present if part not in has]
    elif server.profile in (None, profiles.NONE):  # a profile leaves out only what is not needed
        lacks += [part for part in present if part not in has and part != "held tools"]
    if server.command:
        (has if server.sandbox else lacks).append("sandbox")
        if any(check_versions(server.command)):
            lacks.append("pinned version")
    return Coverage(has=tuple(has), lacks=tuple(lacks), guessed=tuple(guessed))
