"""Which limits hold for which call, worked out once from the config."""

from msgspec import Struct

from mantlet.config.limits import Limits, ToolLimits, Unset
from mantlet.config.settings import Settings
from mantlet.model import Refused, Request

RATE, TOOL_RATE = "limit.rate", "limit.tool_rate"
_ANY_TOOL = "*"

# By key in the config: the rule for a caller, the rule for a tool, and what is counted.
_KINDS = {
    "calls_per_minute": (RATE, TOOL_RATE, "calls a minute"),
    "bytes_per_minute": ("limit.bytes", "limit.tool_bytes", "bytes of results a minute"),
    "concurrent_calls": ("limit.concurrency", "limit.tool_concurrency", "calls at once"),
}


class Quota(Struct, frozen=True):
    """One limit of the config."""

    key: str
    """Its place in the config, which also names what is counted against it."""
    limit: int
    rule: str
    words: str

    def refusal(self, when: str) -> Refused:
        message = f"you have reached the limit of {self.words}. Retry {when}."
        return Refused(self.rule, message, f"set by {self.key}")


class CallQuotas(Struct, frozen=True):
    """All the limits on one call."""

    calls: tuple[Quota, ...]
    bytes: tuple[Quota, ...]
    at_once: tuple[Quota, ...]
    identical: int
    shared: tuple[Quota, ...] = ()
    """Those of `at_once` that the config sets, which count across processes."""


class QuotaTable:
    """Only what the config names has a quota, so no caller can make its own record grow."""

    def __init__(self, settings: Settings) -> None:
        self._general = _narrowed(CallQuotas((), (), (), 0), settings.limits, "limits", "")
        self._tools: dict[tuple[str, str], CallQuotas] = {}
        for name, server in settings.servers.items():
            # "*" comes first, since the quotas of the others build on it.
            for tool in sorted(server.tools, key=_ANY_TOOL.__ne__):
                if (limits := server.tools[tool].limits) is not None:
                    under = self._tools.get((name, _ANY_TOOL), self._general)
                    scope = " for this server" if tool == _ANY_TOOL else " for this tool"
                    table = f"servers.{name}.tools.{tool}.limits"
                    self._tools[name, tool] = _narrowed(under, limits, table, scope)

    def of(self, request: Request) -> CallQuotas:
        tools = self._tools
        if not tools or request.kind != "tool":
            return self._general
        own = tools.get((request.server, request.name))
        return own or tools.get((request.server, _ANY_TOOL), self._general)


def _narrowed(under: CallQuotas, limits: Limits | ToolLimits, table: str, scope: str) -> CallQuotas:
    def quota(key: str) -> tuple[Quota, ...]:
        if (limit := getattr(limits, key)) is None:
            return ()
        general, own, unit = _KINDS[key]
        words = f"{limit} {unit}{scope}"
        return (Quota(f"{table}.{key}", limit, own if scope else general, words),)

    at_once = quota("concurrent_calls")
    return CallQuotas(
        under.calls + quota("calls_per_minute"),
        under.bytes + quota("bytes_per_minute"),
        under.at_once + at_once,
        limits.identical_calls or under.identical,
        under.shared + (() if isinstance(limits.concurrent_calls, Unset) else at_once),
    )
