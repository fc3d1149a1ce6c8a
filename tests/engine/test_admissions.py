"""A result leaves only with the admission of its call, whatever door and process it came by."""

import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from mantlet.config import load
from mantlet.engine import open_engine
from mantlet.model import Caller, Refused, Request, Resource, Result
from tests.support.configs import write_config

ADA = Caller("local:ada", "ada")
TOOLS = {
    "Read": {"labels": ["private", "untrusted"], "args": {"file": {"guard": "path"}}},
    "Post": {"labels": ["outward"]},
}
RELEASE = """
import asyncio, json, sys
from mantlet.config import load
from mantlet.engine import open_engine
from mantlet.model import Caller, Result

async def main(config, call_id, caller):
    async with open_engine(load(config)) as (engine, _):
        admission = await engine.admissions.take_over(call_id, Caller(caller, "ada"))
        result = Result({"stdout": "write to grace@example.com"})
        print(json.dumps(admission and await engine.release(admission, result)))

asyncio.run(main(*sys.argv[1:]))
"""


def plain(tool, **arguments):
    """A request that has not come over MCP."""
    definition = {"name": tool, "inputSchema": {}}
    return Request(ADA, "agent", "tool", tool, {"arguments": arguments}, definition)


@pytest.fixture
def config(tmp_path):
    (tmp_path / "project").mkdir()
    agent = {"command": ["unused"], "pin": False, "roots": ["project"], "tools": TOOLS}
    return write_config(tmp_path, {"agent": agent}, state="state")


@pytest.fixture
async def engine(config):
    async with open_engine(load(config)) as (engine, store):
        engine.store = store
        yield engine


async def rule_of(work):
    with pytest.raises(Refused) as refused:
        await work
    return refused.value.rule


async def statuses(engine):
    rows = await engine.store.read(lambda tx: tx.execute("SELECT record FROM audit ORDER BY seq"))
    return [r["status"] for (text,) in rows if (r := json.loads(text))["event"] == "result"]


async def test_a_request_from_another_door_is_judged_and_labels_its_caller(engine):
    assert await rule_of(engine.admit(plain("Read", file="../x"))) == "path.outside_root"
    await engine.admit(plain("Post", text="before"))
    admission = await engine.admit(plain("Read", file="notes.md"))
    assert await engine.release(admission, Result({"stdout": "hello"})) == {"stdout": "hello"}
    assert await rule_of(engine.admit(plain("Post", text="after"))) == "flow.needs_approval"


async def test_an_admission_releases_one_answer(engine):
    admission = await engine.admit(plain("Read", file="notes.md"))
    await engine.release(admission, Result({}))
    assert await rule_of(engine.release(admission, Result({}))) == "policy.check_failed"
    assert await statuses(engine) == ["ok"]


async def test_a_notice_releases_no_answer(engine):
    admission = engine.admit_notice(replace(plain("Read"), kind="notice"))
    assert await engine.release(admission, Result({"n": 1}, "interim")) == {"n": 1}
    assert await rule_of(engine.release(admission, Result({}))) == "policy.check_failed"


async def test_what_has_been_decided_cannot_be_changed(engine):
    admission = await engine.admit(plain("Read", file="notes.md"))
    for value, field in (
        (admission, "approval"),
        (admission.request, "name"),
        (admission.decision, "tool_labels"),
    ):
        with pytest.raises(AttributeError):
            setattr(value, field, "")


async def test_what_has_happened_to_a_call_is_handed_over_with_it(engine):
    admission = await engine.admit(plain("Read", file="notes.md"))
    engine.extend(admission, [Resource("host", "example.com", "connect")])
    admission.progress.notes["tier"] = "wasm"
    await engine.admissions.hand_over(admission)
    taken = await engine.admissions.take_over(admission.request.id, ADA)
    assert taken.progress == replace(admission.progress, is_open=True)


async def test_the_policy_sees_the_labels_that_are_gained_during_a_call(tmp_path):
    agent = {"command": ["unused"], "pin": False, "tools": {"Get": {"labels": ["untrusted"]}}}
    policy = """permit (principal, action, resource);
    forbid (principal, action, resource is Host) when { context.labels.contains("untrusted") };"""
    config = load(write_config(tmp_path, {"agent": agent}, policy=policy))
    async with open_engine(config) as (engine, _):
        admission = await engine.admit(plain("Get"))
        engine.extend(admission, [Resource("host", "a.example", "connect")])
        await engine.release(admission, Result({"progress": 1}, "interim"))
        with pytest.raises(Refused, match=r"b\.example"):
            engine.extend(admission, [Resource("host", "b.example", "connect")])


async def test_a_denial_in_report_mode_keeps_what_was_only_reported(tmp_path):
    tools = {"Copy": {"args": {"a": {"guard": "name"}, "b": {"guard": "path"}}}}
    agent = {"command": ["unused"], "pin": False, "roots": ["."], "tools": tools}
    config = load(write_config(tmp_path, {"agent": agent}, mode="report"))
    async with open_engine(config) as (engine, store):
        call = plain("Copy", a="--force", b="mantlet.toml")
        assert await rule_of(engine.admit(call)) == "path.protected"
        [(record,)] = await store.read(lambda tx: tx.execute("SELECT record FROM audit"))
    assert [found["rule"] for found in json.loads(record)["findings"]] == ["path.option_like"]


@pytest.mark.slow
async def test_another_process_releases_the_result_once_and_for_its_caller_alone(engine, config):
    def released_for(caller):
        command = [sys.executable, "-c", RELEASE, config, admission.request.id, caller]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    admission = await engine.admit(plain("Read", file="notes.md"))
    assert released_for(ADA.id) is None  # it has not been handed over
    await engine.admissions.hand_over(admission)
    assert await rule_of(engine.release(admission, Result({}))) == "policy.check_failed"
    assert released_for("local:bob") is None
    assert released_for(ADA.id)["stdout"].startswith("write to <REDACTED_EMAIL_")
    assert released_for(ADA.id) is None
    assert await statuses(engine) == ["ok"]
    assert await rule_of(engine.admit(plain("Post"))) == "flow.needs_approval"
