"""Takes a call through the pipeline to its server, and the answer back through the pipeline."""

from collections.abc import Awaitable, Callable

from mantlet.model import Call, Json
from mantlet.pipeline import Person, Pipeline, checked
from mantlet.relay.client import Exchange, Peer
from mantlet.relay.conversation import Conversation
from mantlet.relay.links import SessionEnded
from mantlet.relay.rounds import Rounds
from mantlet.relay.slot import Live
from mantlet.relay.tasks import Tasks
from mantlet.wire import revisions


class Courier:
    def __init__(self, pipeline: Pipeline, rounds: Rounds, tasks: Tasks) -> None:
        self._pipeline = pipeline
        self._rounds = rounds
        self._tasks = tasks

    async def carry(self, exchange: Exchange, live: Live, call: Call) -> Json:
        self._rounds.unseal(call)
        exchange.judged = True
        bridged = exchange.client.stateless and not live.connection.stateless
        if bridged and call.method in revisions.MAY_ASK:
            return await self._rounds.bridge(
                exchange, call, lambda bridge: self._converse(bridge, live, call)
            )
        return await self._converse(exchange, live, call)

    async def checked(self, call: Call, forward: Callable[[], Awaitable[Json]]) -> Json:
        return await checked(self._pipeline, call, forward)

    async def _converse(self, peer: Peer, live: Live, call: Call) -> Json:
        async def forward() -> Json:
            try:
                result = await Conversation(self._pipeline, live, call, peer).run()
            except SessionEnded:
                # The server did not act on it, so this is the one failure that is safe to retry.
                renewed = await live.slot.open()
                result = await Conversation(self._pipeline, renewed, call, peer).run()
            if call.method == "tools/call":
                await self._tasks.note(live.slot, peer.client, call, result)
            return self._rounds.seal(call, result)

        return await checked(self._pipeline, call, forward, _person_at(peer))


def _person_at(peer: Peer) -> Person | None:
    async def elicit(params: Json) -> Json:
        return (await peer.ask("elicitation/create", params)).unwrap()

    if not peer.client.can_answer("elicitation/create", {}):
        return None
    return Person(None if peer.client.stateless else elicit)
