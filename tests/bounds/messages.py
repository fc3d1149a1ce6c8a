"""One message: its size, its depth and its numbers."""

from mantlet.config.limits import Limits
from mantlet.protocol import batch, crowding, framing, strict
from tests.bounds.gateways import accepted, over_stdio
from tests.bounds.rows import row

MESSAGE_BYTES = "config.limits:Limits().message_bytes"


def ping(size):
    empty = b'{"jsonrpc":"2.0","id":"large","method":"ping","params":{"pad":"%b"}}'
    return empty % (b"x" * (size - len(empty % b"")))


@row(
    "Message",
    "Bytes of a client's message over stdio",
    MESSAGE_BYTES,
    "wire.too_large",
    key="limits.message_bytes",
)
def from_a_client(size):
    with over_stdio() as client:
        client.send_line(ping(size))
        return accepted(client.reply_to("large"))


@row(
    "Message",
    "Bytes of a server's message",
    MESSAGE_BYTES,
    "wire.too_large",
    key="limits.message_bytes",
)
def from_a_server(size):
    empty = '{"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": ""}]}}'
    with over_stdio() as client:  # which numbers its first requests to the server with one digit
        params = {"name": "large", "arguments": {"size": size - len(empty)}}
        return accepted(client.request("tools/call", params))


@row(
    "Message",
    "Bytes of an event from an HTTP server",
    MESSAGE_BYTES,
    "As for a server's message",
    key="limits.message_bytes",
)
def in_an_event(size):
    [data] = framing.Events(Limits().message_bytes).feed(framing.event(ping(size)))
    return not isinstance(data, framing.Oversized)


@row(
    "Message",
    "Values in a message, counted as commas and opening brackets",
    "protocol.crowding:MAX_VALUES",
    "wire.too_large",
)
def values(count):
    return crowding.check(b'["a,b"' + b",0" * (count - 1) + b"]", Limits().message_bytes) is None


@row("Message", "Messages in a batch", "protocol.batch:MAX_ELEMENTS", "wire.batch")
def batched(count):
    return len(batch.parse(b"[%b]" % b",".join([ping(0)] * count))) == count


@row("Message", "Characters of an event's id", 1024, "The id is ignored")
def event_id(size):
    events = framing.Events(Limits().message_bytes)
    events.feed(b"id: %b\n\n" % (b"x" * size))
    return events.last_id == "x" * size


@row("Message", "Levels of nesting", "protocol.strict:MAX_DEPTH", "wire.too_deep")
def depth(levels):
    return strict.loads(b"[" * levels + b"1" + b"]" * levels)


@row("Message", "Digits of an integer", 4300, "wire.number")
def digits(count):
    return strict.loads(b"9" * count)


@row("Message", "Exponent of a number", 308, "`wire.number`, as for any that overflows a double")
def exponent(power):
    return strict.loads(b"1e%d" % power)


@row(
    "Message",
    "Negative exponent of a number",
    "protocol.strict:-_SMALLEST_EXPONENT - 1",
    "wire.number",
)
def negative_exponent(power):
    return strict.loads(b"1e-%d" % power)
