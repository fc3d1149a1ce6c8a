"""Sets a pipeline up from a config, for the gateway and the middleware alike."""

import contextlib
from collections.abc import AsyncIterator

from mantlet.audit import AuditLog
from mantlet.config import Config
from mantlet.model import SetupError
from mantlet.pipeline.pipeline import Pipeline
from mantlet.store import Store, StoreError, open_store


@contextlib.asynccontextmanager
async def opened(config: Config) -> AsyncIterator[tuple[Pipeline, Store]]:
    """The pipeline, and the store that it keeps its state in."""
    policy = None
    if config.settings.policy is not None:
        from mantlet.policy import Policy

        policy = Policy.load(config.settings.policy)
    with contextlib.closing(open_store(config.state)) as store:
        try:
            audit = await AuditLog.open(store)
        except StoreError as error:
            raise SetupError(str(error)) from None
        yield Pipeline(config, audit, policy), store
