"""Takes a call through the engine to its server, and the answer back through the engine."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from mantlet.engine import Engine, Person, checked
from mantlet.gateway.client import Exchange, Peer
from mantlet.gateway.methods.request_state import Rounds
from mantlet.gateway.methods.tasks import Tasks
from mantlet.gateway.upstream.link import SessionEnded
from mantlet.gateway.upstream.supervisor import Live
from mantlet.gateway.upstream_call import UpstreamCall
from mantlet.model import Call, Json
from mantlet.protocol import revisions

Work = Coroutine[Any, Any, Json]


class Dispatcher:
    def __init__(self, engine: Engine, rounds: Rounds, tasks: Tasks) -> None:
        self._engine = engine
        self._rounds = rounds
        self._tasks = tasks

    def carry(self, exchange: Exchange, live: Live, call: Call) -> Work:
        self._rounds.unseal(call)
        exchange.judged = True
        bridged = exchange.client.stateless and not live.connection.stateless
        if bridged and call.method in revisions.MAY_ASK:
            return self._rounds.bridge(
                exchange, call, lambda bridge: self._converse(bridge, live, call)
            )
        return self._converse(exchange, live, call)

    async def checked(self, call: Call, forward: Callable[[], Awaitable[Json]]) -> Json:
        return await checked(self._engine, call, forward)

    def _converse(self, peer: Peer, live: Live, call: Call) -> Work:
        async def forward() -> Json:
            try:
                result = await UpstreamCall(self._engine, live, call, peer).run()
            except SessionEnded:
                # The server did not act on it, so this is the one failure that is safe to retry.
                renewed = await live.supervisor.open()
                result = await UpstreamCall(self._engine, renewed, call, peer).run()
            if call.method == "tools/call" and ("task" in result or "taskId" in result):
                await self._tasks.note(live.supervisor, peer.client, call, result)
            return self._rounds.seal(call, result)

        return checked(self._engine, call, forward, partial(_person_at, peer))


def _person_at(peer: Peer) -> Person | None:
    async def elicit(params: Json) -> Json:
        return (await peer.ask("elicitation/create", params)).unwrap()

    if not peer.client.can_answer("elicitation/create", {}):
        return None
    return Person(None if peer.client.stateless else elicit)
