"""Notices a caller that repeats itself and learns nothing.

An answer is *new* unless one of the last few different calls was the same and had the same
result. A new one starts the counts again. So a cycle is a loop, in whatever order its calls come,
while polling that shows a change, or reading a file between different edits, is none.
"""

from zlib import crc32

from msgspec import Struct

from mantlet.controls.limits import window
from mantlet.controls.limits.window import Window
from mantlet.model import Answer, Json, Request
from mantlet.protocol import strict

LONGEST_CYCLE = 8

_WATCHED = ("tool", "prompt", "resource")
"""Tools, prompts and resources. A task is polled until it ends, so its requests are left out."""


class RecentCalls(Struct, array_like=True):
    """Keyed by a checksum of the call. A collision can only cost its own caller a wait."""

    results: dict[int, tuple[int, int]] = {}
    """The checksum and the time of each call's last result, oldest first."""
    repeats: dict[int, Window] = {}
    """How often each has had that result, for those made since the last new answer."""


def wait(recent: RecentCalls, request: Request, limit: int, now: int) -> int:
    """The milliseconds until the call may be repeated; 0 if it may now."""
    if request.kind in _WATCHED:
        for key, repeats in recent.repeats.items():
            # In this order, so that a caller who is not looping pays for no checksum.
            if (left := window.wait(repeats, limit, now)) and key == _key(request):
                return left
    return 0


def note(recent: RecentCalls, request: Request, answer: Answer, limit: int, now: int) -> None:
    message = answer.message
    if request.kind not in _WATCHED or answer.status == "input_required":
        return
    key = _key(request)
    result = crc32(strict.dumps(_without(message, "_meta")) if "_meta" in message else answer.data)
    last, then = recent.results.pop(key, (None, now))
    recent.results[key] = result, now
    if result == last:
        window.add(recent.repeats.setdefault(key, [then, 1]), 1, limit, now)
        return
    recent.repeats = {key: [now, 1]}
    if len(recent.results) > LONGEST_CYCLE:
        del recent.results[next(iter(recent.results))]


def _key(request: Request) -> int:
    params = request.params
    if "_meta" in params or "requestState" in params:
        params = _without(params, "_meta", "requestState")
    return crc32(strict.canonical((request.server, request.method, request.name, params)))


def _without(message: Json, *keys: str) -> Json:
    return {key: value for key, value in message.items() if key not in keys}
