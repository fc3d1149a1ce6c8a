"""Callers and resources as Cedar entities. Names travel as JSON data, never as Cedar text."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, json
from msgspec.structs import replace

from mantlet.config.records import RecordSettings
from mantlet.controls.policy import uris
from mantlet.controls.policy.schema import ATTRIBUTE_TYPES
from mantlet.controls.policy.stage import CallFacts
from mantlet.guards.sql.names import spell
from mantlet.model import Caller, ClaimValue, Json

Uid = tuple[str, str]
"""An entity's type and id."""

_SQL_PART = r'"(?:[^"]|"")+"|[^."]+'
_COLUMN = re.compile(rf"((?:{_SQL_PART})\.(?:{_SQL_PART}))\.(?:{_SQL_PART})")
_PYTHON_TYPES = {"String": str, "Long": int, "Bool": bool, "User": str, "Team": str}


class Asker(Struct, frozen=True, cache_hash=True):
    """All that a rule can see of who asks, and in what context. Answers are cached by it."""

    subject: str
    client: str
    teams: frozenset[str]
    scopes: frozenset[str]
    approved: bool
    labels: frozenset[str]
    signals: frozenset[str]
    claims: tuple[tuple[str, ClaimValue], ...] = ()
    tool: str = ""
    tool_labels: frozenset[str] = frozenset()
    args: bytes = b"{}"
    """As JSON. It is `null` if they are lost, and then a rule that reads them fails."""

    @classmethod
    def of(
        cls,
        caller: Caller,
        approved: bool,
        labels: frozenset[str] = frozenset(),
        signals: frozenset[str] = frozenset(),
    ) -> "Asker":
        who = caller.subject, caller.client, caller.teams, caller.scopes
        return cls(*who, approved, labels, signals)

    def knowing(self, facts: frozenset[str], caller: Caller, call: CallFacts) -> "Asker":
        """With those of `conditions.FACTS` that are named."""
        values = call._asdict() | {"claims": caller.claims}
        if "args" in facts:
            values["args"] = json.encode(None if call.args is None else dict(call.args))
        return replace(self, **{name: values[name] for name in facts})

    @property
    def length(self) -> int:
        """Of the text in it that a caller chooses."""
        return len(self.client) + len(self.tool) + len(self.args)

    def principal(self) -> Json:
        return {
            "uid": uid("User", self.subject),
            "attrs": {
                "scopes": sorted(self.scopes),
                "client": self.client,
                "claims": dict(self.claims),
            },
            "parents": [uid("Team", team) for team in sorted(self.teams)],
        }

    def context(self) -> Json:
        args = json.decode(self.args)
        return {
            "approved": self.approved,
            "labels": sorted(self.labels),
            "signals": sorted(self.signals),
            "tool": self.tool,
            "tool_labels": sorted(self.tool_labels),
            **({} if args is None else {"args": args}),
        }


class Entity(NamedTuple):
    """A resource as Cedar sees it."""

    type: str
    id: str
    name: str
    parents: tuple[Uid, ...] = ()
    attributes: Json | None = None
    """A record's, as Cedar takes them."""

    def json(self) -> Json:
        return {
            "uid": uid(self.type, self.id),
            "attrs": {"name": self.name} if self.attributes is None else self.attributes,
            "parents": [uid(*parent) for parent in self.parents],
        }


def uid(kind: str, name: str) -> Json:
    return {"type": kind, "id": name}


def plain(kind: str, name: str) -> Entity:
    return Entity(kind, name, name)


def in_server(kind: str, name: str) -> Entity:
    # What a server offers may hold a slash, but the server's name cannot.
    server, _, own = name.partition("/")
    return Entity(kind, name, own, (("Server", server),))


def column(name: str) -> Entity:
    return Entity("Column", name, name, (("Table", table_of(name)),))


def table_of(name: str) -> str:
    """Empty if `name` is not that of a column."""
    return found[1] if (found := _COLUMN.fullmatch(name)) else ""


def file(path: str) -> Entity:
    return Entity("File", path, path, tuple(("Folder", folder) for folder in (path, *above(path))))


def above(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def record(kind: str, name: str, settings: RecordSettings, values: Json) -> Entity:
    """Raises `ValueError` for a value of the wrong type, which `==` would pass over in silence."""
    attributes: Json = {} if "name" in settings.attributes else {"name": name}
    for key, declared in settings.attributes.items():
        if (value := values.get(key)) is None:
            continue
        one, many = ATTRIBUTE_TYPES[declared]
        items = value if many else [value]
        if type(items) is not list or any(type(item) is not _PYTHON_TYPES[one] for item in items):
            raise ValueError(f'the attribute {key} is not of the type "{declared}"')
        if one in ("User", "Team"):
            items = [{"__entity": uid(one, item)} for item in items]
        attributes[key] = items if many else items[0]
    return Entity(kind, name, name, attributes=attributes)


def canonical(kind: str, name: str, folder: str) -> str:
    """An id in a rule, spelt as it will arrive. Relative paths start at `folder`."""
    match kind:
        case "File" | "Folder" if "\0" not in name:
            return os.path.realpath(os.path.join(folder, os.path.expanduser(name)))
        case "Table" | "Column":
            return re.sub(r'"((?:[^"]|"")+)"', lambda part: spell(part[1].replace('""', '"')), name)
        case "Host":
            return name.lower().removesuffix(".")
        case "Resource":
            server, slash, uri = name.partition("/")
            return server + slash + uris.normal(uri)
    return name
