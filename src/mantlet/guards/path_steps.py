"""One budget for all the paths of a list, however many checks they are spread over."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mantlet.model import Refused

MAX_STEPS = 100_000

_taken: ContextVar[int | None] = ContextVar("path_steps", default=None)


@contextmanager
def counted_together() -> Iterator[None]:
    """A list within a list draws on the outer one's budget."""
    outermost = _taken.set(0) if _taken.get() is None else None
    try:
        yield
    finally:
        if outermost is not None:
            _taken.reset(outermost)


def count(steps: int) -> None:
    if (taken := _taken.get()) is not None:
        _taken.set(taken + steps)
        if taken + steps > MAX_STEPS:
            raise Refused(
                "path.invalid",
                f"the paths have more than {MAX_STEPS} steps together. Send fewer at a time.",
            )
