"""Keeps long work from holding up the event loop, on which every caller's calls take turns."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


async def off_loop_if(is_long: bool, work: Callable[[], T]) -> T:
    """Do long work in a thread. For short work, the hop would take longer than the work."""
    return await asyncio.to_thread(work) if is_long else work()


async def in_turns(items: Sequence[T], size: int) -> AsyncIterator[Sequence[T]]:
    """For work that must stay on the loop: some items at a time, with others' turns in between."""
    for start in range(0, len(items), size):
        if start:
            await give_way()
        yield items[start : start + size]


async def give_way() -> None:
    """A call takes several turns of the loop, and another process needs time to take a lock."""
    await asyncio.sleep(0.001)
