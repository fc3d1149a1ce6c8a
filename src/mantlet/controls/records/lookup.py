"""Looks records up, within limits of time, number and concurrency."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence

from mantlet.config.records import POSTGRES, RecordSettings
from mantlet.controls.records.source import LookupFailed, RecordSource, checked
from mantlet.model import Json, Refused, SetupError

MAX_RECORDS = 1000
_CACHE_ENTRIES = 10_000
_CLOSE_SECONDS = 2

Found = dict[str, Json | None]


class Records:
    """Every configured kind of record. Nothing is connected until the first lookup."""

    def __init__(self, settings: Mapping[str, RecordSettings]) -> None:
        self._kinds = {name: _Kind(name, record) for name, record in settings.items()}

    async def look_up(self, names: Sequence[str]) -> Found:
        """By `TYPE/ID`, each record's attributes, or `None` if it does not exist."""
        unique = dict.fromkeys(names)
        if len(unique) > MAX_RECORDS:
            raise Refused(
                "policy.too_many_records",
                f"one call may involve at most {MAX_RECORDS} records. Ask for fewer at a time.",
            )
        ids: dict[str, list[str]] = {}
        for name in unique:
            kind, _, record_id = name.partition("/")
            if kind not in self._kinds:
                raise _refusal(kind, "no such kind of record is configured")
            ids.setdefault(kind, []).append(record_id)
        found: Found = {}
        for kind, wanted in ids.items():
            found |= await self._kinds[kind].look_up(wanted)
        return found

    async def close(self) -> None:
        for kind in self._kinds.values():
            await kind.close()


class _Kind:
    def __init__(self, name: str, settings: RecordSettings) -> None:
        self._name = name
        self._settings = settings
        try:
            self._source = _source(settings)
        except SetupError as error:
            raise SetupError(f"records.{name}: {error}") from None
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._workers: set[asyncio.Task[str | None]] = set()
        self._cache: OrderedDict[str, tuple[float, Json | None]] = OrderedDict()
        self._closed = False

    async def look_up(self, ids: list[str]) -> Found:
        if self._closed:
            raise _refusal(self._name, "the source is closed")
        found: Found = {}
        queue = iter(ids)
        count = min(len(ids), self._settings.concurrency)
        workers = [asyncio.create_task(self._work(queue, found)) for _ in range(count)]
        for worker in workers:
            self._workers.add(worker)
            worker.add_done_callback(self._workers.discard)
        seconds = self._settings.timeout_seconds
        deadline = time.monotonic() + seconds
        waiting = set(workers)
        try:
            while waiting:
                done, waiting = await asyncio.wait(
                    waiting,
                    timeout=deadline - time.monotonic(),
                    return_when=asyncio.FIRST_COMPLETED,
                )
                if not done:
                    raise _refusal(self._name, f"no answer within {seconds:g} seconds")
                for worker in done:
                    if cause := "it was cancelled" if worker.cancelled() else worker.result():
                        raise _refusal(self._name, cause)
        finally:
            # Not awaited: a source that is slow to stop keeps its slot, but not the caller.
            for worker in waiting:
                worker.cancel()
        return found

    async def close(self) -> None:
        self._closed = True
        for worker in self._workers:
            worker.cancel()
        if self._workers:
            await asyncio.wait(self._workers, timeout=_CLOSE_SECONDS)
        await self._source.close()

    async def _work(self, queue: Iterator[str], found: Found) -> str | None:
        """Takes ids until none is left. Returns the cause if one of them fails."""
        try:
            for record_id in queue:
                found[f"{self._name}/{record_id}"] = await self._one(record_id)
        except LookupFailed as failure:
            return str(failure)
        except Exception as error:
            return f"the source raised {type(error).__name__}"
        return None

    async def _one(self, record_id: str) -> Json | None:
        now = time.monotonic()
        if (cached := self._cache.get(record_id)) and now < cached[0]:
            return cached[1]
        async with self._slots:
            answer = await self._source.fetch(record_id)
        attributes = None if answer is None else checked(answer, self._settings.attributes)
        # A missing record is kept too, or speed would tell it from a forbidden one.
        if self._settings.cache_seconds:
            self._cache[record_id] = (now + self._settings.cache_seconds, attributes)
            self._cache.move_to_end(record_id)
            if len(self._cache) > _CACHE_ENTRIES:
                self._cache.popitem(last=False)
        return attributes


def _source(settings: RecordSettings) -> RecordSource:
    if settings.function is not None:
        from mantlet.controls.records.function import FunctionSource

        return FunctionSource(settings.function, settings.concurrency)
    if settings.url is not None:
        from mantlet.controls.records.http import HttpSource

        return HttpSource(settings.url, settings.headers)
    if settings.database is None or settings.query is None:
        raise SetupError("names no source. Add database and query, or url, or function.")
    if not settings.database.startswith(POSTGRES):
        from mantlet.controls.records.sqlite import SqliteSource

        return SqliteSource(settings.database, settings.query, settings)
    try:
        from mantlet.controls.records.postgres import PostgresSource
    except ImportError:
        raise SetupError("PostgreSQL needs an extra. Install 'mantlet[postgres]'.") from None
    return PostgresSource(settings.database, settings.query)


def _refusal(kind: str, cause: str) -> Refused:
    return Refused(
        "policy.lookup_failed",
        "access could not be checked just now. Try again later, or tell the operator.",
        f"records.{kind}: {cause}",
    )
