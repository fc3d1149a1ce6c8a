"""Takes a call through the pipeline to its server, and the answer back through the pipeline."""

import asyncio
from collections.abc import Awaitable, Callable

from mantlet.model import Call, Json, Refused
from mantlet.pipeline import Pipeline, refusal
from mantlet.relay.client import Exchange, Peer
from mantlet.relay.conversation import Conversation
from mantlet.relay.links import ServerFailure, SessionEnded
from mantlet.relay.rounds import Rounds
from mantlet.relay.slot import Live
from mantlet.relay.tasks import Tasks
from mantlet.wire import revisions
from mantlet.wire.jsonrpc import RpcError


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
        return self._rounds.seal(call, await self._converse(exchange, live, call))

    async def checked(self, call: Call, forward: Callable[[], Awaitable[Json]]) -> Json:
        """Nothing reaches a server but inside `forward`, and nothing leaves it but from here."""
        try:
            await self._pipeline.admit(call)
            try:
                result = await forward()
            except RpcError as error:
                raise RpcError(await self._pipeline.release(call, error.error, "error")) from None
            except Refused as refused:
                await self._pipeline.end(call, "refused", refused)
                raise
            except ServerFailure as failure:
                await self._pipeline.end(call, "failed", failure)
                raise
            except asyncio.CancelledError:
                await self._pipeline.end(call, "cancelled")
                raise
            return await self._pipeline.release(call, result)
        except Refused as refused:
            return refusal(call, refused)

    async def _converse(self, peer: Peer, live: Live, call: Call) -> Json:
        async def forward() -> Json:
            try:
                result = await Conversation(self._pipeline, live, call, peer).run()
            except SessionEnded:
                # The server did not act on it, so this is the one failure that is safe to retry.
                renewed = await live.slot.open()
                result = await Conversation(self._pipeline, renewed, call, peer).run()
            if call.method == "tools/call":
                self._tasks.note(live.slot, peer.client, call, result)
            return result

        return await self.checked(call, forward)
