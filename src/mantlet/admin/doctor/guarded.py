"""A server that stands behind Mantlet, and where its tools' definitions come from."""

import contextlib
import shlex

from msgspec import Struct
from msgspec.structs import replace

from mantlet import config as configs
from mantlet.admin.doctor.findings import Diagnosis
from mantlet.admin.list_tools import pinned_tools, survey_aside
from mantlet.config import Config, profiles
from mantlet.config.hooks import user_config
from mantlet.config.settings import ServerSettings
from mantlet.model import Json, SetupError
from mantlet.store import StoreError, is_unmade, open_store


class GuardedServer(Struct, frozen=True):
    """A server behind Mantlet, with the config that it would run under."""

    config: Config
    """With this server alone. Its unset variables are made up, so it is never run."""
    name: str
    is_asked_for: bool = False
    """Whether the user named its config. If not, nothing that it names is started or opened."""
    may_start: bool = True

    @property
    def settings(self) -> ServerSettings:
        return self.config.settings.servers[self.name]

    def finding(self, found: Diagnosis, *lines: str) -> Diagnosis:
        """`found`, with lines for this server's table as its fix."""
        if self.config.source is None:
            fix = f"Give its entry --user-config, as `mantlet init` does. Then, in {self._table}, "
            return replace(found, fix=fix + found.fix, lines=lines, settings=())
        return replace(found, fix=f"In {self._table}, {found.fix}", lines=lines)

    @property
    def _table(self) -> str:
        return f"[servers.{self.name}]" + ("" if self.config.file else f" of {user_config()}")


class Listed(Struct, frozen=True):
    """A server's tools, and the name that it gave itself."""

    tools: list[Json]
    server_info_name: str | None
    """Pins do not hold it."""


async def listed_by(server: GuardedServer) -> Listed | Diagnosis:
    """Its tools, from its pins or else from itself, or why they cannot be had."""
    try:
        if (tools := await _pinned(server)) is not None:
            return Listed(tools, None)
        if server.is_asked_for and server.may_start and server.config.file is not None:
            return await _surveyed(server.config.file, server.name)
    except (SetupError, StoreError) as error:
        level = "fix" if server.is_asked_for else "note"
        return replace(unexamined(str(error), "Mend that, and run this again."), level=level)
    cause = "none are pinned here, and a server that was only found is never started."
    if not server.may_start:
        cause = "none are pinned here."
    if server.config.file is None:
        return unexamined(cause, "Use it once from its client, and run this again.")
    found = unexamined(cause, "Use it once from its client or, if you trust the config, run:")
    return replace(found, lines=(shlex.join(("mantlet", "doctor", "-c", server.config.file)),))


def unexamined(cause: str, fix: str) -> Diagnosis:
    return Diagnosis("note", "tools.unexamined", f"Its tools were not examined: {cause}", fix)


def lookalike(tools: list[Json]) -> str | None:
    """The profile that names most of these tools."""
    names = {str(tool.get("name")) for tool in tools}
    for profile in profiles.names():
        known = {} if profile == profiles.NONE else profiles.named(profile).tools
        if len(names & known.keys()) > max(2, len(names) * 2 / 3):
            return profile
    return None


async def _pinned(server: GuardedServer) -> list[Json] | None:
    state = server.config.state
    is_foreign_url = "://" in state and state != configs.state_location(None)
    if not server.settings.pin or is_unmade(state) or (is_foreign_url and not server.is_asked_for):
        return None
    with contextlib.closing(open_store(state, create=False)) as store:
        return await pinned_tools(store, server.config, server.name)


async def _surveyed(file: str, name: str) -> Listed:
    offers, failures = await survey_aside(configs.load(file, only=name))
    if failures:
        raise SetupError(str(failures[0]))
    tools = [offer.definition for offer in offers if offer.kind == "tool"]
    return Listed(tools, offers[0].server_info_name if offers else "")
