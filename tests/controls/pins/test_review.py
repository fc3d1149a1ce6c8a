import asyncio
import contextlib

import pytest

from mantlet.audit import AuditLog
from mantlet.controls.pins import PinLedger
from mantlet.controls.pins.entry import matches
from mantlet.controls.pins.review import PinReviewer, ServerOffer
from mantlet.controls.pins.rows import PinGroup
from mantlet.model import SetupError
from mantlet.store import open_store


@contextlib.asynccontextmanager
async def opened(folder):
    with contextlib.closing(open_store(str(folder))) as store:
        audit = await AuditLog.open(store)
        yield PinReviewer(store, audit, ["s", "t"]), PinLedger(store, audit)


def offer(name, server="s", **more):
    return ServerOffer(
        PinGroup("scope", server, "tool"), {name: {"name": name, **more}}, whole=True
    )


async def test_of_two_first_uses_at_once_one_is_trusted(state_folder):
    async with opened(state_folder) as (one, pins), opened(state_folder) as (other, _):
        withheld = await asyncio.gather(one.withheld(offer("a")), other.withheld(offer("b")))
        assert sorted(map(len, withheld)) == [0, 1]
        assert sorted(it.status for it in await pins.entries("scope")) == ["new", "pinned"]


async def test_only_what_was_shown_is_accepted(state_folder):
    async with opened(state_folder) as (reviewer, pins):
        await reviewer.withheld(offer("a"))
        shown = (await reviewer.withheld(offer("a", title="Shown")))["a"]
        await reviewer.withheld(offer("a", title="Swapped"))
        with pytest.raises(SetupError, match="since it was shown"):
            await pins.accept(shown, by="reviewer")
        assert await reviewer.withheld(offer("a", title="Swapped"))


@pytest.mark.parametrize(("name", "refused"), [("get_mai1", True), ("Get-Mail", False)])
async def test_the_later_of_two_look_alikes_is_withheld(state_folder, name, refused):
    async with opened(state_folder) as (reviewer, _):
        await reviewer.withheld(offer("get_mail", "t"))
        assert bool(await reviewer.withheld(offer(name))) == refused
        assert not await reviewer.withheld(offer("get_mail", "t"))


@pytest.mark.parametrize(
    ("pinned", "offered", "same"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, True),
        ({"a": 1}, {"a": True}, False),
        ({}, {"execution": {"taskSupport": "optional"}}, True),
        ({}, {"execution": {"taskSupport": "Obey me."}}, False),
        ({"outputSchema": {"type": "array"}}, {}, True),
        ({"outputSchema": {"type": "object"}}, {}, False),
        ({}, {"outputSchema": {"type": "array"}}, False),
    ],
)
def test_only_a_generations_own_differences_are_ignored(pinned, offered, same):
    assert matches(pinned, offered) == same
