"""Judges a recorded call again, by drafts of its config and policy. Nothing is started."""

import os
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from mantlet.admin.allow.recorded import Origin, RecordedCall
from mantlet.admin.config_edit import FileEdit
from mantlet.admin.explain.described import METHODS, described
from mantlet.admin.unstarted import load_unstarted
from mantlet.config import Config, inference, profiles, servers
from mantlet.config.document import document
from mantlet.config.hooks import is_user_config
from mantlet.config.loading import load_under, load_without_servers
from mantlet.config.settings import ServerSettings
from mantlet.config.text import drafted
from mantlet.engine.dry_run import dry_run
from mantlet.guards.command.places import Places
from mantlet.hooks.event import Event
from mantlet.hooks.rules import AgentRules, surveyed
from mantlet.hooks.tools import commands_in
from mantlet.model import Decision, Finding, Json, Request, object_at

_KINDS = {method: kind for kind, method in METHODS.items()}
_REMOTE = "https://unset.invalid"


class Replay(Struct, frozen=True):
    """What `decide` says of the call, and the settings that it went by."""

    config: Config
    decision: Decision
    server: ServerSettings = ServerSettings()
    """With what its profile and `infer` add."""
    guards: dict[str, profiles.Entry] = {}
    """Those of the tool, by argument."""
    commands: list[str] = []
    """Those in a hook's call."""

    @property
    def objections(self) -> tuple[Finding, ...]:
        """Why the call is denied, or each reason why it is held."""
        cause = self.decision.cause
        return (cause,) if cause and self.decision.outcome == "deny" else self.decision.holds


async def replay(
    call: RecordedCall, file: str, definition: Json | None, drafts: Iterable[FileEdit]
) -> Replay:
    """`definition` is the tool as it is pinned. A draft that does not load raises `SetupError`."""
    with drafted({draft.file: draft.after for draft in drafts}):
        config = config_for(call, file)
        if call.is_hook:
            return await _of_hook(call, config)
        request = _request(call, definition)
        tool, own_name = request.definition or {}, call.origin and call.origin.own_name
        server = config.settings.servers[call.server]
        server = inference.with_inferred(server, [tool] if tool else [], own_name or None)
        config = _with(config, call.server, server)
        decision = await dry_run(config, request, labels=call.labels, signals=call.signals)
    declared = object_at(object_at(tool, "inputSchema"), "properties") or call.arguments
    return Replay(config, decision, server, profiles.arguments_of(server, call.name, declared))


def config_for(call: RecordedCall, file: str) -> Config:
    """With the call's server alone. It must never be run."""
    if call.is_hook:
        return load_without_servers(file)
    origin = call.origin or Origin()
    with document(file) as tables:
        table = object_at(object_at(tables, "servers"), call.server)
    if is_user_config(file) and servers.kind_of(table) is None:
        entry = ServerSettings(
            command=("server",) if origin.cwd else (),
            url=None if origin.cwd else _REMOTE,
            profile=profiles.AUTO if origin.infer else origin.profile,
            roots=origin.roots,
            cwd=origin.cwd,
            egress=origin.egress,
            sandbox=origin.sandbox,
        )
        config = load_under(call.server, entry)
    else:
        config = load_unstarted(file, call.server)[0]
    server = config.settings.servers[call.server]
    if server.profile is None and origin.profile:  # it was recognised as it started
        server = profiles.apply(replace(server, profile=origin.profile))
    return _with(config, call.server, server)


def _with(config: Config, name: str, server: ServerSettings) -> Config:
    return replace(config, settings=replace(config.settings, servers={name: server}))


def _request(call: RecordedCall, definition: Json | None) -> Request:
    kind = _KINDS.get(call.method, "tool")
    request = described(call.caller, kind, f"{call.server}/{call.name}", call.arguments)
    return replace(request, definition=definition) if definition and kind == "tool" else request


async def _of_hook(call: RecordedCall, config: Config) -> Replay:
    origin = call.origin or Origin()
    event = Event(
        moment="before",
        conversation="",
        cwd=origin.cwd or os.getcwd(),
        roots=origin.roots,
        tool=call.name,
        arguments=call.arguments,
    )
    places = Places(config.protected, config.settings.hooks.readable)
    request = surveyed(call.caller, call.server, event, places, config.settings.hooks)
    rules = AgentRules(call.server, config)
    decision = await dry_run(config, request, labels=call.labels, signals=call.signals, rules=rules)
    return Replay(config, decision, commands=commands_in(event))
