"""What the audit log holds of a call that is cancelled, or whose arguments take a shortcut."""

import asyncio
import contextlib
import itertools
import json
from unittest import mock

import pytest

from mantlet.config import load
from mantlet.gateway import setup
from mantlet.mcp_calls import new_request, run_call
from mantlet.model import Caller, Refused, Resource
from tests.support.configs import write_config

TOOL = {"name": "echo", "inputSchema": {}}


@contextlib.asynccontextmanager
async def gateway(folder, **settings):
    limits = {"calls_per_minute": 10**6, "identical_calls": 10**6}
    servers = {"one": {"command": ["unused"], "pin": False}}
    config = load(write_config(folder, servers, state="state", limits=limits, **settings))
    async with setup.running(config, one_client=False) as built:
        yield built


def new_call(**arguments):
    params = {"name": "echo", "arguments": arguments}
    return new_request(Caller("user", "user"), "one", "tools/call", "echo", params, TOOL)


async def records_of(store, call):
    rows = await store.read(lambda tx: tx.execute("SELECT record FROM audit ORDER BY seq"))
    return [it for it in (json.loads(text) for (text,) in rows) if it.get("id") == call.id]


@pytest.mark.parametrize("wait", ["a crowd", "the disk", "a large result"])
async def test_a_call_is_cancelled_at_each_of_its_waits(tmp_path, monkeypatch, wait):
    async def forward(_):
        forwarded.append(call.id)
        return {"content": [], "text": "word " * (8000 if wait == "a large result" else 1)}

    async def cancelled_at(step):
        """The cancellation comes while the call waits for the `step`th time."""
        task, waits = asyncio.create_task(run_call(built.engine, call, forward)), []
        while not task.done() and len(waits) < step:
            await asyncio.sleep(0)
            if task._fut_waiter is not None and task._fut_waiter not in waits:
                waits.append(task._fut_waiter)
        was_running = task.cancel("enough")
        if was_running:
            with pytest.raises(asyncio.CancelledError, match="enough") as raised:
                await task
            assert raised.type is asyncio.CancelledError
        return was_running

    async def to_thread(work):  # a real thread might be done before anyone waits for it
        await asyncio.sleep(0.001)
        return work()

    if wait == "a large result":
        stand_in = mock.Mock(to_thread=to_thread, sleep=asyncio.sleep)
        monkeypatch.setattr("mantlet.system.threads.asyncio", stand_in)
    forwarded, stories = [], set()
    async with gateway(tmp_path, audit={"fsync": wait == "the disk"}) as built:
        built.engine._checks.limits.under_way += wait == "a crowd"
        for step in itertools.count(1):
            call = new_call()
            if not await cancelled_at(step):
                break
            records = await records_of(built.store, call)
            stories.add(
                (call.id in forwarded, *(it.get("outcome") or it["status"] for it in records))
            )
    unsent, unread = (False, "allow", "cancelled"), (True, "allow", "cancelled")
    assert stories == ({unread} if wait == "a large result" else {unsent, (True, "allow", "ok")})


async def test_a_small_number_that_a_pattern_finds_is_masked_in_the_record(tmp_path):
    async with gateway(tmp_path, dlp={"patterns": {"staff": r"\b7\d{4}\b"}}) as built:
        await built.engine.admit(call := new_call(who=71234, count=5))
        [record] = await records_of(built.store, call)
    assert record["arguments"] == {"who": "<REDACTED_STAFF_MASKED>", "count": 5}


async def test_a_private_value_in_what_a_call_touches_is_masked_in_the_record(tmp_path):
    recorded_as = {
        "/srv/notes.md": "/srv/notes.md",
        "/srv/résumé.md": "/srv/résumé.md",
        "/srv/ada@corp.io/a.md": "/srv/<REDACTED_EMAIL_MASKED>/a.md",
        "71234": "<REDACTED_STAFF_MASKED>",
        "/srv/\udcff": "/srv/\\udcff",
    }
    async with gateway(tmp_path, dlp={"patterns": {"staff": r"^7\d{4}$"}}) as built:
        for name, expected in recorded_as.items():
            touched = [Resource("file", "/srv", "read"), Resource("file", name, "write")]
            await built.engine.reject(call := new_call(), Refused("path.invalid", "no."), touched)
            [record] = await records_of(built.store, call)
            assert record["resources"] == [
                {"kind": "file", "name": "/srv", "action": "read"},
                {"kind": "file", "name": expected, "action": "write"},
            ]
