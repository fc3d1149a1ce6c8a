"""Where a caller may send what it has read."""

from msgspec import Struct

from mantlet.config.settings import Settings
from mantlet.model import Call, Refused


class FlowState(Struct):
    pass


class Flow:
    def __init__(self, settings: Settings) -> None: ...

    def labels(self, state: FlowState, now: float) -> frozenset[str]:
        return frozenset()

    def check(self, state: FlowState, call: Call, now: float) -> None: ...

    def decided(
        self, state: FlowState, call: Call, refused: Refused | None, now: float
    ) -> None: ...

    def mark(self, state: FlowState, call: Call, labels: frozenset[str], now: float) -> None: ...
