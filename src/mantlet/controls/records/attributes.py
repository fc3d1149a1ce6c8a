"""A source's answer, checked against the declared types."""

from collections.abc import Callable, Mapping
from typing import Any
from uuid import UUID

from mantlet.config.records import AttributeType
from mantlet.controls.records.source import MAX_BYTES, Failed, too_large
from mantlet.model import Json
from mantlet.protocol.strict import dumps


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


_READERS: dict[AttributeType, Callable[[Any], object]] = {
    "string": _text,
    "user": _text,
    "team": _text,
    "strings": _texts,
    "users": _texts,
    "teams": _texts,
    "integer": _integer,
    "boolean": _boolean,
}


def checked(answer: object, declared: Mapping[str, AttributeType]) -> Json:
    """The declared attributes as plain JSON. One that is null is left out."""
    if not isinstance(answer, Mapping):
        raise Failed(f"the answer is of type {type(answer).__name__}, not an object")
    attributes: Json = {}
    for name, kind in declared.items():
        # Were this taken for null, a misspelt column would switch off every forbid that reads it.
        if name not in answer:
            raise Failed(f'the answer has no "{name}"')
        if (value := answer[name]) is not None:
            try:
                attributes[name] = _READERS[kind](value)
            except (TypeError, UnicodeError):
                found = type(value).__name__
                raise Failed(f'"{name}" is declared as {kind}, and this {found} is not') from None
    if len(dumps(attributes)) > MAX_BYTES:
        raise too_large()
    return attributes
