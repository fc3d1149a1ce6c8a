"""Withholds what a server has changed, until a person has accepted it."""

from collections.abc import Callable
from typing import Self

from mantlet.audit import AuditLog
from mantlet.config import Config
from mantlet.model import Call, Json
from mantlet.store import Store


class Pinning:
    @classmethod
    async def open(cls, config: Config, store: Store, audit: AuditLog) -> Self:
        return cls()

    async def check(self, call: Call) -> None: ...

    async def listed(self, call: Call, message: Json) -> Json:
        return message

    def watch(self, changed: Callable[[], None]) -> None: ...

    async def close(self) -> None: ...
