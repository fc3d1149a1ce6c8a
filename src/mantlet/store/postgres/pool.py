"""A queue of work for PostgreSQL, and the threads that do it, each on its own connection."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from mantlet.store.contract import StoreError, T
from mantlet.store.postgres.connection import Disconnected, Dropped, PostgresConnection

QUEUE_SECONDS = 5.0
"""Work that has not begun by then never will."""


class _Job(NamedTuple):
    work: Callable[[PostgresConnection], Any]
    outcome: Future[Any]
    asked: float


class WorkerPool:
    """Threads that take work from one queue."""

    def __init__(self, url: str, name: str, width: int) -> None:
        self._url = url
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._outage = -float("inf"), ""  # when the server was last found missing, and why
        self._closed = False
        self._threads = [
            threading.Thread(target=self._serve, name=name, daemon=True) for _ in range(width)
        ]
        for thread in self._threads:
            thread.start()

    async def run(self, work: Callable[[PostgresConnection], T]) -> T:
        """Cancelling the caller does not withdraw the work, so no record is lost that way."""
        if self._closed:
            raise StoreError("the store is closed.")
        outcome: Future[T] = Future()
        self._jobs.put(_Job(work, outcome, time.monotonic()))
        done = asyncio.wrap_future(outcome)
        # If nobody waits, a failure must not be logged as never retrieved.
        done.add_done_callback(lambda future: future.cancelled() or future.exception())
        await asyncio.wait([done], timeout=QUEUE_SECONDS)
        if outcome.cancel():  # which fails once the work has begun
            raise _late()
        return await asyncio.shield(done)

    def close(self) -> None:
        """Finish what was asked for, as far as a few seconds allow."""
        if self._closed:
            return
        self._closed = True
        for _ in self._threads:
            self._jobs.put(None)
        deadline = time.monotonic() + QUEUE_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _serve(self) -> None:
        connection: PostgresConnection | None = None

        def attempt(job: _Job) -> Any:
            nonlocal connection
            if connection is None or connection.closed:
                connection = PostgresConnection(self._url)
            outcome = job.outcome
            if not (outcome.running() or outcome.set_running_or_notify_cancel()):
                raise _late()
            return job.work(connection)

        while job := self._jobs.get():
            try:
                self._check(job)
                value = self._reconnecting(attempt, job)
            except BaseException as error:
                _fail(job.outcome, error)
            else:
                job.outcome.set_result(value)
        if connection is not None:
            connection.close()

    def _check(self, job: _Job) -> None:
        # Those who queued behind a failure share it, or each would wait for a timeout of its own.
        when, why = self._outage
        if job.asked < when:
            raise StoreError(why)
        if time.monotonic() - job.asked > QUEUE_SECONDS:
            raise _late()

    def _reconnecting(self, attempt: Callable[[_Job], T], job: _Job) -> T:
        try:
            try:
                return attempt(job)
            except Dropped:  # the server may have restarted while the connection lay idle
                return attempt(job)
        except Disconnected as error:
            self._outage = time.monotonic(), str(error)
            raise


def _fail(outcome: Future[Any], error: BaseException) -> None:
    if not outcome.cancelled() and (outcome.running() or outcome.set_running_or_notify_cancel()):
        outcome.set_exception(error)


def _late() -> StoreError:
    return StoreError(f"the state in PostgreSQL was not available for {QUEUE_SECONDS:g} seconds.")
