"""The questions that must all come out well before a resource may be touched."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from mantlet.config.records import RecordSettings
from mantlet.controls.policy import entities, uris
from mantlet.controls.policy.conditions import Family
from mantlet.controls.policy.entities import Entity
from mantlet.controls.policy.rules import Rules
from mantlet.model import Json, Resource

_ANY = "\0"
"""Stands for a column or file that no rule spells out. No real one has this name."""


class Question(NamedTuple):
    """One entity to ask Cedar about."""

    entity: Entity
    needs_permit: bool = True
    """If not, it is enough that no rule forbids it."""
    family: Family | None = None
    within: bool = False
    """It is about something that the resource holds."""


class Questions:
    """Turns a resource into the questions that these rules make necessary."""

    def __init__(
        self, rules: Rules, records: Mapping[str, RecordSettings], fold: Callable[[str], str] = str
    ) -> None:
        self._fold = fold
        self._records = records
        self._reads_uris = rules.patterns != () or any(
            uid[0] == "Resource" for uid in rules.entities
        )
        self._columns: dict[str, list[str]] = defaultdict(list)
        self._below: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for kind, name in sorted(rules.entities):
            if kind == "Column":
                self._columns[entities.table_of(name)].append(name)
            elif kind in ("File", "Folder"):
                for folder in entities.above(name):
                    self._below[folder].append((kind, name))

    def about(
        self, resource: Resource, attributes: Json | None, shallow: bool
    ) -> Iterator[Question]:
        """Raises `ValueError` for a resource that cannot be judged."""
        kind, name = resource.kind, resource.name
        match kind:
            case "tool" | "prompt":
                yield Question(entities.in_server(kind.title(), name))
            case "table" | "host" | "program":
                yield Question(entities.plain(kind.title(), name))
            case "resource":
                yield from self._uri(name)
            case "column":
                yield from self._column(name)
            case "file":
                yield Question(entities.file(self._fold(name)))
                if not (shallow and resource.action == "read"):
                    yield from self._contents(name)
            case "record":
                yield Question(self._record(name, attributes))
            case _:
                raise ValueError(f"{kind!r} is not a kind of resource")

    def _uri(self, name: str) -> Iterator[Question]:
        server, _, uri = name.partition("/")
        needed, others = uris.readings(uri) if self._reads_uris else ([uri], [])
        for reading in (*needed, *others):
            yield Question(entities.in_server("Resource", f"{server}/{reading}"), reading in needed)

    def _column(self, name: str) -> Iterator[Question]:
        if not (table := entities.table_of(name)):
            raise ValueError("a column is named SCHEMA.TABLE.COLUMN")
        yield Question(entities.plain("Table", table))
        if name != f"{table}.*":
            yield Question(entities.column(name), needs_permit=False)
            return
        for column in self._columns.get(table, ()):
            yield Question(entities.column(column), needs_permit=False, within=True)
        family = Family(f"{table}.", dotted=False)
        yield Question(entities.column(family.prefix + _ANY), False, family, within=True)

    def _contents(self, path: str) -> Iterator[Question]:
        """A tool that is given a folder may search, copy or move all that is in it."""
        for kind, name in self._below.get(self._fold(path), ()):
            yield Question(entities.file(name), within=True)
            if kind == "Folder":
                yield _any_file_in(name)
        if os.path.isdir(path):
            yield _any_file_in(self._fold(path))

    def _record(self, name: str, attributes: Json | None) -> Entity:
        kind, _, own = name.partition("/")
        if kind not in self._records:
            raise ValueError(f"the config has no kind of record named {kind!r}")
        if attributes is None:
            raise ValueError("no such record")
        return entities.record(kind, own, self._records[kind], attributes)


def _any_file_in(folder: str) -> Question:
    family = Family(os.path.join(folder, ""), dotted=True)
    return Question(entities.file(family.prefix + _ANY), family=family, within=True)
