"""Where a stream happens to be cut changes nothing, and a large message costs only itself."""

import itertools
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantlet.protocol import framing, jsonrpc
from mantlet.protocol.framing import Events, Lines, Oversized

LIMIT = 8
seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
CUTS = st.lists(st.integers(0, 100))
MESSAGES = st.lists(st.text("aé: ", min_size=1, max_size=LIMIT + 2).map(str.encode), max_size=5)


def read(parser, data, cuts=()):
    edges = [0, *sorted(cuts), None]
    chunks = [data[start:end] for start, end in itertools.pairwise(edges)]
    return [message for chunk in chunks for message in parser.feed(chunk)]


def kept(messages):
    return [None if isinstance(message, Oversized) else message for message in messages]


def within_limit(messages):
    return [message if len(message) <= LIMIT else None for message in messages]


@seeded
@given(MESSAGES, CUTS)
def test_lines_under_any_chunking(messages, cuts):
    lines = Lines(LIMIT)
    assert kept(read(lines, b"\n".join(messages), cuts) + lines.finish()) == within_limit(messages)


@seeded
@given(MESSAGES, CUTS, st.sampled_from([b"\n", b"\r", b"\r\n"]))
def test_events_under_any_chunking(messages, cuts, ending):
    data = framing.KEEP_ALIVE.join(map(framing.event, messages)).replace(b"\n", ending)
    assert kept(read(Events(LIMIT), data, cuts)) == within_limit(messages)


@pytest.mark.parametrize(
    ("data", "messages"),
    [
        (b"\xef\xbb\xbfdata:a\n\n", [b"a"]),
        (b"data: a\r\ndata:  b\r\n\r\n", [b"a\n b"]),
        (b"event: other\ndata: a\n\ndata: b\n\n", [b"b"]),
        (b"id: 1\ndata: \n\n: note\nunknown: x\n\n", []),
        (b"data: unfinished\n", []),
        (b"data: 1234\ndata: 5678\n\ndata: next\n\n", [None, b"next"]),
    ],
)
def test_the_fields_of_an_event(data, messages):
    assert kept(read(Events(LIMIT), data)) == messages
    assert kept(read(Events(LIMIT), data, range(len(data)))) == messages


def test_a_stream_resumes_after_its_last_whole_event():
    events = Events(100)
    events.feed(b"id: 1\nretry: 250\n\nid: a\x00\nretry: soon\n\nid: \xff\n\nid: 2\ndata: ha")
    resumed = events.resumed()
    assert resumed.feed(b"data: whole\n\n") == [b"whole"]
    assert (resumed.last_id, resumed.retry_seconds) == ("1", 0.25)


@pytest.mark.parametrize(("kind", "prefix"), [(Lines, b""), (Events, b"data: ")])
@pytest.mark.parametrize(
    ("head", "tail"), [(b'{"id":7,"result":"', b'"}'), (b'{"result":"', b'","id":7}')]
)
def test_an_oversized_message_keeps_its_id_and_little_else(kind, prefix, head, tail):
    parser, chunk = kind(10_000), b"x" * 65_536
    tracemalloc.start()
    try:
        for data in [prefix + head, *[chunk] * 200]:
            assert parser.feed(data) == []
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    message = parser.feed(tail + b"\n\n")[0]
    assert isinstance(message, Oversized)
    assert jsonrpc.salvage_id(message) == 7
    assert peak < 1_000_000
