"""Streams of requests, valid and damaged, against h11."""

from urllib.parse import unquote

import h11
import pytest

from tests.fuzz.generators import cut, mutated, seeds, some
from tests.support import http_reading

FIELDS = [b"Connection: Upgrade\r\nUpgrade: h2c", b"Connection: close", b"Connection: keep-alive"]
FIELDS += [b"A: b", b"a:\t c ", b"Empty:", b"Upgrade: a", b"Expect: 100-continue", b"B: \xe9\xa0"]
INNER = b"GET /inner HTTP/1.1\r\nHost: a\r\n\r\n"
NOISE = [*(bytes([it]) for it in b'\r\n \t\v\0:;,="0f-+\x7f\x85'), b"\r\n", b"\r\n\r\n", b"chunked"]
NOISE += [b"Content-Length: 1\r\n", b"Transfer-Encoding: chunked\r\n", b"Transfer-Encoding:\r\n"]


def request(rng):
    method = rng.choice([b"POST", b"POST", b"GET", b"DELETE", b"OPTIONS"])
    target = rng.choice([b"/mcp", b"/m%63p?a=b://c", b"//a", b"/%ff", b"*"])
    pieces = [some(rng, [b"a", b"\r\n", b"0\r\n\r\n", INNER], 2) for _ in range(rng.randrange(3))]
    fields, body = [b"Host: a", *rng.sample(FIELDS, rng.randrange(3))], b"".join(pieces)
    if rng.random() < 0.5:
        fields.append(b"Transfer-Encoding: " + rng.choice([b"chunked", b"Chunked "]))
        extension = rng.choice([b"", b"", b";a=b", b';a="b"'])
        body = b"".join(b"%x%b\r\n%b\r\n" % (len(it), extension, it) for it in pieces if it)
        body += b"0\r\n" + rng.choice([b"", b"Origin: b\r\n", b"Upgrade: a\r\n"]) + b"\r\n"
    elif body or rng.random() < 0.5:
        fields.append(b"Content-Length: %d" % len(body))
    rng.shuffle(fields)
    return b"\r\n".join([b"%b %b HTTP/1.1" % (method, target), *fields, b"", body])


def ours(pieces):
    """The whole requests, up to the first that is malformed or ends the connection."""
    found = filter(None, http_reading.read(pieces))
    return [(method, path, comparable(fields), body) for method, path, fields, body in found]


def comparable(fields):
    """h11 rewrites the framing fields, and the body shows whether they were read alike."""
    return {k: v for k, v in fields.items() if k not in ("content-length", "transfer-encoding")}


def theirs(data):
    """Also whether h11 is waiting for more, rather than refusing what follows."""
    found = []
    while True:
        server, body, fields = h11.Connection(h11.SERVER), b"", {}
        if not (data := data.lstrip(b"\r\n")):  # empty lines may come before a request
            return found, True
        server.receive_data(data)
        try:
            while not isinstance(event := server.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    return found, True
                head = event if isinstance(event, h11.Request) else head  # noqa: F821
                body += getattr(event, "data", b"")
        except h11.RemoteProtocolError:
            return found, False
        for name, value in head.headers:
            fields.setdefault(name.decode(), []).append(value.decode("latin-1"))
        path = head.target.decode("latin-1").partition("?")[0]
        if not path.startswith("/") and "://" in path:
            return found, False
        joined = comparable({name: ", ".join(values) for name, values in fields.items()})
        found.append((head.method.decode(), unquote(path), joined, body))
        data = server.trailing_data[0]


@pytest.mark.timeout(600)  # at full size, it takes minutes
def test_requests_begin_and_end_where_h11_says_wherever_the_stream_is_cut():
    for rng in seeds(1200):
        data = b"".join(request(rng) for _ in range(rng.randint(1, 3)))
        if is_damaged := rng.random() < 0.7:
            data = mutated(rng, data, NOISE)
        read, (expected, is_waiting) = ours([data]), theirs(data)
        assert ours(cut(rng, data)) == read, data
        assert read[: len(expected)] == expected[: len(read)], data
        assert not is_waiting or len(read) <= len(expected), data
        assert is_damaged or b"close" in data or len(read) == len(expected) > 0, data
