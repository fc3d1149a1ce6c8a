"""Finds private data in text, and puts tokens in its place. Start reading at `detector.py`."""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from mantlet.dlp.detector import Detector

__all__ = ["Span", "find"]


class Span(Struct, frozen=True, gc=False):
    """`text[start:end]` is a value of this kind."""

    kind: str
    start: int
    end: int


def find(text: str, kinds: Iterable[str] | None = None) -> list[Span]:
    """The private values in `text`, in order and never overlapping.

    By default: email, phone, card, iban, ssn and secret. Name ip, name or place to find those.
    """
    detector, default = _standard()
    if kinds is None:
        return detector.find(text, default)
    return detector.find(text, frozenset([kinds] if isinstance(kinds, str) else kinds))


@cache
def _standard() -> "tuple[Detector, frozenset[str]]":
    from mantlet.config.dlp import DEFAULT_ACTIONS, DlpSettings
    from mantlet.dlp.detector import Detector

    default = frozenset(kind for kind, action in DEFAULT_ACTIONS.items() if action != "allow")
    return Detector(DlpSettings()), default
