"""The policy tests file. A test that could pass by a slip of the pen is a mistake."""

import json
from typing import Any, ClassVar, Literal

import msgspec

from mantlet.admin.explain.described import METHODS, described, described_claims
from mantlet.config.errors import ConfigError, Key, unknown
from mantlet.config.flow import ReadLabel
from mantlet.config.section import Section
from mantlet.config.settings import Settings
from mantlet.controls.policy.entities import canonical
from mantlet.model import Action, Caller, Json, Outcome, Refused, Request, Resource
from mantlet.protocol import strict

# kind -> its actions, the default first
_ACTIONS: dict[str, tuple[Action, ...]] = {
    "table": ("read", "write"),
    "column": ("read", "write"),
    "file": ("read", "write"),
    "record": ("read", "write"),
    "host": ("connect",),
    "program": ("run",),
}
_APPLIES_TO = {
    "args": ("tool", "prompt"),
    "records": ("tool", "prompt", "resource"),
    "action": tuple(_ACTIONS),
    "attributes": ("record",),
}
_ATTRIBUTE_TYPES: dict[str, Any] = {
    **dict.fromkeys(("string", "user", "team"), str),
    **dict.fromkeys(("strings", "users", "teams"), list[str]),
    "integer": int,
    "boolean": bool,
}


class Expectation(Section, frozen=True, kw_only=True):
    """One policy test: a call or a resource, its caller, and the outcome that it must have."""

    user: str = "someone"
    teams: frozenset[str] = frozenset()
    scopes: frozenset[str] = frozenset()
    client: str = ""
    claims: dict[str, Any] = {}
    approved: bool = False
    labels: frozenset[ReadLabel] = frozenset()
    signals: frozenset[str] = frozenset()

    tool: str | None = None
    prompt: str | None = None
    resource: str | None = None
    args: dict[str, Any] = {}
    records: dict[str, dict[str, Any]] = {}
    """The attributes of each record that the call touches, by `TYPE/ID`."""

    table: str | None = None
    column: str | None = None
    file: str | None = None
    record: str | None = None
    host: str | None = None
    program: str | None = None
    action: Literal["read", "write", "connect", "run"] | None = None
    attributes: dict[str, Any] = {}

    expect: Outcome
    rule: str | None = None
    """A Cedar rule's name, or a rule id such as `sql.multiple_statements`."""
    approvers: frozenset[str] | None = None
    """All the teams that must approve the hold. An empty list says that any approval will do."""


class Expectations(Section, frozen=True, kw_only=True):
    """A file of policy tests."""

    tests: dict[str, Expectation] = {}

    hints: ClassVar[dict[str, str]] = dict.fromkeys(
        ("test", "tests"), 'Start each test with a [tests."what it shows"] header.'
    )


def caller_of(test: Expectation, key: Key, settings: Settings) -> Caller:
    """Who asks in `test`, or a `ConfigError`."""
    try:
        claims = described_claims(test.claims, settings)
    except ValueError as error:
        raise ConfigError((*key, "claims"), str(error)) from None
    return Caller(
        f"test:{test.user}", test.user, test.client, test.teams, test.scopes, claims=claims
    )


def question(test: Expectation, key: Key, settings: Settings, folder: str) -> Request | Resource:
    """What `test` asks about, or a `ConfigError`."""
    known = (*METHODS, *_ACTIONS)
    kinds = [kind for kind in known if getattr(test, kind) is not None]
    if not kinds:
        raise ConfigError(key, f"asks about nothing. Add one of: {', '.join(known)}.")
    kind, *others = kinds
    if others:
        raise ConfigError((*key, others[0]), f"cannot stand beside {kind}. Write a test for each.")
    for word, fitting in _APPLIES_TO.items():
        if getattr(test, word) and kind not in fitting:
            raise ConfigError((*key, word), f"does not apply to a {kind}. Remove it.")
    if test.approvers is not None and test.expect != "hold":
        raise ConfigError((*key, "approvers"), 'only a hold has them. Write expect = "hold".')
    name: str = getattr(test, kind)

    if kind in METHODS:
        _first_part(name, "server", settings.servers, (*key, kind))
        for record, attributes in test.records.items():
            here = (*key, "records", record)
            _check_record(record, attributes, settings, here, here)
        return described(
            caller_of(test, key, settings), kind, name, _as_json(test.args, (*key, "args"))
        )

    action = test.action or _ACTIONS[kind][0]
    if action not in _ACTIONS[kind]:
        raise unknown((*key, "action"), f"action on a {kind}", action, _ACTIONS[kind])
    if not name:
        raise ConfigError((*key, kind), f"empty. Name a {kind}.")
    if kind == "table" and "." not in name:
        raise ConfigError((*key, kind), 'names no schema. Write "SCHEMA.TABLE".')
    if kind == "record":
        _check_record(name, test.attributes, settings, (*key, kind), (*key, "attributes"))
    elif kind == "column" and name.count(".") < 2:
        raise ConfigError((*key, kind), 'names no table. Write "SCHEMA.TABLE.COLUMN".')
    return Resource(kind, canonical(kind.title(), name, folder), action)


def _first_part(name: str, noun: str, known: dict[str, Any], key: Key) -> str:
    first, _, rest = name.partition("/")
    if not rest:
        raise ConfigError(key, f'write the {noun}, a slash and the name, as in "a/b".')
    if first not in known:
        raise unknown(key, noun, first, known or ["(the config has none)"])
    return first


def _check_record(name: str, given: Json, settings: Settings, key: Key, given_key: Key) -> None:
    kind = _first_part(name, "kind of record", settings.records, key)
    declared = settings.records[kind].attributes
    for attribute, value in given.items():
        here = (*given_key, attribute)
        if attribute not in declared:
            raise unknown(here, "attribute", attribute, declared)
        try:
            msgspec.convert(value, _ATTRIBUTE_TYPES[declared[attribute]])
        except msgspec.ValidationError as error:
            raise ConfigError(
                here, f'{error}. It is declared as "{declared[attribute]}".'
            ) from None


def _as_json(arguments: Json, key: Key) -> Json:
    try:
        parsed: Json = strict.loads(json.dumps(arguments).encode())
    except TypeError:
        raise ConfigError(key, "JSON has no dates or times. Put them in quotes.") from None
    except Refused as refused:
        raise ConfigError(key, refused.message) from None
    return parsed
