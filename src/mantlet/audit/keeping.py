"""Signs checkpoints and prunes old records, beside a running gateway."""

import contextlib
from collections.abc import AsyncIterator

from mantlet.audit.log import AuditLog
from mantlet.config.audit import AuditSettings
from mantlet.store import Store


@contextlib.asynccontextmanager
async def kept(settings: AuditSettings, store: Store, audit: AuditLog) -> AsyncIterator[None]:
    yield
