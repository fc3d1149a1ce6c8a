import asyncio
import json
import os

from mantlet.relay.parsing import LineReader
from mantlet.system.pipes import write_fully


async def test_large_and_small_messages_keep_their_order_to_the_end():
    def line(method, size):
        return json.dumps({"jsonrpc": "2.0", "method": method, "params": {"a": "x" * size}})

    def send():
        lines = line("a", 1), line("b", 300_000), line("c", 1), "x" * 300_000, line("d", 200_000)
        write_fully(sink, "\n".join(lines).encode())
        os.close(sink)

    source, sink = os.pipe()
    seen = []
    reader = LineReader(
        source, 10**6, lambda it: seen.append(it.method), lambda _, why: seen.append(why.rule)
    )
    await asyncio.gather(asyncio.to_thread(send), reader.ended.wait())
    assert seen == ["a", "b", "c", "wire.malformed", "d"]
