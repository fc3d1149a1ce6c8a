"""One message: its size, its depth and its numbers."""

from mantlet.config.limits import Limits
from mantlet.protocol import batch, crowding, framing, strict
from tests.bounds.gateways import accepted, over_stdio
from tests.bounds.rows import row

MESSAGE_BYTES = "config.limits:Limits().message_bytes"


def ping(size):
    empty = b'{"jsonrpc":"2.0","id":"large","method":"ping","params":{"pad":"%b"}}'
    return empty % (b"x" * (size - len(empty % b"")))


@row("Bytes of a client's message over stdio", MESSAGE_BYTES)
def from_a_client(size):
    with over_stdio() as client:
        client.send_line(ping(size))
        return accepted(client.reply_to("large"))


@row("Bytes of a server's message", MESSAGE_BYTES)
def from_a_server(size):
    empty = '{"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": ""}]}}'
    with over_stdio() as client:  # which numbers its first requests to the server with one digit
        params = {"name": "large", "arguments": {"size": size - len(empty)}}
        return accepted(client.request("tools/call", params))


@row("Bytes of an event from an HTTP server", MESSAGE_BYTES)
def in_an_event(size):
    [data] = framing.Events(Limits().message_bytes).feed(framing.event(ping(size)))
    return not isinstance(data, framing.Oversized)


@row("Values in a message, counted as commas and opening brackets", "protocol.crowding:MAX_VALUES")
def values(count):
    return crowding.check(b'["a,b"' + b",0" * (count - 1) + b"]", Limits().message_bytes) is None


@row("Messages in a batch", "protocol.batch:MAX_ELEMENTS")
def batched(count):
    return len(batch.parse(b"[%b]" % b",".join([ping(0)] * count))) == count


@row("Characters of an event's id")
def event_id(size):
    events = framing.Events(Limits().message_bytes)
    events.feed(b"id: %b\n\n" % (b"x" * size))
    return events.last_id == "x" * size


@row("Levels of nesting", "protocol.strict:MAX_DEPTH")
def depth(levels):
    return strict.loads(b"[" * levels + b"1" + b"]" * levels)


@row("Digits of an integer")
def digits(count):
    return strict.loads(b"9" * count)


@row("Exponent of a number")
def exponent(power):
    return strict.loads(b"1e%d" % power)


@row("Negative exponent of a number", "wire.strict:-_SMALLEST_EXPONENT - 1")
def negative_exponent(power):
    return strict.loads(b"1e-%d" % power)
