"""HTTP/1.1 requests from a stream of bytes, and the head of a response. No I/O.

llhttp does the parsing. What it leaves to its user is settled here: a bound on everything that is
no body, trailers, offers to change protocol, and codings.
"""

import time
from collections.abc import Mapping
from functools import lru_cache
from http import HTTPStatus
from urllib.parse import unquote
from wsgiref.handlers import format_date_time

import httptools
from msgspec import Struct

MAX_HEAD_BYTES = 128 * 1024
_STATUS_LINES = {it.value: f"HTTP/1.1 {it.value} {it.phrase}\r\n" for it in HTTPStatus}


class Head(Struct):
    method: str
    path: str
    fields: dict[str, str]
    """By name in lower case. The values of a repeated one are joined with commas."""
    repeated: list[str]
    is_old: bool
    """HTTP/1.0, which has no chunks."""
    keep_alive: bool


class End:
    """The request is whole."""


class Malformed(Struct):
    """Nothing that follows can be trusted to be where it seems."""

    cause: str


Event = Head | bytes | End | Malformed
END = End()


class Requests:
    """`feed` gives, for each request, a `Head`, the pieces of its body and `END`."""

    def __init__(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        self._events: list[Event] = []
        self._head: Head | None = None
        self._target = b""
        self._lines: list[tuple[str, str]] = []
        self._size = 0
        self._bytes_since_event = 0
        self._has_failed = False

    def feed(self, data: bytes) -> list[Event]:
        self._bytes_since_event += len(data)
        while data and not self._has_failed:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as offer:
                data = self._declining(data[offer.args[0] :])
            except httptools.HttpParserError:
                self._fail("it is not valid HTTP/1.1")
        if self._events:
            self._bytes_since_event = 0
        elif self._bytes_since_event > MAX_HEAD_BYTES:
            self._fail(f"its headers are larger than {MAX_HEAD_BYTES} bytes")
        events, self._events = self._events, []
        return events

    def _declining(self, rest: bytes) -> bytes:
        """After an offer of another protocol llhttp skips the body, so a new parser reads that."""
        fields = self._head.fields if self._head else {}
        names = fields.keys() & {"content-length", "transfer-encoding"}
        framing = "".join(f"{name}: {fields[name]}\r\n" for name in names)
        self._parser = httptools.HttpRequestParser(self)
        return f"POST / HTTP/1.1\r\n{framing}\r\n".encode("latin-1") + rest

    def _fail(self, cause: str) -> None:
        self._emit(Malformed(cause))
        self._has_failed = True

    def _emit(self, event: Event) -> None:
        if not self._has_failed:
            self._events.append(event)

    # The parser calls these. While there is a head, a line is a trailer or our own, and is dropped.

    def on_url(self, part: bytes) -> None:
        if self._head is None:
            self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._head is None:
            self._size += len(name) + len(value) + 4
            self._lines.append((name.decode("latin-1").lower(), value.rstrip().decode("latin-1")))

    def on_headers_complete(self) -> None:
        if self._head is not None:
            return
        version, method = self._parser.get_http_version(), self._parser.get_method().decode()
        is_old = version == "1.0"
        keep_alive = not is_old and self._parser.should_keep_alive()
        lines, size = self._lines, self._size + len(self._target)
        self._head = head = Head(method, "", dict(lines), [], is_old, keep_alive)
        if len(head.fields) < len(lines) and size <= MAX_HEAD_BYTES:
            _join_repeated(head, lines)
        _read_target(head, self._target.decode("latin-1"))
        self._target, self._lines, self._size = b"", [], 0
        coding = head.fields.get("transfer-encoding")
        if size > MAX_HEAD_BYTES:
            self._fail(f"its headers are larger than {MAX_HEAD_BYTES} bytes")
        elif version not in ("1.0", "1.1") or method == "CONNECT":
            self._fail("it is not a request that an HTTP/1.1 server takes")
        elif coding is not None and (is_old or coding.lower() != "chunked"):
            self._fail("its Transfer-Encoding is not HTTP/1.1's `chunked`")
        self._emit(head)

    def on_body(self, piece: bytes) -> None:
        self._emit(piece)

    def on_message_complete(self) -> None:
        if not self._parser.should_upgrade():
            self._head = None
            self._emit(END)


def _join_repeated(head: Head, lines: list[tuple[str, str]]) -> None:
    values: dict[str, list[str]] = {}
    for name, value in lines:
        values.setdefault(name, []).append(value)
    head.fields = {name: ", ".join(it) for name, it in values.items()}
    head.repeated = [name for name, it in values.items() if len(it) > 1]


def _read_target(head: Head, target: str) -> None:
    path = target.partition("?")[0]
    if not path.startswith("/") and "://" in path:  # the form that is sent to a proxy
        head.fields["host"], slash, rest = path.partition("://")[2].partition("/")
        path = slash + rest
    head.path = unquote(path) if "%" in path else path


def response_head(status: int, fields: Mapping[str, str]) -> bytes:
    lines = "".join([f"{name}: {value}\r\n" for name, value in fields.items()])
    if not lines.count("\n") == lines.count("\r") == len(fields):
        raise ValueError("a header holds a line break")
    return f"{_STATUS_LINES[status]}date: {_date(int(time.time()))}\r\n{lines}\r\n".encode(
        "latin-1"
    )


def chunk(data: bytes) -> bytes:
    """An empty one ends the body."""
    return b"%x\r\n%b\r\n" % (len(data), data)


_date = lru_cache(1)(format_date_time)
