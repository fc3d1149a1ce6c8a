"""What every source of attributes has in common."""

from collections.abc import Sequence
from typing import Any, Protocol

from mantlet.model import Json

MAX_BYTES = 1 << 20
"""The most that a source may say about one record."""


class Failed(Exception):
    """Why a lookup failed. It quotes nothing from a source, whose words may hold a secret."""


class Source(Protocol):
    async def fetch(self, record_id: str) -> object:
        """The record's attributes, as yet unchecked, or `None` if there is no such record."""

    async def close(self) -> None: ...


def too_large() -> Failed:
    return Failed(f"the answer is larger than {MAX_BYTES} bytes")


def only_row(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> Json | None:
    if len(rows) > 1:
        raise Failed("the query gave several rows")
    if len(set(columns)) < len(columns):
        raise Failed("the query gave two columns of one name")
    return dict(zip(columns, rows[0], strict=True)) if rows else None
