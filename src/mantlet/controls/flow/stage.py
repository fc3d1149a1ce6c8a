"""Untrusted content, private data and a way out: the three never meet without a person."""

from mantlet.config.settings import Settings
from mantlet.controls.flow.destinations import Trusted, tool_of
from mantlet.controls.flow.state import FlowState, is_approved
from mantlet.model import Call, Held, Refused
from mantlet.protocol.revisions import ROUTINE

RULE = "flow.needs_approval"

_NONE: frozenset[str] = frozenset()
_BOTH = frozenset({"untrusted", "private"})
_UNATTENDED = ROUTINE | {"ping"}
"""What a client asks by itself, with no model at work."""
_SENDS_NOTHING = frozenset(
    {*_UNATTENDED, "tasks/get", "tasks/result", "tasks/list", "tasks/cancel"}
)
_SOURCES = 3
_SOURCE_CHARACTERS = 80


class Flow:
    def __init__(self, settings: Settings) -> None:
        self._idle = settings.flow.idle_seconds
        self._trusted = Trusted(settings.flow.trusted_destinations)

    def labels(self, state: FlowState, now: float) -> frozenset[str]:
        return frozenset(state.read) if state.read and now - state.active < self._idle else _NONE

    def check(self, state: FlowState, call: Call, now: float) -> None:
        """Complete `call.destinations`, which holds what its arguments name, and judge them."""
        if "outward" not in call.carries or call.method in _SENDS_NOTHING:
            return
        found = call.destinations + [it.name for it in call.resources if it.kind == "host"]
        # A program may connect to more than its command line shows.
        if not found or any(it.action == "run" for it in call.resources):
            found.append(tool_of(call))
        call.destinations = list(dict.fromkeys(found))
        if not call.labels >= _BOTH:
            return
        if all(it in self._trusted or is_approved(state, it, now) for it in call.destinations):
            return
        raise Held(
            RULE,
            f"it can send data out, and the caller has read both untrusted content"
            f"{_sources(state, 'untrusted')} and private data{_sources(state, 'private')}.",
        )

    def decided(self, state: FlowState, call: Call, refused: Refused | None, now: float) -> None:
        """A refused call counts, or retrying would outlast the labels. A client's ping does not."""
        if state.read:
            if now - state.active >= self._idle:
                state.read, state.active, state.marked = {}, 0, 0
            elif call.method not in _UNATTENDED:
                state.active = now
        if state.approved and max(state.approved.values()) <= now:
            state.approved, state.salt = {}, ""

    def mark(self, state: FlowState, call: Call, labels: frozenset[str], now: float) -> None:
        """Nothing expires here: a caller that waits for a slow answer is not idle."""
        if labels:
            state.marked = now
            source = tool_of(call.origin or call)[:_SOURCE_CHARACTERS]
            for label in labels:
                sources = state.read.setdefault(label, [])
                if len(sources) < _SOURCES and source not in sources:
                    sources.append(source)
        if labels or (call.labels and state.read and call.method not in _UNATTENDED):
            state.active = now


def _sources(state: FlowState, label: str) -> str:
    return f" (from {', '.join(state.read[label])})" if state.read.get(label) else ""
