"""Untrusted content, private data and a way out: the three never meet without a person."""

from collections.abc import Sequence

from mantlet.config import profiles
from mantlet.config.settings import Settings
from mantlet.controls.flow.conversations import ATTACHED_SECONDS, Recent
from mantlet.controls.flow.destinations import TrustedDestinations
from mantlet.controls.flow.state import FlowState, Labels, add_labels, is_approved
from mantlet.controls.flow.urls import host_in
from mantlet.model import CALLER_ITSELF, Decision, Held, Request, tool_of

RULE = "flow.needs_approval"

_NONE: frozenset[str] = frozenset()
_BOTH = frozenset({"untrusted", "private"})
_UNATTENDED = ("listing", "ping")
"""What a client asks by itself, with no model at work."""
_SENDS_NOTHING = (*_UNATTENDED, "task_read", "task_cancel")
_SOURCE_CHARACTERS = 80


class FlowStage:
    """Applies the flow rule. It does no I/O: the engine loads and stores each `FlowState`."""

    def __init__(self, settings: Settings) -> None:
        self.idle_seconds = settings.flow.idle_seconds
        self._trusted = TrustedDestinations(settings.flow.trusted_destinations)
        self._trusted_for = {
            name: TrustedDestinations([*settings.flow.trusted_destinations, *own])
            for name, server in settings.servers.items()
            if (own := profiles.trusted_by(name, server))
        }
        """Fixed here, since a server must not gain an exemption by what it calls itself."""

    def labels(self, state: FlowState, now: float) -> frozenset[str]:
        """What the caller has read, unless it has since been idle for long."""
        is_kept = state.read and now - state.active < self.idle_seconds
        return frozenset(state.read) if is_kept else _NONE

    def live(self, recent: Recent) -> list[str]:
        """The conversations that a call may come from, if no hook has announced it."""
        return recent.live(self.idle_seconds)

    def state_for(
        self, request: Request, own: FlowState, recent: Recent | None, now: float
    ) -> FlowState:
        """What a request is judged by: its caller's `own` state, or that of its conversations."""
        if not (names := request.conversations):
            return own
        known = recent.conversations if recent else {}
        states = [known[name].flow for name in names if name != CALLER_ITSELF]
        joined = FlowState(active=now)
        # An approval for one conversation does not cover a call that may be another's.
        if request.conversation or CALLER_ITSELF in names:
            approver = states[0] if request.conversation else own
            joined.approved, joined.salt = approver.approved, approver.salt
        if CALLER_ITSELF in names and self.labels(own, now):
            states.append(own)
        for state in states:
            add_labels(joined, state.read, now)
        return joined

    def destinations(self, call: Decision, named: Sequence[str]) -> tuple[str, ...]:
        """Where an outward call sends: what its arguments have `named`, and its hosts."""
        if call.request.kind in _SENDS_NOTHING:
            return ()
        found = [*named, *(touched.name for touched in call.resources if touched.kind == "host")]
        # A program may connect to more than its command line shows.
        # For an agent's own tools, the hook has named the tool if that is so.
        runs = any(touched.action == "run" for touched in call.resources)
        if not found or (runs and not call.request.is_agent_tool):
            found.append(tool_of(call.request))
        # The trusted come last, so that they cannot crowd the others out of a person's sight.
        trusted = self._trusted_for.get(call.request.server, self._trusted)
        places = dict.fromkeys(found)
        return tuple(sorted(places, key=trusted.__contains__) if len(places) > 1 else places)

    def check(self, state: FlowState, call: Decision, now: float) -> tuple[Held, ...]:
        """Holds a call that sends to a place that nobody trusts, after both kinds were read."""
        if not call.caller_labels >= _BOTH:
            return ()
        given = host_in(call.sent.plain_get) if call.is_given_url else None
        trusted = self._trusted_for.get(call.request.server, self._trusted)
        if all(
            place == given or place in trusted or is_approved(state, place, now)
            for place in call.destinations
        ):
            return ()
        reader = "this conversation" if call.request.conversation else "the caller"
        message = (
            f"it can send data out, and {reader} has read both untrusted content"
            f"{_sources(state, 'untrusted')} and private data{_sources(state, 'private')}."
        )
        return (Held(RULE, message),)

    def decided(self, state: FlowState, request: Request, now: float) -> None:
        """A refused call counts, or retrying would outlast the labels. A client's ping does not."""
        if state.read:
            if now - state.active >= self.idle_seconds:
                state.read, state.active, state.marked = {}, 0, 0
            elif request.kind not in _UNATTENDED:
                state.active = now
        if state.approved and max(state.approved.values()) <= now:
            state.approved, state.salt = {}, ""

    def mark(self, state: FlowState, call: Decision, labels: frozenset[str], now: float) -> None:
        """Add labels. Nothing expires here: a caller that waits for a slow answer is not idle."""
        request = call.request
        if labels:
            add_labels(state, with_source(labels, request), now)
        if labels or (call.caller_labels and state.read and request.kind not in _UNATTENDED):
            state.active = now

    def mark_attached(self, recent: Recent, call: Decision, labels: frozenset[str]) -> None:
        """A prompt or a resource may be for a message of a conversation that is not live yet."""
        if labels and call.request.kind in ("prompt", "resource"):
            if recent.clock.at - recent.attached.active >= ATTACHED_SECONDS:
                recent.attached = FlowState()
            self.mark(recent.attached, call, labels, recent.clock.at)


def with_source(labels: frozenset[str], request: Request) -> Labels:
    """The labels of a request's result, each with the tool that gave it."""
    source = tool_of(request.origin.request if request.origin else request)[:_SOURCE_CHARACTERS]
    return {label: [source] for label in labels}


def _sources(state: FlowState, label: str) -> str:
    return f" (from {', '.join(state.read[label])})" if state.read.get(label) else ""
