"""What every vault offers, wherever it keeps its values."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import TypeVar

from msgspec import Struct

from mantlet.dlp.tokens import Value
from mantlet.model import Refused
from mantlet.store import StoreError

log = logging.getLogger("mantlet")
T = TypeVar("T")

LIMIT = 100_000
"""Live values for one caller, and as many notes of what it has supplied."""
_ERASE_SECONDS = 1.0, 60.0
"""The timer's period is the TTL, within these bounds."""
_INLINE = 64


class VaultEntry(Struct, frozen=True):
    """What a token resolves to."""

    value: Value
    servers: frozenset[str]
    """Every server that has given the value to this caller."""


class Vault(ABC):
    """Failures are raised as `Refused` or `StoreError`, and never quote a value."""

    def __init__(self, ttl_seconds: float) -> None:
        self._ttl = round(ttl_seconds * 1000)
        self._timer: asyncio.Task[None] | None = None

    @abstractmethod
    async def tokenize(
        self, caller_id: str, server: str, source: bytes, values: Collection[Value]
    ) -> dict[Value, str]:
        """A token for each value, the same while it lives. Seeing a value again renews it.

        What the caller has supplied is left out, to be shown as it is: its token would confirm a
        guess. The exception is a live value whose first source is `source`, or else the caller
        could send its guesses, repeat that call, and see which of them are unveiled.
        """

    @abstractmethod
    async def note_supplied(self, caller_id: str, fingerprints: Collection[str]) -> None:
        """Remember for the TTL that the caller has sent values with these fingerprints."""

    @abstractmethod
    async def resolve(self, caller_id: str, tokens: Collection[str]) -> dict[str, VaultEntry]:
        """Unknown and expired tokens are absent, and so are another caller's."""

    @abstractmethod
    async def erase_expired(self) -> None:
        """Erase what has expired, whichever process stored it."""

    def start_erasing(self) -> None:
        self._timer = asyncio.create_task(self._keep_erasing())

    async def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            await asyncio.wait([self._timer])

    async def _keep_erasing(self) -> None:
        shortest, longest = _ERASE_SECONDS
        while True:
            try:
                await self.erase_expired()
            except (Refused, StoreError) as error:
                log.warning("expired private values are not erased yet: %s", error)
            await asyncio.sleep(min(max(self._ttl / 1000, shortest), longest))


def now() -> int:
    """Unix milliseconds: the only clock that processes share."""
    return time.time_ns() // 1_000_000


async def off_loop(count: int, work: Callable[[], T]) -> T:
    """Do work on `count` items in a thread, unless the hop would take longer."""
    return await asyncio.to_thread(work) if count > _INLINE else work()


def full() -> Refused:
    return Refused(
        "dlp.vault_full",
        "the vault holds as many private values for this caller as it may. Ask for less, or wait "
        "until earlier values expire.",
    )


def unavailable(cause: str) -> Refused:
    return Refused("dlp.vault_unavailable", f"the vault of private values cannot be used: {cause}")


def newer_format() -> Refused:
    return unavailable("it holds data in a format that this version cannot read. Upgrade Mantlet.")
