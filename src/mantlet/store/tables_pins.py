"""The tables of pinned definitions."""

PINS: tuple[str, ...] = ()
