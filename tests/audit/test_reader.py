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
