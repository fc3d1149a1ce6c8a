import asyncio
import json
import os
from contextlib import nullcontext

import pytest

from mantlet.gateway.parsing import LineReader, parsed
from mantlet.model import Refused
from mantlet.protocol import crowding, strict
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


async def test_a_failure_of_the_parser_refuses_that_line_alone(monkeypatch):
    def loads(data):
        if b"fail" in data:
            raise MemoryError
        return json.loads(data)

    def send():
        lines = [json.dumps({"jsonrpc": "2.0", "method": it}) for it in ("fail", "a")]
        write_fully(sink, "\n".join([lines[0].ljust(200_000), *lines]).encode())
        os.close(sink)

    monkeypatch.setattr(strict, "loads", loads)
    source, sink = os.pipe()
    seen = []
    reader = LineReader(
        source, 10**6, lambda it: seen.append(it.method), lambda _, why: seen.append(why.rule)
    )
    await asyncio.gather(asyncio.to_thread(send), reader.ended.wait())
    assert seen == ["policy.check_failed", "policy.check_failed", "a"]


@pytest.mark.parametrize(
    ("value", "limit", "passes"),
    [
        ([0] * 900, 10**6, True),
        ([0] * 1000, 10**6, False),
        ([0] * 1000, 1 << 25, True),
        ([{}] * 500, 10**6, False),
        ([10**600] * 2, 10**6, False),
        ([10**90] * 900, 10**6, True),
        (['",[{' * 1000, "1" * 2000, ""], 10**6, True),
        (["\\", '\\"', "", *[0] * 1000, "a"], 10**6, False),
    ],
    ids=lambda it: str(it)[:12],
)
async def test_values_are_bounded_but_not_what_stands_in_strings(monkeypatch, value, limit, passes):
    monkeypatch.setattr(crowding, "MAX_VALUES", 1000)
    data = json.dumps({"jsonrpc": "2.0", "method": "a", "params": {"a": value}}).encode()
    with nullcontext() if passes else pytest.raises(Refused, match="more than 1000 values"):
        assert (await parsed(data, limit, batches=False)).params == {"a": value}
