"""One HTTP/1.1 connection: h11 joined to a pair of streams."""

import asyncio
from collections.abc import AsyncGenerator, Callable

import h11

MAX_HEAD_BYTES = 64 * 1024
_READ_BYTES = 64 * 1024

Head = h11.Request | h11.Response | h11.InformationalResponse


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
