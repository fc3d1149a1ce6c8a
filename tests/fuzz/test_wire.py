"""Framing, JSON and headers, each against a plain reader that has all of its input at once."""

import json
import re
from decimal import Decimal

import pytest

from mantlet.model import Refused
from mantlet.protocol import headers, jsonrpc, strict
from mantlet.protocol.framing import Events, Lines, Oversized
from mantlet.protocol.jsonrpc import EDGE_BYTES
from tests.fuzz.generators import Grammar, altered, cut, mutated, seeds, some

BOM = b"\xef\xbb\xbf"
LIMITS = [2000, 5000, 20_000]


def filler(rng, limit):
    size = rng.choice([0, 1, 9, 4095, 4096, limit // 2, limit - 1, limit, limit + 1, limit * 2])
    return rng.randbytes(size // 2 + 1).hex().encode()[:size]


def test_lines_are_what_split_gives():
    for rng in seeds(500):
        limit = rng.choice(LIMITS)
        sent = [filler(rng, limit) for _ in range(rng.randrange(5))] + [b"last"]
        lines = Lines(limit)
        read = [it for piece in cut(rng, b"\n".join(sent)) for it in lines.feed(piece)]
        assert [(type(it), it) for it in read + lines.finish()] == [
            (bytes, it) if len(it) <= limit else (Oversized, it[:EDGE_BYTES] + it[-EDGE_BYTES:])
            for it in sent
        ]


def plain_events(stream, limit):
    """As the HTML standard reads a stream. An event that is too large is None."""
    events, data, kind, pending, last = [], [], b"", b"", b""
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix(BOM))[:-1]:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if not line:
            if (whole := b"\n".join(data)) and kind in (b"", b"message"):
                events.append(whole if len(whole) <= limit else None)
            data, kind, last = [], b"", pending
        elif name == b"data":
            data.append(value)
        elif name == b"event":
            kind = value
        elif name == b"id" and re.fullmatch(rb"[ -~]{0,1024}", value):
            pending = value
    return events, last.decode()


def events_of(pieces, limit):
    parser = Events(limit)
    read = [it for piece in pieces for it in parser.feed(piece)]
    return [None if isinstance(it, Oversized) else it for it in read], parser.last_id


def test_events_are_what_the_standard_gives():
    names = [b"data: ", b"data: ", b"data:", b"data", b"id:", b"event: ", b":", b"retry:", b"", b""]
    for rng in seeds(1000):
        limit, stream = rng.choice(LIMITS), rng.choice([b"", BOM])
        for _ in range(rng.randrange(10)):
            value = rng.choice([b"", b"message", b" a:", b"\0", BOM, filler(rng, limit)])
            stream += rng.choice(names) + value + some(rng, [b"\n", b"\r", b"\r\n"], 2)
        assert events_of(cut(rng, stream), limit) == plain_events(stream, limit), stream[:200]


def test_an_event_keeps_an_empty_first_line():
    assert events_of([b"data\ndata: a\n\n"], 9)[0] == [b"\na"]


def test_a_byte_order_mark_does_not_count_towards_the_limit():
    assert events_of([BOM + b"data: 123\n\ndata: 1234\n\n"], 3)[0] == [b"123", None]


def test_an_id_that_is_too_long_is_not_kept_in_part():
    assert events_of([b"id: " + b"1" * 3000 + b"\n\n"], 2000)[1] == ""


JSON = Grammar(
    {
        "value": "<scalar> ¦ <text> ¦ [ ] ¦ [ <value> , <value> ] ¦ { <members> } ¦ { <members> }",
        "members": "<text> : <value> ¦ <members> , <members> ¦ <text> : <value> , <members>",
        "text": r'''"a" ¦ "\u0061" ¦ "id" ¦ ":" ¦ "\u003a" ¦ "\\u003a" ¦ "[{" ¦ "é" ¦ "\u00E9"
            ¦ "\ud83d\ude00" ¦ "\/" ¦ "" ¦ ",\"id\":1}" ¦ "\\" ¦ "b," ¦ "method" ¦ "result"''',
        "scalar": "1 ¦ -0 ¦ 2.50 ¦ 3e2 ¦ 1E-7 ¦ 18446744073709551616 ¦ true ¦ null",
    }
)
JSON_NOISE = [*(bytes([it]) for it in b'{}[]",:\\-+.eE0 \t\n\f\0\x7f\xff'), b"\\ud800", b"NaN", BOM]


def json_text(rng, symbol="<value>"):
    gap = rng.choice(["", "", " ", "\r\n"])
    return gap.join(JSON.words(rng, symbol, rng.randint(2, 7))).encode()


def plain_json(data):
    """The value, or ValueError for whatever `strict` promises to refuse."""

    def once(members):
        if len(dict(members)) < len(members):
            raise ValueError
        return dict(members)

    def number(text):
        if len(text.lower().partition("e")[2]) > 9 or not -400 < Decimal(text).adjusted() < 400:
            raise ValueError
        return Decimal(text) if abs(float(text)) < float("inf") else int("")

    def check(value, depth):
        if isinstance(value, str):
            value.encode()
        elif isinstance(value, dict | list):
            if depth > strict.MAX_DEPTH:
                raise ValueError
            for it in [*value, *value.values()] if isinstance(value, dict) else value:
                check(it, depth + 1)

    hooks = {"object_pairs_hook": once, "parse_float": number, "parse_constant": int}
    check(value := json.loads(data.decode(), **hooks), 1)
    return value


@pytest.mark.slow
def test_json_of_any_size_and_depth_is_read_as_the_standard_library_reads_it():
    accepted = 0
    for rng in seeds(1500):
        data = json_text(rng)
        if rng.random() < 0.4:
            data = mutated(rng, data, JSON_NOISE)
        for _ in range(rng.choice([0, 0, 0, strict.MAX_DEPTH - rng.randrange(5)])):
            data = rng.choice([b"[%b]", b'{"a":%b}']) % data
        if rng.random() < 0.3:
            data = rng.choice([b'["%b",%b]', b'{"%b": %b}']) % (b"x" * 66_000, data)
        try:
            expected = plain_json(data)
        except ValueError:
            with pytest.raises(Refused):
                strict.loads(data)
        else:
            value = strict.loads(data)
            assert repr(value) == repr(expected), data[-300:]
            assert plain_json(strict.dumps(value)) == expected
            accepted += 1
    assert accepted > 300


def test_a_message_keeps_its_meaning_and_a_salvaged_id_is_its_own():
    salvaged = 0
    for rng in seeds(1500):
        members = [b'"jsonrpc":"2.0"', b'"id": ' + rng.choice([b"7", b'"a"', json_text(rng)])]
        body = b'{"pad":"%b",%b}' % (b"x" * rng.choice([0, 480, 2000]), json_text(rng, "<members>"))
        members += rng.choice([[b'"method":"m"', b'"params":' + body], [b'"result":' + body]])
        data = b"{%b}" % b",".join(rng.sample(members, rng.choice([2, len(members)])))
        if rng.random() < 0.3:
            data = mutated(rng, data, JSON_NOISE)
        found = jsonrpc.salvage_id(data)
        try:
            message = jsonrpc.parse(data)
        except Refused:
            continue
        assert jsonrpc.parse(jsonrpc.encode(message)) == message, data
        assert found in (None, getattr(message, "id", None)), data
        salvaged += found is not None
    assert salvaged > 100


def test_headers_mirror_any_arguments_of_any_tool_and_a_changed_one_is_refused():
    marked = {name: {"type": "string", "x-mcp-header": name} for name in "ab"}
    usual = {
        "inputSchema": {"properties": {"a": marked["a"], "c": {"properties": {"b": marked["b"]}}}}
    }
    values = [
        "=?base64?YQ==?=",
        "=?base64?",
        " a",
        "é",
        "a\r\nb: c",
        Decimal("1E+30"),
        Decimal("0.10"),
    ]
    for rng in seeds(1000):
        tool = altered(rng, usual) if rng.random() < 0.5 else usual
        params = altered(rng, {"name": "t", "arguments": {"a": "x", "c": {"b": 1}}}, values)
        if not (type(tool) is type(params) is dict) or "\\ud800" in repr(params):
            continue
        headers.are_well_declared(tool)
        request = jsonrpc.RpcRequest(1, "tools/call", params)
        sent = headers.mirror(request, tool)
        assert all(re.fullmatch(r"([!-~]([ -~]*[!-~])?)?", it) for it in sent.values())

        def check(sent, request=request, tool=tool):
            headers.check_standard(sent, request, required=True)
            headers.check_parameters(sent, request.params, tool, required=True)

        check(sent)
        name = rng.choice(list(sent))
        at = rng.randint(0, len(sent[name]))
        with pytest.raises(Refused):
            check(sent | {name: sent[name][:at] + rng.choice("z7é\0?") + sent[name][at:]})
