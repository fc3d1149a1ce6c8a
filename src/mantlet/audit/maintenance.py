"""Signs checkpoints, lists ids and prunes old records, beside a running gateway."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from datetime import timedelta

from mantlet.audit import checkpoints, ids
from mantlet.audit.log import AuditLog
from mantlet.audit.signing import Signer
from mantlet.config.audit import AuditSettings
from mantlet.model import SetupError
from mantlet.store import Store, StoreError, Transaction

log = logging.getLogger("mantlet")

_PRUNE_SECONDS = 3600
_RETRY_SECONDS = 1


@contextlib.asynccontextmanager
async def maintained(settings: AuditSettings, store: Store, audit: AuditLog) -> AsyncIterator[None]:
    signer = await Signer.open(settings.key_file, store)
    signing = _Checkpoints(settings, store, signer)
    audit.on_append = signing.notice
    tasks = [
        asyncio.create_task(signing.run()),
        asyncio.create_task(_list_ids(store, signing.done)),
    ]
    if settings.retain_days is not None:
        age = timedelta(days=settings.retain_days)
        tasks.append(asyncio.create_task(_retain(store, signer, age, settings.s3 is not None)))
    try:
        yield
    finally:
        audit.on_append = None
        for task in tasks:
            task.cancel()
        await signing.sign(1)
        await asyncio.wait(tasks)


class _Checkpoints:
    def __init__(self, settings: AuditSettings, store: Store, signer: Signer) -> None:
        self._settings = settings
        self._store = store
        self._signer = signer
        self._loop = asyncio.get_running_loop()
        self._due = asyncio.Event()
        self.done = asyncio.Event()
        """Is set whenever it has been time for a checkpoint."""
        self._is_imported = False
        self._signed = 0  # a hint: other processes sign this chain too

    def notice(self, seq: int) -> None:
        if seq - self._signed >= self._settings.checkpoint_records and not self._due.is_set():
            self._loop.call_soon_threadsafe(self._due.set)  # a transaction may run on a thread

    async def run(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._settings.checkpoint_seconds):
                    await self._sign_when_due()
            await self._sign_beside(1)

    async def _sign_when_due(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            await self._sign_beside(self._settings.checkpoint_records)

    async def _sign_beside(self, least: int) -> None:
        if not self._is_imported:  # keeps the first import off the loop
            await asyncio.to_thread(self._signer.public)
            self._is_imported = True
        if not await self.sign(least):
            await asyncio.sleep(_RETRY_SECONDS)
        self.done.set()

    async def sign(self, least: int) -> bool:
        """Write a checkpoint if `least` records follow the last one. False if the store failed."""
        chain = self._store.replica

        def write(tx: Transaction) -> int:
            signed, last = checkpoints.progress(tx, chain)
            if last - signed < least:
                return signed
            checkpoints.write(tx, chain, self._signer)
            return last + 1

        try:
            self._signed, last = await self._store.read(lambda tx: checkpoints.progress(tx, chain))
            if last - self._signed >= least:
                self._signer.public()  # imports before the lock is taken
                self._signed = await self._store.write(write)
        except StoreError as error:
            log.warning("cannot write an audit checkpoint: %s", error)
            return False
        return True


async def _list_ids(store: Store, due: asyncio.Event) -> None:
    is_first = True
    while True:
        try:
            await ids.list_new(store, of_every_chain=is_first)
            is_first = False
        except StoreError as error:  # what is not listed is still found, only more slowly
            log.debug("cannot list the audit log's ids: %s", error)
        await due.wait()
        due.clear()


async def _retain(store: Store, signer: Signer, age: timedelta, is_uploading: bool) -> None:
    from mantlet.audit.retention import old_before, prune

    await asyncio.to_thread(signer.public)
    while True:
        try:
            before = await store.write(lambda tx: old_before(tx, age))
            await prune(store, signer, before, is_uploading=is_uploading)
        except (StoreError, SetupError) as error:
            log.warning("cannot prune the audit log: %s", error)
        await asyncio.sleep(_PRUNE_SECONDS)
