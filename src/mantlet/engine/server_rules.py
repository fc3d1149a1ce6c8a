"""The checks that the config and a server's own definitions add up to, compiled once a tool."""

import logging

from msgspec.structs import replace

from mantlet.config import Config, profiles
from mantlet.config.records import FilterSettings
from mantlet.config.settings import ToolSettings
from mantlet.controls.flow import Addressing
from mantlet.engine.arguments import GuardedArgument
from mantlet.engine.guarding import guarded_arguments
from mantlet.engine.resources import ResourceRules
from mantlet.guards.schema.guard import SchemaGuard
from mantlet.model import Call, Json, Refused, object_at, objects_at

log = logging.getLogger("mantlet")

_COMPILED_TOOLS = 10_000
_ALL_LABELS = frozenset({"untrusted", "private", "outward"})


class _Destinations(GuardedArgument):
    """Comes after a tool's guards, so that it reads the values that will be forwarded."""

    def __init__(self, addressing: Addressing) -> None:
        self._addressing = addressing

    def check(self, call: Call) -> None:
        call.destinations = self._addressing.of(call)


class ToolRules:
    def __init__(self, definition: Json | None, arguments: list[GuardedArgument]) -> None:
        self.definition = definition
        self.arguments = arguments
        self._schema = None if definition is None else SchemaGuard(definition.get("inputSchema"))
        self.is_plain = not arguments and (self._schema is None or self._schema.is_plain)
        """Whether a thread would gain nothing, however large the arguments are."""
        if definition and self._schema and self._schema.fault:
            log.warning("the schema of %s is unusable: %s", definition["name"], self._schema.fault)
        elif definition and self._schema and self._schema.ignored:
            ignored = ", ".join(self._schema.ignored)
            log.warning("in the schema of %s, not enforced: %s", definition["name"], ignored)

    def check_schema(self, call: Call, size: int | None = None) -> None:
        if self._schema is None:
            raise Refused(
                "schema.unknown_tool",
                f"there is no tool named {call.name[:128]!r}. Use a name from tools/list.",
            )
        self._schema.check(call.arguments, size)


class ServerRules:
    def __init__(self, name: str, config: Config) -> None:
        self._config = config
        self._settings = config.settings.servers[name]
        self._tools: dict[str, ToolRules] = {}
        self._name = name
        self._unlisted = profiles.own_tools(self._settings)
        self.mode = self._settings.mode or config.settings.mode
        self.resources = ResourceRules(self._settings.resources)
        self._choose_actions()

    def _choose_actions(self) -> None:
        dlp = self._config.settings.dlp
        self.actions = {
            **dlp.all_actions,
            **profiles.dlp_of(self._settings),
            **dlp.actions,
            **self._settings.dlp,
        }
        self.private_kinds = frozenset(kind for kind, it in self.actions.items() if it != "allow")

    def labels(self, call: Call) -> frozenset[str]:
        """A prompt named like a tool has that tool's labels."""
        named = call.method in ("tools/call", "prompts/get")
        labels = profiles.labels_of(self._settings, call.name if named else profiles.ANY_TOOL)
        if call.method == "tools/call":
            hints = (
                object_at(call.definition or {}, "annotations") if self._settings.trusted else {}
            )
            if profiles.is_unknown(self._settings, call.name):
                stated = type(hints.get("openWorldHint")) is bool
                return (_annotated(hints) if stated else _ALL_LABELS).union(labels or ())
            if labels is None:
                return _annotated(hints)
        elif call.method == "resources/read":
            return frozenset(labels or ()).union(self.resources.labels(call.name))
        return frozenset(labels or ())

    def restorable(self, call: Call) -> dict[str, tuple[str, ...]]:
        """The kinds of token that may be restored in each argument, once a person approves."""
        if call.method != "tools/call":
            return {}
        arguments = profiles.arguments_of(self._settings, call.name, call.arguments)
        return {name: it.restore for name, it in arguments.items() if it.restore}

    def recognise(self, server_info_name: str) -> None:
        if self._settings.profile is not None:
            return
        self._settings = profiles.apply(self._settings, server_info_name)
        self._tools.clear()
        self.resources = ResourceRules(self._settings.resources)
        self._choose_actions()
        if self._settings.profile is None and self._settings.roots and self._config.file is None:
            self._settings = profiles.apply(replace(self._settings, profile="paths"))
            log.warning(
                "no profile knows this server, so --root holds only for arguments named %s. "
                "Guard any others in a config file.",
                ", ".join(self._settings.tools[profiles.ANY_TOOL].args),
            )

    def note_listed(self, page: Json) -> None:
        """A misspelt tool in the config guards nothing, and only the server's list can show it."""
        self._unlisted -= {str(tool.get("name")) for tool in objects_at(page, "tools")}
        if self._unlisted and page.get("nextCursor") is None:
            names = ", ".join(sorted(self._unlisted))
            log.warning("%s does not offer what the config names: %s.", self._name, names)
            self._unlisted.clear()

    def filter_of(self, tool: str) -> FilterSettings | None:
        entry = self._settings.tools.get(tool)
        return entry.filter if entry else None

    def only_lists(self, call: Call) -> bool:
        """Whether the tool looks no deeper than the names in the folders that it is given."""
        entry = self._settings.tools.get(call.name) if call.method == "tools/call" else None
        accesses = {getattr(it, "access", None) for it in entry.args.values()} if entry else None
        return accesses == {"list"}

    def tool(self, call: Call) -> ToolRules:
        rules = self._tools.get(call.name)
        if rules is not None and (
            rules.definition is call.definition or rules.definition == call.definition
        ):
            return rules
        rules = self._compile(call.name, call.definition, "outward" in self.labels(call))
        if call.definition is not None:
            if len(self._tools) >= _COMPILED_TOOLS:
                self._tools.clear()
            self._tools[call.name] = rules
        return rules

    def prompt(self, call: Call) -> list[GuardedArgument]:
        """A prompt named like a tool may do the tool's work, as the fetch server's does."""
        own = self._settings.tools.get(call.name)
        declared = {str(it.get("name")) for it in objects_at(call.definition or {}, "arguments")}
        configured = {k: v for k, v in (own.args if own else {}).items() if k in declared}
        return guarded_arguments(configured, {}, self._settings, self._config.protected)

    def _compile(self, name: str, definition: Json | None, is_outward: bool) -> ToolRules:
        schema = object_at(definition or {}, "inputSchema")
        configured = profiles.arguments_of(self._settings, name, object_at(schema, "properties"))
        arguments = guarded_arguments(configured, schema, self._settings, self._config.protected)
        if is_outward:
            settings, own = self._settings, self._settings.tools.get(name, ToolSettings())
            if own.destinations is None and profiles.is_unknown(settings, name):
                # It may send elsewhere than the profile's usual arguments say.
                tools = {**settings.tools, name: replace(own, destinations=())}
                settings = replace(settings, tools=tools)
            arguments.append(_Destinations(Addressing(settings, name, schema)))
        return ToolRules(definition, arguments)


def _annotated(annotations: Json) -> frozenset[str]:
    """Only a stated hint counts: by the protocol's defaults, every tool would be outward."""
    if annotations.get("openWorldHint") is True:  # even a read sends its query
        return frozenset({"untrusted", "outward"})
    if annotations.get("openWorldHint") is False and annotations.get("readOnlyHint") is True:
        return frozenset({"private"})
    return frozenset()
