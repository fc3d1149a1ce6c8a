"""Turns parsed TOML into Structs, or says which key is wrong. It knows no particular setting.

msgspec checks each plain value. The tables and arrays around them are walked here, because
msgspec's errors leave out a table's keys, and its unions cannot hold a Struct with no tag.
"""

import math
from functools import cache
from itertools import chain
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Struct
from msgspec.structs import FieldInfo

from mantlet.config.errors import ConfigError, Key, suggestion, unknown
from mantlet.guards.contract import GuardSettings
from mantlet.guards.registry import GUARDS

S = TypeVar("S", bound=Struct)

_NOUNS: dict[Any, tuple[str, str]] = {
    str: ("a string", "Put it in quotes."),
    int: ("a whole number", "Write digits only, without quotes."),
    float: ("a number", "Write it without quotes or a unit."),
    bool: ("true or false", "Write it in lower case, without quotes."),
    list: ("an array", 'Write it as ["first", "second"].'),
    dict: ("a table", "Write it as { key = value }, or under a [header] in single brackets."),
}
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def decode(table: dict[str, Any], kind: type[S]) -> S:
    decoded: S = _value(table, kind, ())
    return decoded


def _value(value: Any, kind: Any, key: Key, hint: str = "") -> Any:
    members = alternatives(kind)
    if all(isinstance(member, type) and issubclass(member, Struct) for member in members):
        _expect(value, dict, key, hint)
        return _struct(value, _choose(value, members, key), key)
    kind = members[0] if len(members) == 1 else kind
    origin, parameters = get_origin(kind), get_args(kind)
    if origin is dict:
        _expect(value, dict, key, hint)
        return {name: _value(item, parameters[1], (*key, name)) for name, item in value.items()}
    if origin in (tuple, list, frozenset):
        _expect(value, list, key, hint)
        return origin(_value(item, parameters[0], (*key, n)) for n, item in enumerate(value))
    if origin is Literal and isinstance(parameters[0], str):
        _expect(value, str, key, f"Use one of: {', '.join(parameters)}.")
        if value not in parameters:
            raise unknown(key, "value", value, parameters)
    return _plain(value, kind, key, hint)


def alternatives(kind: Any) -> tuple[Any, ...]:
    """The alternatives of a union, with each registered guard, and without None: TOML has none."""
    if get_origin(kind) in (Union, UnionType):
        return tuple(chain.from_iterable(map(alternatives, get_args(kind))))
    if kind is GuardSettings:
        return tuple(GUARDS)
    return () if kind is NoneType else (kind,)


def _choose(table: dict[str, Any], members: tuple[type[Struct], ...], key: Key) -> type[Struct]:
    """The member that the table's tag names; with no tag, the member that has none."""
    by_tag = {member.__struct_config__.tag: member for member in members}
    tags = [str(tag) for tag in by_tag if tag is not None]
    if not tags:
        return members[0]
    field = str(by_tag[tags[0]].__struct_config__.tag_field)
    tag = table.get(field)
    if tag is None:
        plain = by_tag.get(None)
        if plain is not None and table and table.keys() <= _fields(plain).keys():
            return plain
        known = [field, *(name for member in members for name in _fields(member))]
        for name, item in table.items():
            if name not in known:
                remedy = suggestion(name, dict.fromkeys(known))
                if isinstance(item, dict):
                    remedy = f'Put a name that holds a dot in quotes: "{key[-1]}.{name}".'
                raise ConfigError((*key, name), f"unknown key. {remedy}")
        raise ConfigError((*key, field), f"missing. Set it to one of: {', '.join(tags)}.")
    _expect(tag, str, (*key, field), f"Use one of: {', '.join(tags)}.")
    if tag not in by_tag:
        raise unknown((*key, field), field, tag, tags)
    return by_tag[tag]


def _struct(table: dict[str, Any], kind: type[Struct], key: Key) -> Struct:
    fields = _fields(kind)
    hints = getattr(kind, "hints", {})
    values = {}
    for name, item in table.items():
        hint = hints.get(name, "")
        if field := fields.get(name):
            values[field.name] = _value(item, field.type, (*key, name), hint)
        elif name != kind.__struct_config__.tag_field:
            raise ConfigError((*key, name), f"unknown key. {hint or suggestion(name, fields)}")
    for name, field in fields.items():
        if field.required and name not in table:
            raise ConfigError((*key, name), "missing. Add it.")
    return kind(**values)


@cache
def _fields(kind: type[Struct]) -> dict[str, FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(kind)}


def _plain(value: Any, kind: Any, key: Key, hint: str) -> Any:
    base, *metas = get_args(kind) if get_origin(kind) is Annotated else (kind,)
    if base in _NOUNS and not (base is float and type(value) is int):
        _expect(value, base, key, hint)
    if isinstance(value, float) and not math.isfinite(value):
        raise ConfigError(key, "not a finite number. Write an ordinary one.")
    if isinstance(value, str) and "\0" in value:
        raise ConfigError(key, "holds a NUL character. Remove it.")
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        bounds = [
            f"{words} {limit}"
            for meta in metas
            for name, words in _BOUNDS.items()
            if (limit := getattr(meta, name, None)) is not None
        ]
        if bounds:
            raise ConfigError(key, f"out of range. Use a number {' and '.join(bounds)}.") from None
        raise ConfigError(key, f"not accepted. {error}.") from None


def _expect(value: Any, kind: type, key: Key, hint: str) -> None:
    if type(value) is not kind:
        wanted, remedy = _NOUNS[kind]
        found = _NOUNS[type(value)][0] if type(value) in _NOUNS else "a date or time"
        found = "a fraction" if type(value) is float else found
        raise ConfigError(key, f"expected {wanted}, found {found}. {hint or remedy}")
