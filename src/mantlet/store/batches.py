"""Lets writes that come together share one commit, which costs more than they do."""

import asyncio
from collections.abc import Awaitable, Callable

from mantlet.store.contract import Change, Transaction, see_through
from mantlet.system.background import Background


class Batches:
    """Gathers the changes of one turn of the loop into one commit."""

    _next: asyncio.Task[bool]
    """Commits those that are waiting."""

    def __init__(self, commit: Callable[[Change], Awaitable[None]]) -> None:
        self._commit = commit
        self._waiting: list[tuple[Change, asyncio.Future[bool]]] = []
        self._background = Background()

    async def join(self, change: Change) -> None:
        """Return once `change` is committed. Nothing waits for company that has not yet come."""
        if not self._waiting:
            self._next = self._background.spawn(self._commit_waiting())
        shared, cancelled = self._next, None
        stored: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.append((change, stored))
        try:
            if await stored:
                return
        except asyncio.CancelledError as error:
            cancelled = error
        await see_through(self._commit_if_lost(change, shared), cancelled)

    async def _commit_if_lost(self, change: Change, shared: asyncio.Task[bool]) -> None:
        if not await shared:
            await self._commit(change)  # alone, it fails only for a reason of its own

    async def _commit_waiting(self) -> bool:
        batch, self._waiting = self._waiting, []

        def change_all(tx: Transaction) -> None:
            for change, _ in batch:
                change(tx)

        is_stored = False
        try:
            await self._commit(change_all)
            is_stored = True
        except Exception:  # noqa: S110 - the change that caused it will meet it again
            pass
        finally:
            for _, stored in batch:
                if not stored.done():
                    stored.set_result(is_stored)
        return is_stored
