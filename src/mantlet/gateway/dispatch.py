"""Takes a call through the engine to its server, and the answer back through the engine."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from mantlet.gateway.client import ClientChannel, Exchange
from mantlet.gateway.methods.request_state import RequestStates
from mantlet.gateway.methods.tasks import Tasks
from mantlet.gateway.upstream.link import ServerFailure, SessionEnded
from mantlet.gateway.upstream.supervisor import Server, Upstream
from mantlet.gateway.upstream_call import UpstreamCall
from mantlet.mcp_calls import Person, run_call
from mantlet.model import Admission, Json, Request
from mantlet.protocol import revisions

Work = Coroutine[Any, Any, Json]


class Dispatcher:
    """Every request that reaches a server goes through here."""

    def __init__(self, request_states: RequestStates, tasks: Tasks) -> None:
        self._request_states = request_states
        self._tasks = tasks

    def forward(self, exchange: Exchange, upstream: Upstream, request: Request) -> Work:
        """Judge a request, send it to its server, and release the answer."""
        request = self._request_states.unsealed(request)
        exchange.judged = True
        may_suspend = exchange.client.stateless and not upstream.connection.stateless
        if may_suspend and request.method in revisions.MAY_ASK:
            run = partial(self._run, upstream=upstream, request=request)
            return self._request_states.run_suspendable(exchange, run)
        return self._run(exchange, upstream, request)

    def answer_here(
        self, server: Server, request: Request, answer: Callable[[], Awaitable[Json]]
    ) -> Work:
        """The same, for a request that we answer on the server's behalf."""
        return run_call(server.engine, request, lambda _: answer())

    async def _run(self, channel: ClientChannel, upstream: Upstream, request: Request) -> Json:
        server = upstream.server
        engine = server.engine  # for the whole call, whatever is reloaded meanwhile

        async def forward(call: Admission) -> Json:
            try:
                result = await UpstreamCall(engine, upstream, call, channel).run()
            except SessionEnded:
                # The server did not act on it, so this is the one failure that is safe to retry.
                renewed = await upstream.supervisor.open()
                if renewed.server is not server:  # it was admitted for another
                    raise ServerFailure(server.name, "has been restarted. Try again") from None
                result = await UpstreamCall(engine, renewed, call, channel).run()
            if request.kind == "tool" and ("task" in result or "taskId" in result):
                await self._tasks.note(upstream.supervisor, channel.client, call, result)
            return self._request_states.seal(request, result)

        server.calls += 1
        try:
            return await run_call(engine, request, forward, partial(_person_at, channel))
        finally:
            server.calls -= 1


def _person_at(channel: ClientChannel) -> Person | None:
    async def elicit(params: Json) -> Json:
        return (await channel.ask("elicitation/create", params)).unwrap()

    if not channel.client.can_answer("elicitation/create", {}):
        return None
    return Person(None if channel.client.stateless else elicit)
