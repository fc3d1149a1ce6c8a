"""Copies segments and checkpoints to S3, beside a running gateway."""

import contextlib
from collections.abc import AsyncIterator

from mantlet.config.s3 import S3Settings
from mantlet.store import Store


@contextlib.asynccontextmanager
async def shipped(settings: S3Settings, store: Store) -> AsyncIterator[None]:
    yield
