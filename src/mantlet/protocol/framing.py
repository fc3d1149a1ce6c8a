"""Cut a byte stream into messages, in linear time and bounded memory."""

import re

from mantlet.protocol.jsonrpc import EDGE_BYTES

_PIECE_BYTES = 4096


class Oversized(bytes):
    """The two ends of a message that was too large to keep."""


class _Bounded:
    """A buffer that keeps only its two ends once it has outgrown the limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pieces: list[bytes | bytearray | memoryview] = []
        self.size = 0

    def add(self, data: bytes | memoryview) -> None:
        self.size += len(data)
        if len(data) >= _PIECE_BYTES:  # copied only once, at the end
            self._pieces.append(data)
        elif self._pieces and type(last := self._pieces[-1]) is bytearray:
            last += data
        else:
            self._pieces.append(bytearray(data))
        if self.size > self._limit:
            whole = bytearray().join(self._pieces)
            del whole[EDGE_BYTES:-EDGE_BYTES]
            self._pieces = [whole]

    def take(self) -> bytes:
        data = b"".join(self._pieces)
        is_oversized, self._pieces, self.size = self.size > self._limit, [], 0
        return Oversized(data) if is_oversized else data


class Lines:
    """The stdio framing: one message a line."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial = _Bounded(limit)

    def feed(self, data: bytes) -> list[bytes]:
        lines, start, size = [], 0, len(data)
        while start < size and (end := data.find(b"\n", start)) >= 0:
            if self._partial.size or end - start > self._limit:
                self._partial.add(memoryview(data)[start:end])
                lines.append(self._partial.take())
            else:
                lines.append(data[start:end])
            start = end + 1
        if start < size:
            self._partial.add(data[start:])
        return lines

    def finish(self) -> list[bytes]:
        """What stands after the last newline."""
        return [self._partial.take()] if self._partial.size else []


_LINE_END = re.compile(rb"\r\n?")
_BOM = b"\xef\xbb\xbf"


class Events:
    """The Server-Sent Events framing. `feed` returns the data of each `message` event."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lines = Lines(limit + len(_BOM + b"data: "))
        self._data = _Bounded(limit)
        self._has_data = self._oversized = False
        self._type = b""
        self._id: str | None = None
        self._after_cr = False
        self._first_line = True
        self.last_id = ""
        self.retry_seconds = 1.0
        self.endpoint: bytes | None = None
        """The data of the first `endpoint` event, with which the old HTTP+SSE transport opens."""

    def feed(self, data: bytes) -> list[bytes]:
        if not data:
            return []
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        if b"\r" in data:
            data = _LINE_END.sub(b"\n", data)
        events = []
        for line in self._lines.feed(data):
            if line:
                self._read_field(line)
            elif event := self._end_event():
                events.append(event)
            self._first_line = False
        return events

    def resumed(self) -> "Events":
        """A parser for the stream that continues this one. A half-read event is dropped."""
        fresh = Events(self._limit)
        fresh.last_id, fresh.retry_seconds = self.last_id, self.retry_seconds
        return fresh

    def _read_field(self, line: bytes) -> None:
        name, _, value = (line.removeprefix(_BOM) if self._first_line else line).partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._oversized |= isinstance(line, Oversized)
            self._data.add(b"\n" + value if self._has_data else value)
            self._has_data = True
        elif name == b"event":
            self._type = value
        elif isinstance(line, Oversized):  # its two ends are not what was sent
            return
        elif name == b"id" and len(value) <= 1024 and value.isascii():
            if value.decode().isprintable():  # it goes back in a header
                self._id = value.decode()
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_seconds = int(value) / 1000

    def _end_event(self) -> bytes:
        if self._id is not None:
            self.last_id = self._id
        data, self._has_data = self._data.take(), False
        kind, self._type = self._type, b""
        oversized, self._oversized = self._oversized, False
        if kind == b"endpoint" and self.endpoint is None and not oversized:
            self.endpoint = data
        if kind not in (b"", b"message"):
            return b""
        return Oversized(data) if oversized else data


def event(data: bytes) -> bytes:
    """One SSE event. Serialized JSON holds no line break, so one `data` line is enough."""
    return b"event: message\ndata: %b\n\n" % data


KEEP_ALIVE = b":\n\n"
