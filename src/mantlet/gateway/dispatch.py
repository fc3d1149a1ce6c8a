"""Takes a call through the engine to its server, and the answer back through the engine."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from mantlet.engine import Engine
from mantlet.gateway.client import Exchange, Peer
from mantlet.gateway.methods.request_state import Rounds
from mantlet.gateway.methods.tasks import Tasks
from mantlet.gateway.upstream.link import SessionEnded
from mantlet.gateway.upstream.supervisor import Live
from mantlet.gateway.upstream_call import UpstreamCall
from mantlet.mcp_calls import Person, run_call
from mantlet.model import Admission, Json, Request
from mantlet.protocol import revisions

Work = Coroutine[Any, Any, Json]


class Dispatcher:
    """Every request that reaches a server goes through here."""

    def __init__(self, engine: Engine, rounds: Rounds, tasks: Tasks) -> None:
        self._engine = engine
        self._rounds = rounds
        self._tasks = tasks

    def forward(self, exchange: Exchange, live: Live, request: Request) -> Work:
        """Judge a request, send it to its server, and release the answer."""
        request = self._rounds.unsealed(request)
        exchange.judged = True
        bridged = exchange.client.stateless and not live.connection.stateless
        if bridged and request.method in revisions.MAY_ASK:
            return self._rounds.bridge(exchange, lambda bridge: self._run(bridge, live, request))
        return self._run(exchange, live, request)

    def answer_here(self, request: Request, answer: Callable[[], Awaitable[Json]]) -> Work:
        """The same, for a request that we answer on the server's behalf."""
        return run_call(self._engine, request, lambda _: answer())

    def _run(self, peer: Peer, live: Live, request: Request) -> Work:
        async def forward(call: Admission) -> Json:
            try:
                result = await UpstreamCall(self._engine, live, call, peer).run()
            except SessionEnded:
                # The server did not act on it, so this is the one failure that is safe to retry.
                renewed = await live.supervisor.open()
                result = await UpstreamCall(self._engine, renewed, call, peer).run()
            if request.kind == "tool" and ("task" in result or "taskId" in result):
                await self._tasks.note(live.supervisor, peer.client, call, result)
            return self._rounds.seal(request, result)

        return run_call(self._engine, request, forward, partial(_person_at, peer))


def _person_at(peer: Peer) -> Person | None:
    async def elicit(params: Json) -> Json:
        return (await peer.ask("elicitation/create", params)).unwrap()

    if not peer.client.can_answer("elicitation/create", {}):
        return None
    return Person(None if peer.client.stateless else elicit)
