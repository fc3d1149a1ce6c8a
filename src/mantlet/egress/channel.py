"""Carries an accepted request and its answer between two HTTP/1.1 connections, with h11."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable

import h11

from mantlet.guards.url.guard import Target

MAX_HEAD_BYTES = 64 * 1024
_READ_BYTES = 64 * 1024

Head = h11.Request | h11.Response | h11.InformationalResponse
_HOP_BY_HOP = frozenset(
    {
        *(b"connection", b"keep-alive", b"te", b"trailer", b"upgrade", b"host"),
        *(b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
    }
)
# h11 frames a body by these, so naming one in Connection must not remove it.
_FRAMING = frozenset({b"content-length", b"transfer-encoding"})


class Channel:
    """`on_progress` is called when bytes have been sent, so a trickled head counts as idle."""

    def __init__(
        self,
        role: type[h11.CLIENT] | type[h11.SERVER],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.http = h11.Connection(role, max_incomplete_event_size=MAX_HEAD_BYTES)
        self.reader = reader
        self.writer = writer
        self.on_progress = on_progress

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(_READ_BYTES))
        # h11 bounds only a head that is still incomplete.
        if isinstance(event, Head) and _size(event) > MAX_HEAD_BYTES:
            raise h11.RemoteProtocolError("the headers are too large", error_status_hint=431)
        return event

    async def body(self) -> AsyncGenerator[bytes, None]:
        """The rest of the current message. Trailers are dropped."""
        while isinstance(event := await self.receive(), h11.Data):
            yield bytes(event.data)

    async def send(self, *events: h11.Event) -> None:
        await self.write(b"".join(self.http.send(event) or b"" for event in events))

    async def write(self, data: bytes) -> None:
        if self.writer.is_closing():  # uvloop would raise RuntimeError
            raise ConnectionResetError
        self.writer.write(data)
        await self.writer.drain()
        self.on_progress()

    async def pour_into(self, other: "Channel") -> None:
        """Copy raw bytes until they end, and pass the end on."""
        await other.write(self.http.trailing_data[0])
        while data := await self.reader.read(_READ_BYTES):
            await other.write(data)
        await other.finish()

    async def finish(self) -> None:
        """Wait until all that was written has left, and say that no more will come."""
        if not self.writer.is_closing():
            self.writer.transport.set_write_buffer_limits(0)
            await self.writer.drain()
        if not self.writer.is_closing():
            self.writer.write_eof()

    async def discard_input(self) -> None:
        while await self.reader.read(_READ_BYTES):
            pass

    def abort(self) -> None:
        """Close at once. An orderly close would wait on a peer that may never read."""
        self.writer.transport.abort()


def header(head: Head, name: bytes) -> bytes | None:
    """The first value of the header `name`, which is given in lower case."""
    return next((value for key, value in head.headers if key == name), None)


def _size(head: Head) -> int:
    line = head.target if isinstance(head, h11.Request) else head.reason
    return len(line) + sum(len(name) + len(value) + 4 for name, value in head.headers)


async def tunnel(client: Channel, server: Channel) -> None:
    await client.send(h11.Response(status_code=200, headers=[], reason=b"Connection established"))
    async with asyncio.TaskGroup() as directions:
        directions.create_task(client.pour_into(server))
        directions.create_task(server.pour_into(client))


async def forward(request: h11.Request, target: Target, client: Channel, server: Channel) -> None:
    """Send what was checked, serialised again. A redirect goes back to the client unfollowed."""
    headers = [(b"Host", target.authority.encode()), *_end_to_end(request)]
    headers.append((b"Connection", b"close"))
    # Only the host was judged, so the rest stays as it was spelt if it is plain where that starts.
    origin = f"{target.scheme}://{target.authority}".encode()
    is_plain = request.target.startswith(origin + b"/")
    path = request.target[len(origin) :].partition(b"#")[0] if is_plain else target.path
    await server.send(h11.Request(method=request.method, target=path, headers=headers))
    # Both at once: a server may answer before it has the body, and a client may wait for a 100.
    async with asyncio.TaskGroup() as directions:
        upload = directions.create_task(_upload(client, server))
        await _download(server, client)
        upload.cancel()


async def _upload(client: Channel, server: Channel) -> None:
    with contextlib.suppress(ConnectionError):  # a server that stopped reading may have answered
        async for data in client.body():
            await server.send(h11.Data(data))
        await server.send(h11.EndOfMessage())


async def _download(server: Channel, client: Channel) -> None:
    while isinstance(head := await server.receive(), h11.InformationalResponse):
        if client.http.their_http_version == b"1.1":
            status, headers = head.status_code, _end_to_end(head)
            await client.send(h11.InformationalResponse(status_code=status, headers=headers))
    if not isinstance(head, h11.Response):
        raise ConnectionResetError
    await client.send(
        h11.Response(status_code=head.status_code, headers=_end_to_end(head), reason=head.reason)
    )
    async for data in server.body():
        await client.send(h11.Data(data))
    await client.send(h11.EndOfMessage())


def _end_to_end(head: Head) -> list[tuple[bytes, bytes]]:
    listed = b",".join(value for name, value in head.headers if name == b"connection")
    dropped = _HOP_BY_HOP.union(name.strip() for name in listed.lower().split(b",")) - _FRAMING
    return [pair for pair in head.headers.raw_items() if pair[0].lower() not in dropped]
