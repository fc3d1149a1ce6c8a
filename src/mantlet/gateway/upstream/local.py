"""One of our own servers, in this process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from mantlet.gateway.upstream.connection import OUR_INFO
from mantlet.gateway.upstream.link import Receiver, ServerFailure
from mantlet.model import Admission, Json, Refused
from mantlet.protocol import jsonrpc, revisions
from mantlet.protocol.jsonrpc import Id, Message, Response, RpcError, RpcRequest
from mantlet.system.background import Background

log = logging.getLogger("mantlet")

Handler = Callable[[str, Json, Admission | None], Awaitable[Json]]
"""Answers a stateless request. `LookupError` itself means that there is no such method."""


PROMISED: Json = {name: {"listChanged": True} for name in revisions.LIST_CHANGES.values()}
"""What we promise for a server that is not up yet. A session cannot add capabilities later."""


async def answer_for_withheld(method: str, params: Json, call: Admission | None) -> Json:
    """Stand in for a server that may not be started, so that its clients stay connected."""
    if method == "initialize":
        revision = params["protocolVersion"]
        return {"protocolVersion": revision, "capabilities": PROMISED, "serverInfo": OUR_INFO}
    if method == "server/discover":
        return {"supportedVersions": [revisions.STATELESS], "capabilities": PROMISED}
    if method in revisions.LISTS:
        return {revisions.LISTS[method][1]: []}
    # The engine refuses all else, unless the acceptance came while the call was on its way.
    raise Refused("pin.changed", "this server was accepted only just now. Try again")


class LocalLink:
    """Answers each request with a function, in a task of its own."""

    def __init__(self, receiver: Receiver, *, name: str, handle: Handler) -> None:
        self._receiver = receiver
        self._name = name
        self._handle = handle
        self._background = Background()
        self._running: dict[Id, asyncio.Task[None]] = {}

    def send(self, message: Message, call: Admission | None = None) -> None:
        if isinstance(message, RpcRequest):
            self._running[message.id] = self._background.spawn(self._answer(message, call))

    def cancel(self, request: Id, notice: Message | None) -> None:
        if task := self._running.pop(request, None):
            task.cancel()

    def opened(self, revision: str) -> None:
        """Our own servers speak one revision."""

    async def close(self) -> None:
        self._background.cancel()
        await self._background.wait()

    async def _answer(self, request: RpcRequest, call: Admission | None) -> None:
        try:
            result = await self._handle(request.method, request.params, call)
            self._receiver.received(Response(request.id, result))
        except Refused as refused:
            self._receiver.failed(request.id, refused)
        except RpcError as error:
            self._receiver.received(Response(request.id, error=error.error))
        except Exception as error:
            if type(error) is LookupError:
                unknown = RpcError.of(jsonrpc.METHOD_NOT_FOUND, "Method not found")
                self._receiver.received(Response(request.id, error=unknown.error))
            else:
                log.exception("%s: %s failed", self._name, request.method)
                self._receiver.failed(request.id, ServerFailure(self._name, "failed unexpectedly"))
        finally:
            self._running.pop(request.id, None)
