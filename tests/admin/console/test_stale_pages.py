"""A button on a page that has been open for a while acts only on what the page shows."""

import re

import pytest

from tests.engine.desk import CALLER, HELD, desk_in
from tests.engine.test_conversations import agent_in

CHANGED = "has changed since it was shown"


@pytest.fixture
async def desk(tmp_path, state_folder):
    async with desk_in(tmp_path, str(state_folder), limits={"identical_calls": 1000}) as desk:
        yield desk


async def press(visitor, change, form=None):
    return await visitor.submit("callers", **form or await visitor.form("callers"), change=change)


async def test_ending_the_alerts_lifts_no_later_suspension(desk, visit):
    for id in range(20):
        await desk.call("look", id=id)
    visitor = await visit()
    assert "End the alerts" in await visitor.read("callers")
    form = await visitor.form("callers")
    await desk.callers.suspend(CALLER.id, "grace")
    assert CHANGED in await press(visitor, "restore", form)
    assert await desk.call("look") == "anomaly.suspended"
    assert "Restored" in await press(visitor, "restore")
    assert await desk.call("look") == "ok"


async def test_restoring_lifts_no_second_suspension_that_reads_the_same(desk, visit):
    await desk.call("look")
    await desk.callers.suspend(CALLER.id, "grace")
    visitor = await visit()
    form = await visitor.form("callers")
    await desk.callers.restore(CALLER.id, "grace")
    await desk.callers.suspend(CALLER.id, "grace")
    assert CHANGED in await press(visitor, "restore", form)


@pytest.mark.parametrize("seen", [["page"], ["page", "notes"]])
async def test_clearing_spares_what_has_been_read_since(desk, visit, seen):
    for tool in seen:
        await desk.call(tool)
    visitor = await visit()
    form = await visitor.form("callers")
    await desk.call("notes")
    assert CHANGED in await press(visitor, "reset", form)
    assert await desk.send() == HELD


async def test_other_calls_do_not_make_a_page_stale(desk, visit):
    await desk.read_both()
    visitor = await visit()
    form = await visitor.form("callers")
    await desk.call("look")
    assert "Cleared the labels" in await press(visitor, "reset", form)
    assert await desk.send() == "ok"
    await desk.call("notes")
    assert "Suspended local" in await press(visitor, "suspend", form)


async def test_one_conversation_is_cleared_as_it_was_shown(tmp_path, state_folder, visit):
    async def first_form():
        text = (await visitor.read("callers")).partition("Clear this conversation")[0]
        return dict(re.findall(r'hidden" name="([^"]*)" value="([^"]*)"', text))

    async with agent_in(tmp_path, str(state_folder)) as agent:
        for name in ("first", "second"):
            await agent.taint(name)
        visitor = await visit()
        form = await first_form()
        await agent.own("second", "notes")
        assert CHANGED in await press(visitor, "reset", form)
        assert "the conversation second" in await press(visitor, "reset", await first_form())
        assert await agent.sends("first", "second") == [HELD, "ok"]
