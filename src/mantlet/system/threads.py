"""Keeps long work from holding up the event loop, on which every caller's calls take turns."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

HUGE_BYTES = 2 << 20
"""Parsing or serializing this much holds the interpreter's lock for milliseconds at a stretch."""
_PAUSE_SECONDS = 0.002
"""Enough for a small call to get from its client to its server and back."""
_FREED_AT_ONCE = 32_768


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
    await asyncio.sleep(_PAUSE_SECONDS / 2)


def pause_after(size: int) -> None:
    """In a thread, after a step on so many bytes during which the lock could not be taken from it.

    A small call gives up that lock many times. Without a pause, it would wait for one such step
    each time, and so for all of them.
    """
    if size > HUGE_BYTES:
        time.sleep(_PAUSE_SECONDS)


def empty_in_steps(*containers: list[Any] | dict[Any, Any] | set[Any]) -> None:
    """In a thread. To free a great many objects at once would hold the interpreter's lock."""
    for container in containers:
        take = container.popitem if isinstance(container, dict) else container.pop
        for _ in range(len(container) - _FREED_AT_ONCE):
            take()
        container.clear()
