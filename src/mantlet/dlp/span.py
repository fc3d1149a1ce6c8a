"""Where a private value stands."""

from msgspec import Struct


class Span(Struct, frozen=True):
    """`text[start:end]` is a value of this kind."""

    kind: str
    start: int
    end: int
