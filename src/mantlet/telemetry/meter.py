"""Counts calls in plain numbers, under labels that no client can multiply."""

import time
from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

from mantlet.config.settings import Settings
from mantlet.model import Outcome, Request

BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
"""In seconds: the bounds of the MCP conventions, after three finer ones."""
OTHER = "_OTHER"
"""Stands for a name that may not be a label."""
MAX_NAMES = 1000
"""Of each server's tools and prompts, and of rules. A server can list new names without end."""
_NAME_LENGTH = 128

CallLabels = tuple[str, str, str]
"""A server, a method, and the tool or prompt if the method has one."""


class Ending(NamedTuple):
    """How a call has ended, as labels."""

    outcome: Outcome
    rule: str = ""
    error: str = ""
    """One of `refused`, `tool_error`, `rpc_error`, `failed` and `cancelled`, or empty."""


class Series:
    """A histogram of durations."""

    __slots__ = ("counts", "seconds")

    def __init__(self) -> None:
        self.counts = [0] * (len(BUCKETS) + 1)
        self.seconds = 0.0


class Meter:
    """Used from the event loop alone, so it needs no lock."""

    def __init__(self, settings: Settings) -> None:
        self.series: dict[tuple[CallLabels, Ending], Series] = {}
        self.in_flight: dict[str, int] = {}
        self.refused_requests: Counter[str] = Counter()
        """By rule, those that were turned away before they became calls."""
        self.failing: set[str] = set()
        """The servers whose latest call got no answer."""
        self._methods: set[str] = set()
        self._names: dict[str, set[str]] = {}
        self._rules: set[str] = set()
        self.add_servers(settings)

    def add_servers(self, settings: Settings) -> None:
        """Let the names of these servers, and of their own methods, be labels."""
        for name, server in settings.servers.items():
            self.in_flight.setdefault(name, 0)
            self._names.setdefault(name, set())
            self._methods.update(server.methods)

    def begin(self, request: Request) -> CallLabels:
        server, method, name = request.server, request.method, ""
        if server not in self._names:
            server = OTHER
            self._names.setdefault(OTHER, set())
        if request.kind in ("tool", "prompt"):
            is_listed = request.definition is not None
            name = _bounded(request.name, self._names[server]) if is_listed else OTHER
        elif request.kind == "other" and method not in self._methods:
            method = OTHER
        self.in_flight[server] = self.in_flight.get(server, 0) + 1
        return server, method, name

    def end(self, request: Request, target: CallLabels, ending: Ending) -> None:
        self.in_flight[target[0]] -= 1
        if ending.error == "failed":
            self.failing.add(target[0])
        elif self.failing and ending.error not in ("refused", "cancelled"):
            self.failing.discard(target[0])
        if ending.rule and _bounded(ending.rule, self._rules) == OTHER:
            ending = ending._replace(rule=OTHER)
        if (series := self.series.get((target, ending))) is None:
            series = self.series[target, ending] = Series()
        seconds = (time.monotonic_ns() - request.started_ns) / 1e9
        series.counts[bisect_left(BUCKETS, seconds)] += 1
        series.seconds += seconds

    def count_refused_request(self, rule: str) -> None:
        self.refused_requests[_bounded(rule, self._rules)] += 1


def _bounded(name: str, known: set[str]) -> str:
    if name not in known:
        if len(known) >= MAX_NAMES or len(name) > _NAME_LENGTH or not name.isprintable():
            return OTHER
        known.add(name)
    return name
