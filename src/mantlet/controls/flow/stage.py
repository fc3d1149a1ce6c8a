"""Untrusted content, private data and a way out: the three never meet without a person."""

from collections.abc import Sequence

from mantlet.config.settings import Settings
from mantlet.controls.flow.destinations import TrustedDestinations, tool_of
from mantlet.controls.flow.state import FlowState, is_approved
from mantlet.model import Decision, Held, Request

RULE = "flow.needs_approval"

_NONE: frozenset[str] = frozenset()
_BOTH = frozenset({"untrusted", "private"})
_UNATTENDED = ("listing", "ping")
"""What a client asks by itself, with no model at work."""
_SENDS_NOTHING = (*_UNATTENDED, "task_read", "task_cancel")
_SOURCES = 3
_SOURCE_CHARACTERS = 80


class FlowStage:
    """Applies the flow rule. It does no I/O: the engine loads and stores each `FlowState`."""

    def __init__(self, settings: Settings) -> None:
        self._idle = settings.flow.idle_seconds
        self._trusted = TrustedDestinations(settings.flow.trusted_destinations)

    def labels(self, state: FlowState, now: float) -> frozenset[str]:
        """What the caller has read, unless it has since been idle for long."""
        return frozenset(state.read) if state.read and now - state.active < self._idle else _NONE

    def destinations(self, call: Decision, named: Sequence[str]) -> tuple[str, ...]:
        """Where an outward call sends: what its arguments have `named`, and its hosts."""
        if call.request.kind in _SENDS_NOTHING:
            return ()
        found = [*named, *(touched.name for touched in call.resources if touched.kind == "host")]
        # A program may connect to more than its command line shows.
        if not found or any(touched.action == "run" for touched in call.resources):
            found.append(tool_of(call.request))
        return tuple(dict.fromkeys(found))

    def check(self, state: FlowState, call: Decision, now: float) -> tuple[Held, ...]:
        """Holds a call that sends to a place that nobody trusts, after both kinds were read."""
        if not call.caller_labels >= _BOTH or all(
            place in self._trusted or is_approved(state, place, now) for place in call.destinations
        ):
            return ()
        message = (
            f"it can send data out, and the caller has read both untrusted content"
            f"{_sources(state, 'untrusted')} and private data{_sources(state, 'private')}."
        )
        return (Held(RULE, message),)

    def decided(self, state: FlowState, request: Request, now: float) -> None:
        """A refused call counts, or retrying would outlast the labels. A client's ping does not."""
        if state.read:
            if now - state.active >= self._idle:
                state.read, state.active, state.marked = {}, 0, 0
            elif request.kind not in _UNATTENDED:
                state.active = now
        if state.approved and max(state.approved.values()) <= now:
            state.approved, state.salt = {}, ""

    def mark(self, state: FlowState, call: Decision, labels: frozenset[str], now: float) -> None:
        """Add labels. Nothing expires here: a caller that waits for a slow answer is not idle."""
        request = call.request
        if labels:
            state.marked = now
            source = tool_of((request.origin or call).request)[:_SOURCE_CHARACTERS]
            for label in labels:
                sources = state.read.setdefault(label, [])
                if len(sources) < _SOURCES and source not in sources:
                    sources.append(source)
        if labels or (call.caller_labels and state.read and request.kind not in _UNATTENDED):
            state.active = now


def _sources(state: FlowState, label: str) -> str:
    return f" (from {', '.join(state.read[label])})" if state.read.get(label) else ""
