"""The checks that the config and a server's own definitions add up to, compiled once a tool."""

import asyncio
import logging
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from mantlet.config import Config, profiles
from mantlet.config.flow import LABELS
from mantlet.config.records import FilterSettings
from mantlet.config.settings import ServerSettings, ToolSettings
from mantlet.config.tools import Destructive
from mantlet.controls.flow import Addressing
from mantlet.controls.pins.launch import scope_of, short_name
from mantlet.controls.policy.exposed import ExposedArguments
from mantlet.controls.records.uris import ResourceRules
from mantlet.dlp.restore import ANY_ARGUMENT
from mantlet.dlp.stage import DlpRules
from mantlet.engine.arguments import Guarded, GuardedArgument, destructive_hold, guarded_arguments
from mantlet.guards.schema.cost import PLAIN_BYTES
from mantlet.guards.schema.guard import HeavyCheck, SchemaGuard
from mantlet.guards.sql.settings import SqlArgument
from mantlet.guards.sql.statement.settings import StatementArgument
from mantlet.guards.url.settings import UrlArgument
from mantlet.model import (
    NOTHING,
    Finding,
    Held,
    Json,
    Listing,
    Mode,
    Refused,
    Request,
    Resource,
    object_at,
    objects_at,
)
from mantlet.protocol import strict

log = logging.getLogger("mantlet")

_SQL = (SqlArgument, StatementArgument)
_PERSONAL = ("email", "phone", "card", "iban", "ssn")

_COMPILED_TOOLS = 10_000
_INLINE_BYTES = 4096
"""Larger arguments are parsed in a thread, so that other calls go on meanwhile."""
_ALL_LABELS = frozenset(LABELS)


class ToolRules:
    """The checks on the arguments of one tool or prompt."""

    def __init__(
        self,
        definition: Json | None,
        arguments: list[GuardedArgument],
        labels: frozenset[str] = frozenset(),
        addressing: Addressing | None = None,
        destructive: Destructive = False,
        exact: Collection[str] = (),
        exposed: ExposedArguments | None = None,
    ) -> None:
        self._exposed = exposed
        self._destructive = destructive
        self._labels = labels
        self._labelling = [argument for argument in arguments if argument.labeller]
        self.definition = definition
        self._arguments = arguments
        self._addressing = addressing
        self._schema = schema = (
            None if definition is None else SchemaGuard(definition.get("inputSchema"), exact)
        )
        self.is_plain = not (arguments or addressing or exposed) and (
            schema is None or schema.is_plain
        )
        """Whether a thread would gain nothing, unless the arguments are very large."""
        self.labels_by_arguments = bool(self._labelling)
        if definition and schema and schema.fault:
            log.warning("the schema of %s is unusable: %s", definition["name"], schema.fault)
        elif definition and schema and schema.ignored:
            ignored = ", ".join(schema.ignored)
            log.warning("in the schema of %s, not enforced: %s", definition["name"], ignored)

    def labels(self, request: Request) -> frozenset[str]:
        """The tool's own, and those that this call's arguments add."""
        if not self._labelling:
            return self._labels
        return self._labels.union(*(argument.labels(request) for argument in self._labelling))

    def check(
        self, request: Request, mode: Mode, size: int | None = None, *, on_loop: bool = False
    ) -> Guarded:
        """In enforce mode, the first objection ends the checks.

        `on_loop`, it raises `HeavyCheck` rather than wait for a heavy schema check.
        """
        objections: list[Refused] = []
        try:
            self._check_schema(request, size, on_loop)
        except Refused as refused:
            objections.append(refused)
        touched: list[Resource] = []
        holds: dict[str, Finding] = {}
        for argument in self._arguments:
            if objections and mode == "enforce":
                break
            hold = None
            try:
                try:
                    request, hold = argument.check(request, touched)
                except Refused as refused:
                    objections.append(refused)
                    if mode == "report":
                        hold = argument.look_again(request)
            except Refused as never_lifted:
                objections.append(never_lifted)
            if hold is not None:
                holds.setdefault(hold.rule, hold)
        # After the guards, so that these are read from the values that will be forwarded.
        destinations: Sequence[str] = ()
        if self._addressing is not None and not (objections and mode == "enforce"):
            destinations = self._addressing.of(request)
        exposed = NOTHING
        if self._exposed is not None and not (objections and mode == "enforce"):
            try:
                exposed = self._exposed.read(request.arguments)
            except Refused as refused:
                objections.append(refused)
        if self._destructive and (held := destructive_hold(self._destructive, request)):
            objections.append(held)
        for hold in holds.values():
            objections.append(Held(hold.rule, hold.message, hold.detail))
        return Guarded(request, tuple(touched), tuple(objections), destinations, exposed)

    def _check_schema(self, request: Request, size: int | None, on_loop: bool) -> None:
        if self._schema is not None:
            try:
                self._schema.check(request.arguments, size, if_light=True)
            except HeavyCheck:
                if on_loop:
                    raise
                self._schema.check_apart(request.arguments)
        elif request.kind == "tool":
            raise Refused(
                "schema.unknown_tool",
                f"there is no tool named {request.name[:128]!r}. Use a name from tools/list.",
            )


