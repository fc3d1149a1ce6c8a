"""Lists that a server has failed to give in time. Nobody waits for one until it comes again."""

import asyncio
import contextlib

from mantlet.gateway.upstream.link import ServerFailure
from mantlet.gateway.upstream.supervisor import Upstream
from mantlet.model import Refused
from mantlet.protocol import revisions
from mantlet.protocol.jsonrpc import Notification, RpcError
from mantlet.system.background import Background

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0


class OverdueLists:
    """Keeps asking for each in the background, and tells the clients once it is answered."""

    def __init__(self) -> None:
        self._lists: set[tuple[Upstream, str]] = set()
        self._background = Background()

    def has(self, upstream: Upstream, method: str) -> bool:
        return (upstream, method) in self._lists

    def add(self, upstream: Upstream, method: str, patience: float) -> None:
        if not self.has(upstream, method):
            self._lists.add((upstream, method))
            self._background.spawn(self._watch(upstream, method, patience))

    def close(self) -> None:
        self._background.cancel()

    async def _watch(self, upstream: Upstream, method: str, patience: float) -> None:
        pause = _FIRST_PAUSE
        try:
            while not await _answers(upstream, method, patience):
                if upstream.connection.closed:
                    upstream.supervisor.note_missed()
                    return
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
        finally:
            self._lists.remove((upstream, method))
        for change, capability in revisions.LIST_CHANGES.items():
            if capability == revisions.LISTS[method][0]:
                upstream.supervisor.noticed(Notification(change, {}))


async def _answers(upstream: Upstream, method: str, patience: float) -> bool:
    try:
        async with asyncio.timeout(patience):
            with contextlib.suppress(RpcError, Refused):  # a prompt error holds nobody up
                await upstream.connection.request(method, {}, upstream.server.timeout)
    except (TimeoutError, ServerFailure):
        return False
    return True
