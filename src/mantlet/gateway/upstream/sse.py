"""The old HTTP+SSE transport: one GET carries all that the server says, and names where to POST."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Self

import aiohttp
from yarl import URL

from mantlet.gateway.upstream.link import ServerFailure
from mantlet.gateway.upstream.remote import STREAM, Remote, is_stream, next_chunk
from mantlet.model import Caller
from mantlet.protocol.framing import Events
from mantlet.system.outgoing import NETWORK_ERRORS

_ENDPOINT_SECONDS = 10


class SseStream:
    """A session of that transport, which lasts as long as its stream."""

    def __init__(
        self, reply: aiohttp.ClientResponse, events: Events, early: list[bytes], endpoint: URL
    ) -> None:
        self._reply = reply
        self._events = events
        self._early = early
        self.endpoint = endpoint

    @classmethod
    async def open(
        cls, name: str, remote: Remote, caller: Caller | None, limit: int
    ) -> Self | None:
        """`None` if the server's URL does not speak this transport."""
        events, early = Events(limit), list[bytes]()
        with contextlib.ExitStack() as unless_opened, contextlib.suppress(*NETWORK_ERRORS):
            async with asyncio.timeout(_ENDPOINT_SECONDS):
                reply = await remote.open("GET", caller, {"accept": STREAM})
                unless_opened.callback(reply.close)
                while is_stream(reply) and not early and events.endpoint is None:
                    if not (chunk := await next_chunk(reply)):
                        break
                    early = events.feed(chunk)
            if reply.status in (401, 403):
                raise remote.refusal(name, reply.status)
            if events.endpoint is not None:
                named = events.endpoint.decode(errors="replace").strip()
                if (endpoint := remote.within_origin(reply.url, named)) is None:
                    raise ServerFailure(
                        name,
                        "asked for its messages at another origin, where Mantlet sends none. Its "
                        "url and its endpoint event must have the same scheme, host and port",
                    )
                unless_opened.pop_all()
                remote.cookies.begin_session(caller)
                return cls(reply, events, early, endpoint)
        return None

    async def messages(self) -> AsyncGenerator[bytes, None]:
        """The data of each message, until the stream ends."""
        async with self._reply:
            while self._early:
                yield self._early.pop(0)
            while chunk := await next_chunk(self._reply):
                for data in self._events.feed(chunk):
                    yield data
