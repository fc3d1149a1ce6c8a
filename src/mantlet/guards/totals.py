"""What adds up over the values of one argument, however many checks they are spread over."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec import Struct

from mantlet.model import Finding, Refused

MAX_STEPS = 100_000
_SHOWN = 200


class Writes(Struct):
    """What the guards have seen of an argument's writes, beyond what its resources say."""

    aliases: list[str] = []
    """The names that lead through links to a written file. A resource has only the real one."""
    changed: list[str] = []
    """What a command may change, or work in."""
    moved: list[str] = []
    """What a command may replace or take away, with all that is in it."""
    holds: list[Finding] = []
    """Why a person should see a value that its guard has accepted."""


_taken: ContextVar[dict[str, int] | None] = ContextVar("taken", default=None)
_writes: ContextVar[Writes | None] = ContextVar("writes", default=None)


@contextmanager
def counted_together() -> Iterator[None]:
    """A list within a list draws on the outer one's budget."""
    outermost = _taken.set({}) if _taken.get() is None else None
    try:
        yield
    finally:
        if outermost is not None:
            _taken.reset(outermost)


def add_up(rule: str, what: str, amount: int, limit: int) -> None:
    """Outside a list this does nothing: each guard bounds a single value itself."""
    if (taken := _taken.get()) is not None:
        taken[what] = taken.get(what, 0) + amount
        if taken[what] > limit:
            raise Refused(
                rule, f"the list has more than {limit} {what} in all. Send fewer at a time."
            )


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Within a list, a refusal says which path it is about."""
    try:
        yield
    except Refused as refused:
        if _taken.get() is None or not isinstance(path, str | os.PathLike):
            raise
        text = str(path)
        shown = text if len(text) <= _SHOWN else f"...{text[-_SHOWN:]}"
        message = f"for {shown!r}, {refused.message}"
        raise type(refused)(refused.rule, message, refused.detail) from None


def count(steps: int) -> None:
    add_up("path.invalid", "steps in its paths", steps, MAX_STEPS)


@contextmanager
def gathering_writes() -> Iterator[Writes]:
    token = _writes.set(writes := Writes())
    try:
        yield writes
    finally:
        _writes.reset(token)


def note_writes(
    *,
    aliases: Iterable[str] = (),
    changed: Iterable[str] = (),
    moved: Iterable[str] = (),
    holds: Iterable[Finding] = (),
) -> None:
    if (writes := _writes.get()) is not None:
        writes.aliases += aliases
        writes.changed += changed
        writes.moved += moved
        writes.holds += holds
