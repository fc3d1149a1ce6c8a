"""Turns the log's lines into calls, each joined with its result, in bounded memory."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct

from mantlet.audit.record import NAME_LENGTH
from mantlet.audit.selection import Selection
from mantlet.controls import flow
from mantlet.controls.policy.stage import subject_of
from mantlet.mcp_calls import new_request
from mantlet.model import Caller, Outcome, Resource, SetupError, tool_of

MAX_RUNNING = 10_000
"""Calls that may wait for their result at once. A call whose gateway died never gets one."""

HOLDS = ("policy.needs_approval", flow.RULE)
BY_POLICY = tuple(
    f"policy.{rule}" for rule in ("not_permitted", "forbidden", "needs_approval", "error", "record")
)
_ALTERED = re.compile(r"<REDACTED_[A-Z0-9_]+_MASKED>|\\ud[89a-f][0-9a-f]{2}")


class Shape(Struct, frozen=True, cache_hash=True, kw_only=True):
    """All that the log says of a call, less its id and time. Equal shapes are judged alike."""

    caller: Caller
    server: str
    tool: str = ""
    through: str = ""
    """The policy's `context.tool`."""
    subject: Resource | None = None
    """The tool, prompt or resource."""
    resources: tuple[Resource, ...] = ()
    later: tuple[Resource, ...] = ()
    """What it went on to touch once admitted, as by a redirect. No approval covers these."""
    labels: frozenset[str] = frozenset()
    signals: frozenset[str] = frozenset()
    was: Outcome = "allow"
    """In report mode, what enforcing would have done."""
    rule: str = ""
    ran: bool = True
    approved: bool = False
    is_partial: bool = False
    """The log may not show all that the policy would be asked about."""

    @property
    def touched(self) -> tuple[Resource, ...]:
        return (self.subject, *self.resources) if self.subject else self.resources


class Past(NamedTuple):
    """One logged call."""

    id: str
    time: str
    shape: Shape
    arguments: bytes = b""
    """As the log has them, in JSON."""


class _Event(Struct):
    event: str = ""


class _LoggedCaller(Struct):
    subject: str
    client: str = ""
    teams: frozenset[str] = frozenset()
    scopes: frozenset[str] = frozenset()
    claims: dict[str, str | int | bool | tuple[str, ...]] = {}


class _Finding(Struct):
    rule: str


class _Record(Struct):
    id: str
    time: str
    caller: _LoggedCaller
    server: str = ""
    method: str = ""
    tool: str = ""
    name: str = ""
    outcome: Outcome = "allow"
    status: str = ""
    rule: str = ""
    approval: str = ""
    arguments: msgspec.Raw = msgspec.Raw()
    labels: frozenset[str] = frozenset()
    signals: frozenset[str] = frozenset()
    resources: tuple[Resource, ...] = ()
    findings: tuple[_Finding, ...] = ()


_event = msgspec.json.Decoder(_Event).decode
_record = msgspec.json.Decoder(_Record).decode


def is_altered(resource: Resource) -> bool:
    """Whether the log may have masked, respelt or cut the name."""
    offered = resource.kind in ("tool", "prompt", "resource")
    is_cut = offered and len(resource.name.partition("/")[2]) >= NAME_LENGTH
    return is_cut or _ALTERED.search(resource.name) is not None


class Joiner:
    """Is fed lines, and passes on each call that was decided in the stretch."""

    def __init__(
        self, take: Callable[[Past], None], since: datetime | None, until: datetime | None
    ) -> None:
        self._take = take
        self._wanted = Selection(since=since, until=until)
        self._running: dict[str, _Record] = {}

    def feed(self, line: bytes) -> None:
        try:
            if (event := _event(line).event) not in ("decision", "result"):
                return
            record = _record(line)
        except (ValueError, RecursionError):
            raise SetupError(
                "the audit log has a record that no gateway wrote. Run `mantlet audit verify`."
            ) from None
        if event == "result":
            self._end(record.id, record)
        elif not self._wanted({"time": record.time}):
            return
        elif record.outcome != "allow":
            self._take(_joined(record, None))
        else:
            self._end(record.id, None)
            self._running[record.id] = record
            if len(self._running) > MAX_RUNNING:
                self._end(next(iter(self._running)), None)

    def finish(self) -> None:
        for call in list(self._running):
            self._end(call, None)

    def _end(self, call: str, result: _Record | None) -> None:
        if decision := self._running.pop(call, None):
            self._take(_joined(decision, result))


def _joined(decision: _Record, result: _Record | None) -> Past:
    who = decision.caller
    claims = tuple(who.claims.items())
    caller = Caller(who.subject, who.subject, who.client, who.teams, who.scopes, claims=claims)
    # The log does not say whether a completion was for a prompt or for a resource.
    is_completion = decision.method == "completion/complete"
    call = new_request(caller, decision.server, decision.method, decision.tool or decision.name, {})
    was, rule = _objection(decision, result)
    # A tool that the policy hides is refused before any guard has read its arguments.
    is_unread = decision.outcome == "deny" and bool(decision.arguments) and not decision.resources
    shape = Shape(
        caller=caller,
        server=decision.server,
        tool=decision.tool,
        through=tool_of(call),
        subject=None if is_completion else subject_of(call),
        resources=decision.resources,
        later=result.resources if result else (),
        labels=decision.labels,
        signals=decision.signals,
        was=was,
        rule=rule,
        ran=decision.outcome == "allow" and not (result and result.status == "refused"),
        approved=bool(decision.approval),
        is_partial=is_completion or is_unread,
    )
    return Past(decision.id, decision.time, shape, bytes(decision.arguments))


def _objection(decision: _Record, result: _Record | None) -> tuple[Outcome, str]:
    if decision.outcome != "allow":
        return decision.outcome, decision.rule
    if result and result.status == "refused":
        return "deny", result.rule
    # A result's other findings are remarks, as on what it holds.
    rules = [finding.rule for finding in decision.findings]
    remarks = result.findings if result else ()
    rules += [finding.rule for finding in remarks if finding.rule in BY_POLICY]
    if not rules:
        return "allow", ""
    # A denial outranks a hold, and one that no policy could lift outranks the policy's.
    rule = min(rules, key=lambda name: (name in HOLDS, name in BY_POLICY))
    return "hold" if rule in HOLDS else "deny", rule
