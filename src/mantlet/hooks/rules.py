"""Puts a built-in tool's call before the engine, as if the client were one more server."""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from mantlet.config import Config
from mantlet.config.dlp import DEFAULT_ACTIONS
from mantlet.config.hooks import HookSettings, user_config
from mantlet.config.settings import ServerSettings
from mantlet.engine.arguments import Guarded
from mantlet.engine.server_rules import ServerRules
from mantlet.guards.command import commands
from mantlet.guards.command.files import Files
from mantlet.guards.command.hosts import Hosts
from mantlet.guards.command.places import Places
from mantlet.hooks import tokens
from mantlet.hooks.event import Event
from mantlet.hooks.tools import TOOLS, commands_in, reading_of, tool_named
from mantlet.model import Caller, Held, Json, Refused, Request, Resource

_UNREAD = frozenset({"private"})
"""The labels of a program that cannot be read: it may show anything in the project."""


class Survey(Struct, frozen=True):
    """What a call would do, and what the rules say against it. The engine decides."""

    labels: frozenset[str] = _UNREAD
    resources: tuple[Resource, ...] = ()
    objections: tuple[Refused, ...] = ()
    unread: tuple[str, ...] = ()
    """The programs whose effects cannot be told."""
    untold_senders: tuple[str, ...] = ()
    """The programs that send, it cannot be told where. Each is a destination of its own."""
    plain_get: str = ""
    only_lists: bool = False
    roots: tuple[str, ...] = ()
    """The folders of the project, as the event gave them."""


class SurveyedRequest(Request, frozen=True, kw_only=True):
    """The disk is looked at once, before the tool runs, even if the call is admitted afterwards."""

    survey: Survey


def surveyed(
    caller: Caller, client: str, event: Event, places: Places, settings: HookSettings
) -> SurveyedRequest:
    """The request to put before the engine. It looks at the disk."""
    asks = settings.unreadable == "ask"
    found = survey(event, places, asks_if_unread=asks, approved=settings.approved)
    return SurveyedRequest(
        caller,
        client,
        "tool",
        event.tool,
        {"arguments": event.arguments, "cwd": event.cwd},
        method="hook",
        conversation=event.conversation,
        plain_get=found.plain_get,
        is_agent_tool=True,
        survey=found,
    )


def survey(
    event: Event, places: Places, *, asks_if_unread: bool, approved: Collection[str] = ()
) -> Survey:
    """Apply every rule to one call."""
    try:
        reading = reading_of(event, places.home)
    except Refused as not_shell:
        return Survey(objections=(not_shell,))
    is_command = tool_named(event.tool).takes in ("command", "keystrokes")
    files = Files(places, places.projects(event.roots, event.cwd), reading, is_command=is_command)
    hosts = Hosts(reading)
    unread = tuple({run.program or "?": None for run in reading.commands if run.is_opaque})
    objections = [
        *commands.objections(reading, commands_in(event)),
        *files.objections,
        *hosts.objections,
        *tokens.objections(event, files.resources, is_opaque=bool(unread)),
    ]
    if asks_if_unread and (unread or reading.unknown):
        what = ", ".join(unread or reading.unknown)
        objections.append(Held("agent.unreadable", f"what it does cannot be told ({what})."))
    texts = commands_in(event) if tool_named(event.tool).takes == "command" else []
    if texts and all(text in approved for text in texts):
        objections = commands.once_approved(objections)

    actions = {effect.action for run in reading.commands for effect in run.effects}
    labels = tool_named(event.tool).labels | hosts.labels
    if unread or actions & {"read", "list"} or event.tool not in TOOLS:
        labels |= _UNREAD
    programs = [Resource("program", run.program, "run") for run in reading.commands if run.program]
    return Survey(
        labels,
        tuple(dict.fromkeys([*programs, *files.resources, *hosts.resources])),
        # One reason of each kind is enough for a person, and a denial comes before a question.
        tuple(sorted(_first_of_each(objections), key=lambda found: isinstance(found, Held))),
        unread,
        tuple(hosts.untold),
        hosts.plain_get,
        actions == {"list"},
        event.roots,
    )


def _first_of_each(objections: list[Refused]) -> list[Refused]:
    first: dict[str, Refused] = {}
    for objection in objections:
        first.setdefault(objection.rule, objection)
    return list(first.values())


class AgentRules(ServerRules):
    """Hands the engine what `survey` has found."""

    def __init__(self, client: str, config: Config) -> None:
        # Source code is full of addresses and numbers, and a token in it breaks the next edit.
        spared = DEFAULT_ACTIONS.keys() - {"secret", *config.settings.dlp.actions}
        server = ServerSettings(dlp=dict.fromkeys(spared, "allow"))
        settings = replace(config.settings, servers={client: server})
        super().__init__(client, replace(config, settings=settings))

    def origin(self, request: Request) -> Json:
        cwd = request.params.get("cwd")
        roots = request.survey.roots if isinstance(request, SurveyedRequest) else ()
        return {"config": self._config.file or user_config(), "cwd": cwd, "roots": roots}

    def labels(self, request: Request) -> frozenset[str]:
        return _survey_of(request).labels

    def only_lists(self, request: Request) -> bool:
        return _survey_of(request).only_lists

    async def check_arguments(self, request: Request, size: int | None = None) -> Guarded:
        found = _survey_of(request)
        # Report mode relaxes objections, but nothing by which the agent could switch Mantlet off.
        for objection in found.objections:
            if objection.rule == "agent.own_command":
                raise objection
        return Guarded(
            request,
            found.resources,
            tuple(found.objections),
            [f"{request.server}:{program or request.name}" for program in found.untold_senders],
        )


def _survey_of(request: Request) -> Survey:
    if not isinstance(request, SurveyedRequest):
        raise TypeError("a built-in tool's call must be surveyed before it is judged")
    return request.survey
