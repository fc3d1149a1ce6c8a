"""What every source of attributes has in common, and the check of its answer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol
from uuid import UUID

from mantlet.config.records import AttributeType
from mantlet.model import Json
from mantlet.protocol.strict import dumps

MAX_BYTES = 1 << 20
"""The most that a source may say about one record."""
LIST_TYPES = ("strings", "users", "teams")


class LookupFailed(Exception):
    """Why a lookup failed. It quotes nothing from a source, whose words may hold a secret."""


class RecordSource(Protocol):
    """Where the attributes of one kind of record come from."""

    async def fetch(self, record_id: str) -> object:
        """The record's attributes, as yet unchecked, or `None` if there is no such record."""

    async def close(self) -> None: ...


def too_large() -> LookupFailed:
    return LookupFailed(f"the answer is larger than {MAX_BYTES} bytes")


def only_row(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> Json | None:
    if len(rows) > 1:
        raise LookupFailed("the query gave several rows")
    if len(set(columns)) < len(columns):
        raise LookupFailed("the query gave two columns of one name")
    return dict(zip(columns, rows[0], strict=True)) if rows else None


def _text(value: Any) -> str:
    if isinstance(value, UUID):
        return str(value)
    # Unlike str(), this gives a string enum's value. It raises for other types and for surrogates.
    return str.encode(value).decode()


def _texts(value: Any) -> list[str]:
    if not isinstance(value, list | tuple | set | frozenset):
        raise TypeError
    return [_text(item) for item in value]


def _integer(value: Any) -> int:
    if type(value) is not int or not -(2**63) <= value < 2**63:  # the range of a Cedar Long
        raise TypeError
    return value


def _boolean(value: Any) -> bool:
    if type(value) is not bool:
        raise TypeError
    return value


_READERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("string", "user", "team"), _text),
    **dict.fromkeys(LIST_TYPES, _texts),
    "integer": _integer,
    "boolean": _boolean,
}


def checked(answer: object, declared: Mapping[str, AttributeType]) -> Json:
    """The declared attributes as plain JSON. One that is null is left out."""
    if not isinstance(answer, Mapping):
        raise LookupFailed(f"the answer is of type {type(answer).__name__}, not an object")
    attributes: Json = {}
    for name, kind in declared.items():
        # Were this taken for null, a misspelt column would switch off every forbid that reads it.
        if name not in answer:
            raise LookupFailed(f'the answer has no "{name}"')
        if (value := answer[name]) is not None:
            try:
                attributes[name] = _READERS[kind](value)
            except (TypeError, UnicodeError):
                found = type(value).__name__
                raise LookupFailed(
                    f'"{name}" is declared as {kind}, and this {found} is not'
                ) from None
    if len(dumps(attributes)) > MAX_BYTES:
        raise too_large()
    return attributes
