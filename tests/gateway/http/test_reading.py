"""Requests are read as h11 reads them, wherever the stream is cut."""

import itertools
from functools import partial

import h11
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantlet.gateway.http.connections import MAX_HEAD_BYTES, HttpConnection
from tests.support import http_reading

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
CUTS = st.lists(st.integers(0, 400), max_size=6)
POST = b"POST /mcp HTTP/1.1\r\nHost: a\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
OFFER = [("Connection", "Upgrade"), ("Upgrade", "h2c")]


def read(data, cuts=()):
    """Each whole request as its method, path, fields and body; `None` for what is malformed."""
    stretches = itertools.pairwise([0, *sorted(cuts), None])
    return http_reading.read(data[start:end] for start, end in stretches)


@st.composite
def requests(draw):
    pieces = draw(st.lists(st.sampled_from([b"a", b"\r\n0\r\n\r\n", POST + b"\r\n"]), max_size=3))
    body, is_chunked = b"".join(pieces), draw(st.booleans())
    fields = [("Host", "a"), *draw(st.sampled_from([[], OFFER, [("X-Empty", "")]]))]
    fields += [
        ("Transfer-Encoding", "chunked") if is_chunked else ("Content-Length", str(len(body)))
    ]
    trailers = [("Origin", "b")] if is_chunked and draw(st.booleans()) else []
    client = h11.Connection(h11.CLIENT)
    events = [h11.Request(method="POST", target="/m%63p?a=b", headers=fields)]
    events += [*map(h11.Data, pieces), h11.EndOfMessage(headers=trailers)]
    expected = "POST", "/mcp", {name.lower(): value for name, value in fields}, body
    return b"".join(map(client.send, events)), expected


@seeded
@given(st.lists(requests(), min_size=1, max_size=3), CUTS)
def test_a_body_never_passes_for_a_request_nor_a_trailer_for_a_header(sent, cuts):
    assert read(b"".join(data for data, _ in sent), cuts) == [it for _, it in sent]


@seeded
@given(requests(), st.integers(0, 150), st.binary(max_size=3), st.integers(0, 3))
def test_a_damaged_request_that_both_parsers_accept_has_one_body(sent, at, junk, lost):
    data = sent[0][:at] + junk + sent[0][at + lost :]
    server, body = h11.Connection(h11.SERVER), b""
    server.receive_data(data)
    try:
        while not isinstance(event := server.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                assert read(data)[:1] in ([], [None])
                return
            body += getattr(event, "data", b"")
    except h11.RemoteProtocolError:
        read(data)
    else:
        assert all(it is None or it[3] == body for it in read(data)[:1])


@pytest.mark.parametrize(
    "data",
    [
        POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        POST + b"Content-Length: +1\r\n\r\na",
        POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        POST + b"Folded: a\r\n b\r\n\r\n",
        POST + b"Name : a\r\n\r\n",
        POST + b"Bare: a\nb: c\r\n\r\n",
        POST + b"Long: " + b"a" * MAX_HEAD_BYTES,
        POST + b"a: b\r\n" * (MAX_HEAD_BYTES // 6) + b"\r\n",
        b"GET /" + b"a" * MAX_HEAD_BYTES + b" HTTP/1.1\r\n\r\n",
        b"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"CONNECT a:1 HTTP/1.1\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"GET /\r\n\r\n",
        CHUNKED + b"x\r\n",
    ],
    ids=lambda it: repr(it.removeprefix(POST)[:24]),
)
def test_what_is_ambiguous_or_too_large_ends_the_stream(data):
    assert read(data + POST + b"\r\n", [len(data)]) == [None]


def test_trailers_have_a_bound():
    start = CHUNKED + b"0\r\n"
    assert read(start + b"a: b\r\n" * MAX_HEAD_BYTES, [len(start)]) == [None]


def test_a_head_just_under_the_bound_is_read():
    value = "a" * (MAX_HEAD_BYTES - 100)
    assert read(POST + f"Long: {value}\r\n\r\n".encode(), [70_000])[0][2]["long"] == value


def test_a_whole_url_as_the_target_names_the_host():
    [(_, path, fields, _)] = read(b"GET http://b:1/mcp?c HTTP/1.1\r\nHost: a\r\n\r\n")
    assert (path, fields) == ("/mcp", {"host": "b:1"})


@pytest.mark.parametrize("value", ["a\r\nb: c", "a\nb", "a\rb"])
async def test_a_response_header_cannot_hold_a_line_break(value):
    reading, written = http_reading.Reading(), []
    reading.data_received(CHUNKED)
    http, reading.write = reading.http(), written.append
    http.response_headers = {"name": value}
    with pytest.raises(ValueError, match="line break"):
        http.respond(204)
    http.response_headers = {"name": "a"}
    http.respond(204)
    await http.flush()
    assert b"".join(written) == b"HTTP/1.1 204 No Content\r\nname: a\r\n\r\n"


@pytest.mark.parametrize(("method", "end"), [(b"GET", b"\r\n\r\nok"), (b"HEAD", b"\r\n\r\n")])
async def test_a_whole_response_takes_one_write(method, end):
    connection = http_reading.Reading()
    connection.data_received(CHUNKED.replace(b"POST", method))
    connection.write = partial(HttpConnection.write, connection)
    http = connection.http()
    http.respond(200, b"ok")
    await http.flush()
    [((data,), _)] = connection.transport.write.call_args_list
    assert data.startswith(b"HTTP/1.1 200 ")
    assert data.endswith(end)
