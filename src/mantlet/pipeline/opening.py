"""Sets a pipeline up from a config, for the gateway and the middleware alike."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any

from mantlet.audit import AuditLog
from mantlet.config import Config
from mantlet.model import SetupError
from mantlet.pipeline.judge import Judge
from mantlet.pipeline.pipeline import Pipeline
from mantlet.pipeline.recorder import Recorder
from mantlet.store import Store, StoreError, open_store


@contextlib.asynccontextmanager
async def opened(config: Config) -> AsyncIterator[tuple[Pipeline, Store]]:
    """The pipeline, and the store that it keeps its state in."""
    async with contextlib.AsyncExitStack() as stack:
        judge = await stack.enter_async_context(judging(config))
        store = stack.enter_context(contextlib.closing(open_store(config.state)))
        try:
            audit = await AuditLog.open(store)
        except StoreError as error:
            raise SetupError(str(error)) from None
        pipeline = Pipeline(judge, Recorder(audit, judge))
        if judge.policy is not None:
            from mantlet.pipeline.reloading import watch_policy

            watching = watch_policy(config.settings, judge, audit, pipeline.announce_change)
            await stack.enter_async_context(_beside(watching))
        yield pipeline, store


@contextlib.asynccontextmanager
async def judging(config: Config) -> AsyncIterator[Judge]:
    settings, policy, records = config.settings, None, None
    if settings.policy is not None:
        from mantlet.policy import Policy

        policy = Policy.load(settings.policy, settings.records)
    if settings.records:
        from mantlet.records import Records

        records = Records(settings.records)
    try:
        yield Judge(config, policy, records)
    finally:
        if records is not None:
            await records.close()


@contextlib.asynccontextmanager
async def _beside(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
