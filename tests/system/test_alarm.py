import asyncio

from mantlet.system.alarm import Alarm


async def test_each_wait_ends_in_its_own_turn_unless_it_is_forgotten():
    alarm = Alarm()
    late, forgotten, second, first, never = map(alarm.future, (60, 0.005, 0.02, 0.001, None))
    alarm.forget(forgotten)
    async with asyncio.timeout(5):
        await second
    assert [it.done() for it in (first, forgotten, late, never)] == [True, False, False, False]
