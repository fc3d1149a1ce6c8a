"""How much one caller may do."""

import contextlib

from msgspec import Struct

from mantlet.config.settings import Settings
from mantlet.model import Answer, Call, Refused


class Usage(Struct):
    pass


class Limiter:
    def __init__(self, settings: Settings) -> None: ...

    def check(self, usage: Usage, call: Call, now: float) -> None: ...

    def count(self, usage: Usage, call: Call, refused: Refused | None, now: float) -> None: ...

    def answered(self, usage: Usage, call: Call, answer: Answer, now: float) -> None: ...

    def running(self, call: Call) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()