class ServerRules:
    """What the config and its profile say about one server."""

    def __init__(self, name: str, config: Config) -> None:
        self._config = config
        self._settings = config.settings.servers[name]
        self._tools: dict[str, ToolRules] = {}
        self._name = name
        self._own_name: str | None = None
        self._guesses: dict[str, ToolSettings] = {}
        """Without pins, all that each tool's definitions have called for since the start."""
        self._only_get = {tool for tool, own in self._settings.tools.items() if own.only_gets}
        """Fixed here, since a server must not gain an exemption by what it calls itself."""
        self._pins = short_name(scope_of(config)) if config.user_file and not config.file else None
        """An entry's pins are kept under its command, which only its client knows."""
        self._unlisted = profiles.own_tools(self._settings)
        self.mode = self._settings.mode or config.settings.mode
        self.uris = ResourceRules(self._settings.resources)
        self._choose_actions()
        self._origin: Json = {}
        """Made for the first call, and again if the server is recognised."""

    def _choose_actions(self) -> None:
        dlp = self._config.settings.dlp
        actions = {
            **dlp.all_actions,
            **profiles.dlp_of(self._settings),
            **dlp.actions,
            **self._settings.dlp,
        }
        self.dlp = DlpRules(
            actions, frozenset(kind for kind in actions if actions[kind] != "allow")
        )

    def origin(self, request: Request) -> Json:
        """The config that judges a request, and the settings that a client's entry may supply."""
        server = self._settings
        self._origin = self._origin or {
            "config": self._config.source,
            "profile": server.profile,
            "infer": server.infer,
            "own_name": self._own_name,
            "roots": server.roots,
            "cwd": server.cwd,
            "egress": server.egress,
            "sandbox": server.sandbox,
            "pins": self._pins,
        }
        return self._origin

    def labels(self, request: Request) -> frozenset[str]:
        """A prompt named like a tool has that tool's labels."""
        if request.kind == "tool":
            if request.definition is None:
                return _labels_of(self._settings, request.name, {})
            return self._tool(request).labels(request)
        name = request.name if request.kind == "prompt" else profiles.ANY_TOOL
        labels = frozenset(profiles.labels_of(self._settings, name) or ())
        return (
            labels.union(self.uris.labels(request.name)) if request.kind == "resource" else labels
        )

    def restorable(self, request: Request) -> dict[str, tuple[str, ...]]:
        """The kinds of token that may be restored in each argument, once a person approves."""
        if request.kind != "tool":
            return {}
        arguments = profiles.arguments_of(self._settings, request.name, request.arguments)
        # What one database gave is often looked up in another, so that is held and not refused.
        in_sql = _PERSONAL if self._settings.infer else ()
        declared = {
            name: kinds
            for name, guard in arguments.items()
            if (kinds := guard.restore or (in_sql if isinstance(guard, _SQL) else ()))
        }
        anywhere = self._config.settings.dlp.restore
        return declared | {ANY_ARGUMENT: anywhere} if anywhere else declared

    def with_plain_get(self, request: Request) -> Request:
        """With `plain_get` set, if the tool only GETs and a guarded URL is all the text it gets."""
        if request.kind != "tool" or request.name not in self._only_get:
            return request
        guards = profiles.arguments_of(self._settings, request.name, request.arguments)
        texts = [
            (guards.get(name), value)
            for name, value in request.arguments.items()
            if isinstance(value, str | list | dict)
        ]
        match texts:
            case [(UrlArgument(), str(url))]:
                return replace(request, plain_get=url)
        return request

    def recognise(self, server_info_name: str) -> None:
        """Take up the profile of a server that calls itself so, unless the config has chosen."""
        if self._settings.profile is not None:
            return
        self._tools.clear()
        self._origin = {}
        if self._settings.infer:
            if claimed := profiles.claimed(self._settings, server_info_name):
                self._own_name = server_info_name
                self.uris = ResourceRules(claimed.resources | self._settings.resources)
            return
        self._settings = profiles.apply(self._settings, server_info_name)
        self.uris = ResourceRules(self._settings.resources)
        self._choose_actions()
        if self._settings.profile is None and self._settings.roots and self._config.file is None:
            self._settings = profiles.apply(replace(self._settings, profile="paths"))
            log.warning(
                "no profile knows this server, so --root holds only for arguments named %s. "
                "Guard any others in a config file.",
                ", ".join(self._settings.tools[profiles.ANY_TOOL].args),
            )

    def inherit(self, earlier: "ServerRules") -> None:
        """A change of the config must not let a server without pins shed its guards."""
        self._guesses = earlier._guesses

    def note_listed(self, page: Json, listing: Listing) -> None:
        """A misspelt tool in the config guards nothing, and only the server's list can show it."""
        if listing.kind != "tool":
            return
        self._unlisted -= {str(tool.get("name")) for tool in objects_at(page, listing.member)}
        if self._unlisted and listing.is_last:
            names = ", ".join(sorted(self._unlisted))
            log.warning("%s does not offer what the config names: %s.", self._name, names)
            self._unlisted.clear()

    def filter_of(self, request: Request) -> FilterSettings | None:
        """Where the tool's result lists records, if the config says so."""
        entry = self._settings.tools.get(request.name) if request.kind == "tool" else None
        return entry.filter if entry else None

    def only_lists(self, request: Request) -> bool:
        """Whether the tool looks no deeper than the names in the folders that it is given."""
        entry = self._settings.tools.get(request.name) if request.kind == "tool" else None
        return entry is not None and profiles.only_lists(entry)

    def is_slow_to_label(self, request: Request, size: int) -> bool:
        """Whether `labels` would parse large arguments."""
        is_large = size > _INLINE_BYTES and request.kind == "tool"
        return is_large and self._tool(request).labels_by_arguments

    async def check_arguments(self, request: Request, size: int | None = None) -> Guarded:
        """Run the schema and the guards. The arguments have at most `size` bytes as JSON."""
        if request.kind == "tool":
            rules = self._tool(request)
        elif request.kind == "prompt":
            rules = ToolRules(None, self._prompt(request))
        else:
            try:
                return Guarded(request, tuple(self.uris.check(request)))
            except Refused as refused:
                return Guarded(request, objections=(refused,))
        size = size or len(strict.dumps(request.arguments))
        if size <= (PLAIN_BYTES if rules.is_plain else _INLINE_BYTES):
            try:
                return rules.check(request, self.mode, size, on_loop=True)
            except HeavyCheck:
                pass
        return await asyncio.to_thread(rules.check, request, self.mode, size)

    def _tool(self, request: Request) -> ToolRules:
        rules = self._tools.get(request.name)
        if rules is not None and (
            rules.definition is request.definition or rules.definition == request.definition
        ):
            return rules
        rules = self._compile(request.name, request.definition)
        if request.definition is not None:
            if len(self._tools) >= _COMPILED_TOOLS:
                self._tools.clear()
            self._tools[request.name] = rules
        return rules

    def _prompt(self, request: Request) -> list[GuardedArgument]:
        """A prompt named like a tool may do the tool's work, as the fetch server's does."""
        own = self._settings.tools.get(request.name)
        declared = {
            str(one.get("name")) for one in objects_at(request.definition or {}, "arguments")
        }
        configured = {k: v for k, v in (own.args if own else {}).items() if k in declared}
        return guarded_arguments(configured, {}, self._settings, self._config.protected)

    def _compile(self, name: str, definition: Json | None) -> ToolRules:
        settings = self._settings
        if settings.infer and definition is not None:
            settings = self._with_inferred(name, definition)
        labels = _labels_of(settings, name, definition or {})
        schema = object_at(definition or {}, "inputSchema")
        configured = profiles.arguments_of(settings, name, object_at(schema, "properties"))
        arguments = guarded_arguments(configured, schema, settings, self._config.protected)
        destructive = profiles.destructive_of(settings, name) or False
        own, addressing = settings.tools.get(name, ToolSettings()), None
        if "outward" in labels:
            if own.destinations is None and profiles.is_unknown(settings, name):
                # It may send elsewhere than the profile's usual arguments say.
                tools = {**settings.tools, name: replace(own, destinations=())}
                settings = replace(settings, tools=tools)
            addressing = Addressing(settings, name, schema)
        types = profiles.exposed_by(configured)
        exposed = ExposedArguments(types, schema) if types else None
        if exposed and (unlisted := ", ".join(exposed.unlisted())):
            text = "%s/%s lists no argument %s, so a rule on it may never apply. Check `expose`."
            log.warning(text, self._name, name, unlisted)
        exact = {*types, *(argument.name for argument in arguments)}
        exact.update(destructive if isinstance(destructive, dict) else ())
        return ToolRules(definition, arguments, labels, addressing, destructive, exact, exposed)

    def _with_inferred(self, name: str, definition: Json) -> ServerSettings:
        from mantlet.config import inference  # a server that has no need of it starts sooner

        if not inference.is_inferred(self._settings, name):
            return self._settings
        guess = inference.infer(definition)
        if not self._settings.pin:  # nobody reviews a change, so it may only add
            guess = inference.stricter(self._guesses.get(name, guess), guess)
            if name in self._guesses or len(self._guesses) < _COMPILED_TOOLS:
                self._guesses[name] = guess
        return inference.beneath(self._settings, definition, guess, self._own_name)


def _labels_of(settings: ServerSettings, tool: str, definition: Json) -> frozenset[str]:
    labels = profiles.labels_of(settings, tool)
    hints = object_at(definition, "annotations") if settings.trusted else {}
    if profiles.is_unknown(settings, tool):
        stated = type(hints.get("openWorldHint")) is bool
        return (_annotated(hints) if stated else _ALL_LABELS).union(labels or ())
    return _annotated(hints) if labels is None else frozenset(labels)


def _annotated(annotations: Json) -> frozenset[str]:
    """Only a stated hint counts: by the protocol's defaults, every tool would be outward."""
    if annotations.get("openWorldHint") is True:  # even a read sends its query
        return frozenset({"untrusted", "outward"})
    if annotations.get("openWorldHint") is False and annotations.get("readOnlyHint") is True:
        return frozenset({"private"})
    return frozenset()
