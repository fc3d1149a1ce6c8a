"""An amount over the last minute, in bounded space whatever the limit.

Amounts that come close together share a bucket, which lasts until a minute after the latest of
them. So a window can count an amount for a little too long, but never forgets one early.
"""

Window = list[int]
"""Each bucket's time in milliseconds and then its amount, oldest first."""

MINUTE = 60_000
_SLOT = 5_000
"""A bucket stays within one such stretch of the clock."""
_PARTS = 16
"""A bucket is closed once it holds this part of the limit, so a limit up to this is exact."""
_LONGEST = 2 * (_PARTS + MINUTE // _SLOT + 2)
"""Reached only where processes with different limits share a window."""


def is_over(window: Window, now: int) -> bool:
    """Whether nothing in it counts. A clock that is set far back must not lock a caller out."""
    return not window or abs(now - window[-2]) >= MINUTE


def wait(window: Window, limit: int, now: int) -> int:
    """The milliseconds until it holds less than `limit`; 0 if it does now."""
    total = sum(window[1::2])
    if total < limit or is_over(window, now):
        return 0
    at = 0
    while (total := total - window[at + 1]) >= limit:
        at += 2
    return max(0, window[at] + MINUTE - now)


def add(window: Window, amount: int, limit: int, now: int) -> None:
    if is_over(window, now):
        window[:] = now, amount
        return
    while window[0] + MINUTE <= now:
        del window[:2]
    now = max(now, window[-2])  # replicas' clocks differ
    is_open = window[-2] // _SLOT == now // _SLOT and window[-1] * _PARTS < limit
    if is_open or len(window) >= _LONGEST:
        window[-2] = now
        window[-1] += amount
    else:
        window += now, amount
