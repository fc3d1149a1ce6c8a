"""The requests of one client that are under way, so that it can cancel them by id."""

import asyncio
from typing import Any

from mantlet.model import Json, Refused
from mantlet.protocol.jsonrpc import Id, RpcError

MAX_RUNNING = 4096


class Running:
    def __init__(self) -> None:
        self._by_id: dict[Id, asyncio.Task[None]] = {}

    def __len__(self) -> int:
        return len(self._by_id)

    def check_room(self, request: Id) -> None:
        if request in self._by_id:
            refused = Refused("wire.duplicate_id", "its id is still in use. Choose a new one.")
            raise RpcError.refusing(refused)
        if len(self._by_id) >= MAX_RUNNING:
            refused = Refused(
                "limit.running", f"{MAX_RUNNING} requests are under way. Wait for an answer."
            )
            raise RpcError.refusing(refused)

    def add(self, request: Id, task: asyncio.Task[None]) -> None:
        self._by_id[request] = task

    def remove(self, request: Id) -> None:
        """Its own task calls this. If that was cancelled, the id may be another's by now."""
        if self._by_id.get(request) is asyncio.current_task():
            del self._by_id[request]

    def cancel_one(self, params: Json) -> None:
        request: Any = params.get("requestId")
        if type(request) in (int, str) and (task := self._by_id.pop(request, None)):
            reason = params.get("reason")
            task.cancel(reason if type(reason) is str else None)

    def cancel(self) -> None:
        while self._by_id:
            self._by_id.popitem()[1].cancel()
