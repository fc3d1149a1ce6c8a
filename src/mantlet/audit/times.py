"""Reads times as people write them, and as Mantlet shows them."""

import re
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_AGO = re.compile(r"([0-9]+) ?([smhd])(?: ago)?|now", re.IGNORECASE)
_CLOCK_FIRST = re.compile(r"([0-9]{1,2}:[0-9:.]+Z?)(?:\s+([0-9]{4}-[0-9-]+))?")  # as in a row
_CLOCK = re.compile(r"[T ]([0-9:]+)([.,])?")
_DAY, _TICK = timedelta(days=1), timedelta(microseconds=1)
_LENGTHS = {2: timedelta(hours=1), 4: timedelta(minutes=1), 6: timedelta(seconds=1)}
"""How long a time lasts, by the digits of its clock."""


class _Named(NamedTuple):
    first: datetime
    last: datetime
    day: date | None = None
    """Its date, if it has one written in it."""
    is_bare: bool = False
    """It is a time of day alone."""


def moment(text: str) -> datetime:
    """When a time begins, in UTC. Raises `ValueError`."""
    return _named(text, None).first


def stretch(since: str | None, until: str | None) -> tuple[datetime | None, datetime | None]:
    """From the start of one time to the end of the other. Raises `ValueError`.

    A time of day alone takes the other's date. Otherwise it is today's, or for `since`
    yesterday's if that is nearer than one still to come.
    """
    now = datetime.now(UTC)
    end = _named(until, None) if until else None
    if not since:
        return None, end and end.last
    start = _named(since, end and end.day)
    first = start.first
    if start.is_bare and not (end and end.day) and first - now > _DAY / 2:
        first -= _DAY
    if until and end and end.is_bare and (start.day or start.is_bare):
        end = _named(until, first.date())
        if end.last < first <= now and end.first + _DAY <= now + _DAY / 24:  # across midnight
            return first, end.last + _DAY
    return first, end and end.last


def _named(text: str, day: date | None) -> _Named:
    now, text = datetime.now(UTC), text.strip().upper().removesuffix("UTC").strip()
    try:
        if ago := _AGO.fullmatch(text):
            then = now - timedelta(**{_UNITS[ago[2].lower()]: int(ago[1])}) if ago[1] else now
            return _Named(then, then)
        if turned := _CLOCK_FIRST.fullmatch(text):
            text = f"{turned[2] or day or now.date()}T{turned[1]}"
        text = re.sub(r"[T\s]+([0-9]+):", lambda hour: f"T{hour[1]:0>2}:", text, count=1)
        first = datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise ValueError(
            "give a time such as 2026-07-28, 2026-07-28T09:30 or 09:30, or how long ago: 30s, "
            "15m, 2h, 7d"
        ) from None
    length = _DAY
    if clock := _CLOCK.search(text):
        length = _TICK if clock[2] else _LENGTHS.get(len(clock[1].replace(":", "")), _TICK)
    try:
        first = first.astimezone(UTC) if first.tzinfo else first.replace(tzinfo=UTC)
        last = first + (length - _TICK)
    except OverflowError:
        raise ValueError("give a time in the years 1 to 9999, in UTC") from None
    is_bare = turned is not None and not turned[2]
    return _Named(first, last, None if is_bare else first.date(), is_bare)
