import pytest

from mantlet.audit import reader
from mantlet.audit.verify import verify


@pytest.mark.parametrize("count", [1, 256, 257, 513])
async def test_pages_miss_and_repeat_nothing(store, log, export, count):
    for number in range(count):
        await log.append("note", {"number": number})
    assert verify(await export())["local"].seq == count
    assert [entry["number"] for entry in await reader.latest(store, 999)] == list(range(count))


async def test_an_export_ends_although_the_log_grows(store, log):
    for _ in range(300):
        await log.append("note", {})
    read = 0
    async for page in reader.pages(store):
        read += len(page)
        await log.append("note", {})
    assert read == 300


async def test_calls_are_joined_with_their_results_on_every_chain(store, log):
    for chain, event, fields in [
        ("one", "decision", {"id": "old", "outcome": "allow"}),
        ("one", "decision", {"id": "slow", "outcome": "allow"}),
        ("two", "decision", {"id": "lost", "outcome": "allow"}),
        ("one", "decision", {"id": "denied", "outcome": "deny"}),
        ("one", "result", {"id": "slow", "status": "ok"}),
        ("one", "result", {"id": "old", "status": "error"}),
    ]:
        store.replica = chain
        await log.append(event, fields)
    statuses = [(entry["id"], entry["status"]) for entry in await reader.latest(store, 3)]
    assert statuses == [("slow", "ok"), ("lost", "unknown"), ("denied", None)]


async def test_calls_are_found_by_the_start_of_their_id(store, log):
    for call in ("ab", "abc", "abd", "x"):
        await log.append("decision", {"id": call, "outcome": "allow", "about": {"id": "zz"}})
    await log.append("result", {"id": "abc", "status": "ok"})

    async def ids(prefix):
        return [entry["id"] for entry in await reader.calls(store, prefix, 2)]

    assert await ids("a") == ["abd", "abc"]
    assert await ids("ab") == ["ab"]
    assert await ids("zz") == await ids('"\udcff') == []
    assert (await reader.calls(store, "abc", 2))[0]["status"] == "ok"


async def test_the_latest_refusal_may_come_after_admission(store, log):
    assert await reader.latest_refusal(store) is None
    for call, outcome in [("denied", "deny"), ("held", "hold"), ("late", "allow")]:
        await log.append("decision", {"id": call, "outcome": outcome})
    await log.append("policy", {})
    assert (await reader.latest_refusal(store))["id"] == "held"
    await log.append("result", {"id": "late", "status": "refused"})
    assert (await reader.latest_refusal(store))["id"] == "late"
