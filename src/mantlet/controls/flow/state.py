"""What a caller has read, and where a person lets it send. It is stored with every call."""

import hashlib
import os
from collections.abc import Iterable

from msgspec import Struct

from mantlet.config.settings import Settings
from mantlet.model import Json
from mantlet.system.clock import Jump

MAX_APPROVED = 16
"""Destinations of one caller. Beyond that, the first to expire is dropped."""
_SOURCES = 3

Labels = dict[str, list[str]]
"""By label, the first few tools that gave it."""


class FlowState(Struct, omit_defaults=True):
    """One caller's labels and approved destinations."""

    read: Labels = {}
    active: float = 0
    """When the caller last made a call or had an answer."""
    approved: dict[str, float] = {}
    """When each approval ends, by its destination's digest: a destination may be private."""
    salt: str = ""
    marked: float = 0
    """Differs after every answer with a label, so that a person can clear just what they saw."""

    def move(self, jump: Jump) -> None:
        """Follow a jump of the clock."""
        self.active += jump.restrictions if self.active else 0
        self.approved = {key: until + jump.permissions for key, until in self.approved.items()}


def add_labels(state: FlowState, labels: Labels, now: float) -> None:
    for label, sources in labels.items():
        state.read[label] = list(dict.fromkeys([*state.read.get(label, ()), *sources]))[:_SOURCES]
        state.marked = now


def approve(state: FlowState, destinations: Iterable[str], seconds: float, now: float) -> None:
    state.salt = state.salt or os.urandom(8).hex()
    new = {_digest(state, place): now + seconds for place in destinations}
    old = [pair for pair in state.approved.items() if pair[1] > now and pair[0] not in new]
    old.sort(key=lambda pair: pair[1])
    state.approved = dict([*old, *new.items()][-MAX_APPROVED:])


def is_approved(state: FlowState, destination: str, now: float) -> bool:
    return bool(state.approved) and state.approved.get(_digest(state, destination), 0) > now


def approved_until(state: FlowState, destination: str) -> float:
    return state.approved.get(_digest(state, destination), 0)


def revoke(state: FlowState, destinations: Iterable[str]) -> None:
    ended = {_digest(state, place) for place in destinations}
    state.approved = {key: until for key, until in state.approved.items() if key not in ended}


def reset(state: FlowState) -> None:
    """Forget the labels, and the destinations that were approved in the light of them."""
    state.read, state.active, state.approved, state.salt = {}, 0, {}, ""
    state.marked = 0


def describe(state: FlowState, settings: Settings, now: float) -> Json:
    left = state.active + settings.flow.idle_seconds - now
    read = state.read if left > 0 else {}
    return {
        "labels": sorted(read),
        "sources": {label: list(tools) for label, tools in sorted(read.items())},
        "seconds_left": int(min(left, 10**9)) if read else 0,
        "approved_destinations": sum(until > now for until in state.approved.values()),
    }


def _digest(state: FlowState, destination: str) -> str:
    data = (state.salt + destination).encode(errors="surrogatepass")
    return hashlib.sha256(data).hexdigest()[:32]
