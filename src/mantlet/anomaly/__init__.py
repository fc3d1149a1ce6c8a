"""Notices when a caller stops behaving like itself."""

from msgspec import Struct

from mantlet.config.settings import Settings
from mantlet.model import Answer, Call, Json, Refused


class Baseline(Struct):
    pass


class Anomalies:
    def __init__(self, settings: Settings) -> None: ...

    def check(self, baseline: Baseline, call: Call, now: float) -> None: ...

    def decided(
        self, baseline: Baseline, call: Call, refused: Refused | None, now: float
    ) -> list[Json]:
        return []

    def answered(self, baseline: Baseline, call: Call, answer: Answer, now: float) -> list[Json]:
        return []
