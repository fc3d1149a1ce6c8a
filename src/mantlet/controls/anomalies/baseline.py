"""What is remembered of a caller's behaviour.

It is stored twice a call, so every part is bounded. None holds an argument's value.
"""

from msgspec import Struct

from mantlet.model import Json
from mantlet.system.clock import Jump


class Walk(Struct, array_like=True):
    """How the ids given to one tool have been changing. A mark is 16 bits derived from an id."""

    mark: int
    stride: int = 0
    steps: int = 0
    """How many ids in a row have gone the way of `stride`."""
    failures: int = 0
    """A bit for each recent id, set if it failed. The lowest is the latest."""
    failed: list[int] = []
    """The marks that failed, so that trying one again counts once."""


class Signal(Struct, array_like=True):
    """An anomaly that a caller has shown, and how long it counts."""

    until: float
    why: str


class Baseline(Struct, omit_defaults=True):
    """One caller's usual behaviour, its recent calls, and what has come of them."""

    # The norm.
    calls: int = 0
    tools: list[int] = []
    """Checksums of the risky tools that it has used."""
    batches: int = 0
    batch_norm: int = 0
    """The bytes in a usual batch of answers."""
    batch_answers: int = 0
    batch_bytes: int = 0

    # Recent evidence.
    at: int = 0
    refusals: int = 0
    """A bit for each recent call, set if it was refused. The lowest is the latest."""
    walks: dict[int, Walk] = {}
    """By the tool's checksum, the latest last."""

    # What has come of it.
    signals: dict[str, Signal] = {}
    stopped_tools: list[int] = []
    """The risky tools whose first use was stopped."""
    suspended: str = ""
    """Why, if it is."""
    episodes: int = 0
    """Counts its alerts and suspensions, so that a person can end just those that they saw."""

    def move(self, jump: Jump) -> None:
        """Follow a jump of the clock."""
        self.at += round(jump.restrictions)
        for signal in self.signals.values():
            signal.until += jump.restrictions

    def forget_evidence(self) -> None:
        self.refusals, self.walks = 0, {}


def describe(baseline: Baseline, now: float) -> Json:
    return {
        "suspended": baseline.suspended or None,
        "signals": [
            {"name": name, "message": signal.why, "seconds_left": int(signal.until - now)}
            for name, signal in baseline.signals.items()
            if signal.until > now
        ],
    }
