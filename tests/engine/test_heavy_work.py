"""Heavy work leaves the event loop and gives the same answers. Light work stays on it."""

import subprocess
import threading
from decimal import Decimal

import pytest

from mantlet.audit import AuditLog
from mantlet.config import load
from mantlet.controls.policy.stage import PolicyStage
from mantlet.dlp import restore
from mantlet.dlp.known import KnownValues
from mantlet.engine import open_engine
from mantlet.engine.arguments import GuardedArgument
from mantlet.guards.schema.guard import SchemaGuard
from mantlet.mcp_calls import new_request
from mantlet.model import Caller, Refused, Result
from tests.support.configs import write_config

CHOICES = [{"type": "number", "minimum": n, "maximum": n} for n in range(300)]
SCHEMA = {"properties": {"values": {"type": "array", "items": {"anyOf": CHOICES}}}}
GUARDS = {"shell": {"command": {"guard": "command"}}, "files": {"paths": {"guard": "path"}}}
GUARDS["files"]["paths"]["access"] = "read"


@pytest.fixture
async def call(tmp_path):
    """Makes a call, and returns the server's answer as the caller sees it."""
    (tmp_path / "files").mkdir()
    tools = {name: {"args": guards} for name, guards in GUARDS.items()}
    server = {"command": ["x"], "roots": ["files"], "tools": tools}
    policy = "permit (principal, action, resource);"
    config = load(write_config(tmp_path, {"s": server}, policy=policy))
    async with open_engine(config) as (engine, _):

        async def call(tool, answer="", **arguments):
            listed = {"name": tool, "inputSchema": SCHEMA}
            params = {"name": tool, "arguments": arguments}
            request = new_request(Caller("c", "c"), "s", "tools/call", tool, params, listed)
            admission = await engine.admit(request)
            return (await engine.release(admission, Result({"text": answer})))["text"]

        yield call


def watch(monkeypatch, owner, name):
    """For each call of that function, whether it was on the event loop."""
    real, on_loop = getattr(owner, name), []

    def watched(*arguments, **options):
        on_loop.append(threading.current_thread() is threading.main_thread())
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, watched)
    return on_loop


@pytest.mark.slow
async def test_a_heavy_schema_check_is_made_in_another_process(call, monkeypatch):
    started, explained = watch(monkeypatch, subprocess, "run"), SchemaGuard(SCHEMA)
    await call("numbers", values=[299] * 10)
    with pytest.raises(Refused, match=r"values\.0"):
        await call("numbers", values=[300])
    assert started == []

    await call("numbers", values=[Decimal("299.0")] * 900)  # small enough to start on the loop
    wrong = [*[299] * 3000, Decimal("299.00000000000000000001")]
    with pytest.raises(Refused) as apart:
        await call("numbers", values=wrong)
    with pytest.raises(Refused) as here:
        explained.check({"values": wrong})
    assert (apart.value.rule, apart.value.message) == (here.value.rule, here.value.message)
    assert started == [False, False]


async def test_a_process_that_fails_refuses_and_one_that_cannot_start_is_done_without(
    call, monkeypatch
):
    monkeypatch.setattr("mantlet.guards.schema.apart._START", "raise SystemExit(3)")
    with pytest.raises(Refused) as refused:
        await call("numbers", values=[299] * 3000)
    assert refused.value.rule == "policy.check_failed"
    monkeypatch.setattr("sys.executable", "/nonexistent/python")
    await call("numbers", values=[299] * 3000)
    with pytest.raises(Refused, match="input schema"):
        await call("numbers", values=[300] * 3000)


@pytest.mark.parametrize(
    ("owner", "name", "tool", "arguments"),
    [
        (AuditLog, "digest", "store", lambda count: {"data": "word " * 200 * count}),
        (GuardedArgument, "labels", "shell", lambda count: {"command": "ls " + "a" * 50 * count}),
        (PolicyStage, "check", "files", lambda count: {"paths": list(map(str, range(count)))}),
    ],
)
async def test_only_large_work_goes_to_a_thread(call, monkeypatch, owner, name, tool, arguments):
    monkeypatch.setattr(GuardedArgument, "labels", lambda *_: ())  # the real one is a generator
    on_loop = watch(monkeypatch, owner, name)
    await call(tool, **arguments(1))
    assert set(on_loop) == {True}
    on_loop.clear()
    await call(tool, **arguments(100))
    assert set(on_loop) == {False}


async def test_many_tokens_are_restored_in_a_thread(call, monkeypatch):
    given = (await call("read", " ".join(f"a{n}@corp.example" for n in range(400)))).split()
    on_loop = watch(monkeypatch, restore, "restored")
    sought = watch(monkeypatch, KnownValues, "within")
    assert await call("store", "a7@corp.example", data=given[:1]) == given[7]
    assert await call("store", "a7@corp.example", data=given) == given[7]
    assert on_loop == [True, False]
    assert sought[-1] is False  # the answer is small, but each of the values is sought in it
