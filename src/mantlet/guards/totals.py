"""What adds up over the values of one argument, however many checks they are spread over."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mantlet.model import Refused

MAX_STEPS = 100_000

_taken: ContextVar[dict[str, int] | None] = ContextVar("taken", default=None)
_aliases: ContextVar[list[str] | None] = ContextVar("aliases", default=None)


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


def count(steps: int) -> None:
    add_up("path.invalid", "steps in its paths", steps, MAX_STEPS)


@contextmanager
def other_names_written() -> Iterator[list[str]]:
    """Gathers the names that lead through links to a written file. A resource has only the real."""
    aliases: list[str] = []
    token = _aliases.set(aliases)
    try:
        yield aliases
    finally:
        _aliases.reset(token)


def note_written(aliases: list[str]) -> None:
    if aliases and (noted := _aliases.get()) is not None:
        noted += aliases
