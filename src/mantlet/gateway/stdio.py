"""Serves one client over our standard streams."""

import asyncio
import os
from collections.abc import Callable

from mantlet.gateway import client as clients
from mantlet.gateway.client import Exchange, McpClient, McpSession, RequestsInFlight
from mantlet.gateway.gateway import Gateway
from mantlet.gateway.parsing import LineReader
from mantlet.model import Caller, Refused, object_at
from mantlet.protocol import batch, jsonrpc, revisions
from mantlet.protocol.batch import Batch, Unreadable
from mantlet.protocol.jsonrpc import Message, Notification, Response, RpcError, RpcRequest
from mantlet.system.background import Background
from mantlet.system.pipes import Writer

Respond = Callable[[Response], None]

_KEY = "stdio"
_LAST_ANSWERS_SECONDS = 3
"""How long requests may still run once the client has closed our input."""


class StdioServer:
    """What `mantlet run` runs."""

    def __init__(self, gateway: Gateway, identify: Callable[[str], Caller], limit: int) -> None:
        self._gateway = gateway
        self._identify = identify
        self._limit = limit
        self._session: McpSession | None = None
        self._running = RequestsInFlight()
        self._answering = Background()
        self._background = Background()
        # From here on a stray `print`, ours or a library's, lands on stderr.
        self._output = Writer(os.dup(1))
        os.dup2(2, 1)
        self._input = LineReader(os.dup(0), limit, self._on_message, self._on_unreadable)

    async def serve(self) -> None:
        """Return when the client has left."""
        try:
            await self._input.ended.wait()
            if self._session is not None:
                self._session.close()
            self._gateway.end_streams()
            await self._answering.wait(_LAST_ANSWERS_SECONDS)
            self._background.spawn(self._output.drain())
            await self._background.wait(_LAST_ANSWERS_SECONDS)
        finally:
            self._input.close()
            self._background.cancel()
            self._answering.cancel()
            await self._answering.wait()
            self._output.close()

    def _send(self, message: Message) -> None:
        if self._output.backlog <= self._limit or not isinstance(message, Notification):
            self._write(jsonrpc.encode(message))

    def _write(self, data: bytes) -> None:
        behind = self._output.backlog > self._limit
        self._output.write(data + b"\n")
        if behind and not self._background:
            # A client that does not read gets no more work done, so memory stays bounded.
            self._input.hold()
            self._background.spawn(self._output.drain()).add_done_callback(
                lambda _: self._input.release()
            )

    def _on_unreadable(self, line: bytes, refused: Refused, respond: Respond | None = None) -> None:
        if not line or line.isspace():
            return
        caller = self._session.caller if self._session else self._identify("")
        self._gateway.unreadable(caller, refused)
        error = Response(jsonrpc.salvage_id(line), error=RpcError.refusing(refused).error)
        if self._session is not None and jsonrpc.looks_like_response(line):
            self._session.answered(error)
        else:
            (respond or self._send)(error)

    def _on_batch(self, elements: Batch) -> None:
        responses = batch.Responses(self._limit)
        tasks = []
        for element in elements:
            if isinstance(element, Unreadable):
                self._on_unreadable(element.data, element.refused, responses.add)
            elif not isinstance(element, RpcRequest):
                self._on_message(element)
            elif task := self._on_request(element, responses.add):
                tasks.append(task)

        async def respond() -> None:
            if tasks:
                await asyncio.wait(tasks)
            if responses.each:
                self._write(responses.encode())

        self._answering.spawn(respond())

    def _on_message(self, message: Message) -> None:
        if isinstance(message, RpcRequest):
            self._on_request(message, self._send)
        elif isinstance(message, Notification) and message.method == "notifications/cancelled":
            self._running.cancel_one(message.params)
        elif self._session is not None:
            if isinstance(message, Response):
                self._session.answered(message)
            else:
                self._gateway.notice(self._session, message)

    def _on_request(self, request: RpcRequest, respond: Respond) -> asyncio.Task[None] | None:
        if request.method == "ping" and not clients.is_stateless(request):
            respond(Response(request.id, {}))  # the one request that may precede `initialize`
            return None
        try:
            self._running.check_room(request.id)
            client = self._client_of(request)
        except RpcError as error:
            respond(Response(request.id, error=error.error))
            return None
        exchange = Exchange(client, client.caller, request, self._send)
        task = self._answering.spawn(self._answer(exchange, respond))
        self._running.add(request.id, task)
        return task

    async def _answer(self, exchange: Exchange, respond: Respond) -> None:
        try:
            respond(await self._gateway.answer(exchange))
        finally:
            self._running.remove(exchange.request.id)

    def _client_of(self, request: RpcRequest) -> McpClient:
        if not clients.is_stateless(request):
            if request.method == "initialize":
                return self._open_session(request)
            if self._session is not None:
                return self._session
        envelope = clients.read_envelope(request)
        name = clients.client_name(object_at(envelope, revisions.CLIENT_INFO))
        return clients.stateless_client(envelope, _KEY, self._identify(name))

    def _open_session(self, request: RpcRequest) -> McpSession:
        if self._session is not None:
            raise clients.already_initialized()
        caller = self._identify(clients.client_name(object_at(request.params, "clientInfo")))
        self._session = McpSession(_KEY, caller, request.params, self._send)
        self._gateway.open_session(self._session)
        if self._session.revision == batch.REVISION:
            self._input.on_batch = self._on_batch
        return self._session
