"""The requests of one client that are under way, so that it can cancel them by id."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from mantlet.model import Json, Refused
from mantlet.system.background import Background
from mantlet.wire.jsonrpc import Id, RpcError

MAX_RUNNING = 4096


class Running(Background):
    def __init__(self) -> None:
        super().__init__()
        self._by_id: dict[Id, asyncio.Task[None]] = {}

    def check_room(self, request: Id) -> None:
        if request in self._by_id:
            refused = Refused("wire.duplicate_id", "its id is still in use. Choose a new one.")
            raise RpcError.refusing(refused)
        if len(self._by_id) >= MAX_RUNNING:
            refused = Refused(
                "limit.running", f"{MAX_RUNNING} requests are under way. Wait for an answer."
            )
            raise RpcError.refusing(refused)

    def start(self, request: Id, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._by_id[request] = self.spawn(work)
        task.add_done_callback(lambda _: self._forget(request, task))
        return task

    def answered(self, request: Id) -> None:
        """The id is free from the moment that the client can see the answer."""
        self._by_id.pop(request, None)

    def cancel_one(self, params: Json) -> None:
        request = params.get("requestId")
        if isinstance(request, int | str) and (task := self._by_id.pop(request, None)):
            reason = params.get("reason")
            task.cancel(reason if type(reason) is str else None)

    def _forget(self, request: Id, task: asyncio.Task[None]) -> None:
        if self._by_id.get(request) is task:
            del self._by_id[request]
