"""Audits the requests that are turned away before the engine sees them.

Anybody can cause those, so only a few get a record of their own, and the rest are counted.
"""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from mantlet.model import Json
from mantlet.system.background import Background

PERIOD_SECONDS = 600
RECORDS_A_PERIOD = 100
RECORDS_A_SOURCE = 10
"""In a period, and for one rule, so that one noisy client does not crowd out the others."""
SUMMARY_SECONDS = 30
_COUNTED_SOURCES, _NAMED_SOURCES = 1000, 10
_TEXT_LENGTH = 300

Note = Callable[[str, Json], Awaitable[bool]]
"""Writes an event's record, and says whether it is stored."""


class RefusalLog:
    """Writes in the background, so that a refusal never waits for the state."""

    def __init__(self, note: Note, clock: Callable[[], float] = time.monotonic) -> None:
        self._note, self._clock = note, clock
        self._period_ends = 0.0
        self._recorded: Counter[tuple[str, str]] = Counter()
        self._omitted_rules: Counter[str] = Counter()
        self._omitted_sources: Counter[str] = Counter()
        self._is_closing = asyncio.Event()
        self._records, self._summaries = Background(), Background()

    def add(self, rule: str, source: str, fields: Json) -> None:
        """Record a refusal, or count it if there have been too many."""
        if self.admits(rule, source):
            self._records.spawn(self._record(rule, source, fields))

    def admits(self, rule: str, source: str) -> bool:
        """Whether a refusal may have a record, which then uses up room. If not, it is counted."""
        if (now := self._clock()) >= self._period_ends:
            self._period_ends, self._recorded = now + PERIOD_SECONDS, Counter()
        recorded = self._recorded
        if recorded[source, rule] >= RECORDS_A_SOURCE or recorded.total() >= RECORDS_A_PERIOD:
            self._omit(rule, source)
            return False
        recorded[source, rule] += 1
        return True

    async def close(self) -> None:
        """Write what is still owed."""
        await self._records.wait()
        self._is_closing.set()
        await self._summaries.wait()
        await self._summarize()

    async def _record(self, rule: str, source: str, fields: Json) -> None:
        short = {key: _clipped(value) for key, value in fields.items() if value}
        if not await self._note("refusal", {"rule": rule, "source": source, **short}):
            self._omit(rule, source)

    def _omit(self, rule: str, source: str) -> None:
        self._omitted_rules[rule] += 1
        if source in self._omitted_sources or len(self._omitted_sources) < _COUNTED_SOURCES:
            self._omitted_sources[source] += 1
        if not self._summaries:
            self._summaries.spawn(self._keep_summarizing())

    async def _keep_summarizing(self) -> None:
        while self._omitted_rules:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(SUMMARY_SECONDS):
                    await self._is_closing.wait()
                    return
            await self._summarize()

    async def _summarize(self) -> None:
        rules, sources = self._omitted_rules.copy(), self._omitted_sources.copy()
        busiest = dict(sources.most_common(_NAMED_SOURCES))
        summary = {"count": rules.total(), "rules": dict(rules), "sources": busiest}
        if rules and await self._note("refusals_omitted", summary):
            self._omitted_rules -= rules
            self._omitted_sources -= sources


def _clipped(value: object) -> object:
    return value[:_TEXT_LENGTH] if isinstance(value, str) else value
