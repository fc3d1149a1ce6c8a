"""Counts the last day's calls by the minute, reading each record once."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

from mantlet.audit import paging
from mantlet.audit.callers import CALLER_HASH
from mantlet.audit.stored import ChainRange, records
from mantlet.model import Json, SetupError
from mantlet.store import Store, StoreError

SPANS = {"hour": (60, 1), "day": (48, 30)}
"""How many bars a chart has, and the minutes in each."""
_KINDS = ("allow", "hold", "deny", "late")
_KEPT_MINUTES = 24 * 60
_POLL_SECONDS = 1


class Bar(NamedTuple):
    """The calls that began in one stretch of time."""

    start: int
    """In Unix seconds."""
    allowed: int
    held: int
    refused: int


class Chart(NamedTuple):
    """The bars of the last hour or day."""

    span: str
    bars: list[Bar]
    top: int
    """The count at the top of the scale."""
    is_whole: bool


class CallCounter:
    """Follows the audit log, and keeps a count for each minute."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._minutes: defaultdict[int, Counter[tuple[str | None, str]]] = defaultdict(Counter)
        """By `caller_hash`, or `None` for everyone, and by kind."""
        self._counted: dict[str, int] = {}
        self._is_whole = False

    async def keep_counting(self) -> None:
        while True:
            try:
                await self._count()
                self._is_whole = True
            except (StoreError, SetupError):  # the pages report the fault
                self._minutes.clear()
                self._counted, self._is_whole = {}, False
            await asyncio.sleep(_POLL_SECONDS)

    def chart(self, span: str, only_caller: str | None) -> Chart:
        """Everyone's calls, or only one caller's."""
        count, width = SPANS[span]
        end = (_now() // width + 1) * width
        bars = []
        for start in range(end - count * width, end, width):
            sums: Counter[str] = Counter()
            for minute in self._minutes.keys() & range(start, start + width):
                sums.update({kind: self._minutes[minute][only_caller, kind] for kind in _KINDS})
            # A call that was refused after its admission has been counted as allowed.
            allowed = max(0, sums["allow"] - sums["late"])
            bars.append(Bar(start * 60, allowed, sums["hold"], sums["deny"] + sums["late"]))
        highest = max(bar.allowed + bar.held + bar.refused for bar in bars)
        return Chart(span, bars, _rounded_up(highest), self._is_whole)

    async def _count(self) -> None:
        oldest = _now() - _KEPT_MINUTES
        for minute in [counted for counted in self._minutes if counted < oldest]:
            del self._minutes[minute]
        for chain, end in (await paging.ends(self._store)).items():
            first = self._counted.get(chain, 0) + 1
            async for _, _, record in records(self._store, ChainRange(chain, first, end)):
                with contextlib.suppress(KeyError, TypeError, ValueError):  # a damaged record
                    minute = int(datetime.fromisoformat(record["time"]).timestamp()) // 60
                    if minute < oldest:
                        break
                    kind, caller = _kind(record), record.get(CALLER_HASH)
                    self._minutes[minute].update({(None, kind), (caller, kind)})
            self._counted[chain] = end


def _kind(record: Json) -> str:
    if record["event"] == "decision":
        return str(record["outcome"])
    return "late" if record["event"] == "result" and record["status"] == "refused" else "other"


def _now() -> int:
    return int(time.time()) // 60


def _rounded_up(count: int) -> int:
    """To a round number that has a whole half."""
    step: int = 2 * 10 ** max(0, len(str(count // 2)) - 1)
    return max(4, -(-count // step) * step)
