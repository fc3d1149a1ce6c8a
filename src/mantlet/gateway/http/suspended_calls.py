"""Lets a stateless client answer a handshake server's question at any replica.

The call stays open at the replica that has the server's connection, which listens under the call's
`requestState`. Another replica passes the client's next request to it, and what comes back to the
client. The id of that request names the topic on which it comes back.
"""

import asyncio
import contextlib
import secrets

from msgspec.structs import replace

from mantlet.gateway.client import Exchange
from mantlet.gateway.gateway import Gateway
from mantlet.gateway.http.errors import state_unavailable
from mantlet.gateway.http.mailbox import Letter, Mailbox
from mantlet.gateway.http.topic import Topic
from mantlet.protocol import jsonrpc
from mantlet.protocol.jsonrpc import Message, Notification, Response, RpcError, RpcRequest
from mantlet.store import StoreError
from mantlet.system.background import Background

_CHECK_SECONDS = 2
_QUEUED = 1000
_LOST = RpcError.of(
    jsonrpc.INTERNAL_ERROR, "The replica that ran this call has gone. The outcome is unknown."
)


class SuspendedCalls:
    """Stands between the endpoint and the gateway, for a stateless client's requests."""

    def __init__(self, gateway: Gateway, mailbox: Mailbox) -> None:
        self._gateway = gateway
        self._states = gateway.request_states
        self._mailbox = mailbox
        self._background = Background(expected=(StoreError,))

    @property
    def are_waiting(self) -> bool:
        return bool(self._background)

    def has(self, request: RpcRequest) -> bool:
        """Whether this goes on with a call that waits at this replica."""
        return self._states.end_of(request.params.get("requestState")) is not None

    async def answer(self, exchange: Exchange) -> Response:
        if self._states.is_resuming(exchange) and not self.has(exchange.request):
            try:
                if (response := await self._pass_to_holder(exchange)) is not None:
                    return response
            except StoreError as error:
                return Response(exchange.request.id, error=state_unavailable(error).error.error)
        return await self._answer_here(exchange)

    async def close(self) -> None:
        self._background.cancel()
        await self._background.wait()

    # At the replica that has the call.

    async def _answer_here(self, exchange: Exchange) -> Response:
        response = await self._gateway.answer(exchange)
        state = response.result.get("requestState") if response.result else None
        if state is not None and (ended := self._states.end_of(state)):
            listening = asyncio.Event()
            self._background.spawn(self._hold(exchange, _topic(exchange, state), listening, ended))
            await listening.wait()
        return response

    async def _hold(
        self, first: Exchange, topic: Topic, listening: asyncio.Event, ended: asyncio.Event
    ) -> None:
        rounds: dict[object, asyncio.Task[None]] = {}

        async def read(letter: Letter | None) -> None:
            match letter and letter[1]:
                case RpcRequest() as request:
                    rounds[request.id] = task = self._background.spawn(self._resume(first, request))
                    task.add_done_callback(lambda _: rounds.pop(request.id, None))
                case Notification(params=params) if params.get("requestId") in rounds:
                    rounds[params["requestId"]].cancel()

        try:
            with contextlib.suppress(StoreError):  # it can still be answered here
                await self._mailbox.listen(topic, read, lambda _: None)
            listening.set()
            await ended.wait()
            while rounds:
                await asyncio.wait(list(rounds.values()))
        finally:
            listening.set()
            # A repeat that is already on its way is then told that the state has been used.
            asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._mailbox.leave, topic)

    async def _resume(self, first: Exchange, request: RpcRequest) -> None:
        way_back, queue = Topic(str(request.id)), asyncio.Queue[Message]()

        def send(message: Message) -> None:
            if queue.qsize() < _QUEUED:
                queue.put_nowait(message)

        async def answer() -> None:
            exchange = Exchange(first.client, first.caller, request, send)
            queue.put_nowait(await self._answer_here(exchange))

        answering = asyncio.create_task(answer())
        try:
            while True:
                batch = [await queue.get(), *(queue.get_nowait() for _ in range(queue.qsize()))]
                await self._mailbox.post(way_back, "to_client", batch)
                if any(isinstance(message, Response) for message in batch):
                    return
        finally:
            answering.cancel()

    # At the replica that has the client.

    async def _pass_to_holder(self, exchange: Exchange) -> Response | None:
        """`None` if no replica has such a call of this caller's."""
        topic = _topic(exchange, exchange.request.params["requestState"])
        if not await self._mailbox.has_others(topic):
            return None
        secret = secrets.token_urlsafe(32)
        way_back = Topic(secret)
        answer: asyncio.Future[Response] = asyncio.get_running_loop().create_future()

        async def read(letter: Letter | None) -> None:
            if letter is None or answer.done():
                return
            if isinstance(letter[1], Response):
                answer.set_result(letter[1])
            else:
                exchange.send(letter[1])

        await self._mailbox.listen(way_back, read, lambda _: None)
        try:
            request = replace(exchange.request, id=secret)
            if not await self._mailbox.post(topic, "from_client", [request]):
                return None
            is_held = True
            while not (await asyncio.wait([answer], timeout=_CHECK_SECONDS))[0]:
                if not is_held:  # its last letter has had time to arrive
                    return Response(exchange.request.id, error=_LOST.error)
                with contextlib.suppress(StoreError):
                    is_held = await self._mailbox.has_others(topic)
            return replace(answer.result(), id=exchange.request.id)
        except asyncio.CancelledError:
            cancel = Notification("notifications/cancelled", {"requestId": secret})
            self._background.spawn(self._mailbox.post(topic, "from_client", [cancel]))
            raise
        finally:
            self._mailbox.leave(way_back)


def _topic(exchange: Exchange, state: str) -> Topic:
    """Another caller who has the state arrives at a topic to which nobody listens."""
    return Topic(f"{state} {exchange.caller.id}")
