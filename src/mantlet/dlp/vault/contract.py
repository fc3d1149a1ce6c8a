"""What every vault offers, wherever it keeps its values."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Mapping, Set
from typing import NamedTuple, TypeVar

from msgspec import Struct

from mantlet.dlp.tokens import Value, mask
from mantlet.model import Refused
from mantlet.store import StoreError
from mantlet.system.threads import off_loop_if

log = logging.getLogger("mantlet")
T = TypeVar("T")

LIMIT = 100_000
"""Live values for one caller, and as many notes of what it has supplied."""
BULK_LIMIT = 1_000_000
"""In the state, the values and notes that come many at a time have this much room of their own."""
EVERYTHING = ""
"""No value has this fingerprint. It is noted in place of those for which there is no room."""
_ERASE_SECONDS = 1.0, 60.0
"""The timer's period is the TTL, within these bounds."""
INLINE = 256
"""Work on no more values than this takes about a millisecond."""


class VaultEntry(Struct, frozen=True, gc=False):
    """What a token resolves to."""

    value: Value
    servers: frozenset[str]
    """Every server that has given the value to this caller."""


class Sighting(NamedTuple):
    """A result in which a caller is given values. `caller` and `source` are keyed digests."""

    caller: str
    server: str
    source: str
    ttl: int
    suspect: Set[Value]
    """The values that the caller may have supplied itself."""

    def may_show(self, value: Value, first_source: str) -> bool:
        """Whether the token of a live value may stand in this result."""
        return first_source == self.source or value not in self.suspect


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

        A value for which there is no room gets a mask. So does each that the caller may have
        supplied, while some of what it did supply could not be noted.
        """

    @abstractmethod
    async def note_supplied(self, caller_id: str, fingerprints: Collection[str]) -> None:
        """Remember for the TTL that the caller has sent values with these distinct fingerprints."""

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
    return await off_loop_if(count > INLINE, work)


def supplied(
    notes: Mapping[Value, str], live: Container[str], everything: str
) -> tuple[set[Value], set[Value]]:
    """The values whose notes are live, and those that the caller may have supplied."""
    own = {value for value, note in notes.items() if note in live}
    return own, set(notes) if everything in live else own


def with_masks(
    tokens: dict[Value, str], values: Collection[Value], own: Container[Value]
) -> dict[Value, str]:
    """`tokens`, with a mask for each value that has none and is not the caller's own."""
    if len(tokens) < len(values):
        for value in values:
            if value not in tokens and value not in own:
                tokens[value] = mask(value.kind)
    return tokens


def damaged() -> Refused:
    return unavailable("a stored value has been damaged or altered.")


def unavailable(cause: str) -> Refused:
    return Refused("dlp.vault_unavailable", f"the vault of private values cannot be used: {cause}")


def newer_format() -> Refused:
    return unavailable("it holds data in a format that this version cannot read. Upgrade Mantlet.")
