"""Tallies what the work touched: who did what to which thing, how often, and on what terms."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from mantlet.admin.learn.calls import BY_POLICY, Past, Shape, is_altered
from mantlet.admin.learn.present import PresentPolicy, Terms
from mantlet.admin.learn.setting import ConfiguredServers
from mantlet.controls.policy import entities, uris
from mantlet.model import Resource

MAX_USES = 50_000
_REMEMBERED = 8192
_SHOWN_CALLERS = 20
_MOST_SUBFOLDERS = 100

Basis = Literal["plain", "approved", "proposed"]
"""A proposed use has run, but the present policy does not allow it."""
Gap = Literal["refused", "objected", "foreign", "altered", "moved", "too_many"]


class Who(NamedTuple):
    """One user, or else whoever is in all of `teams`."""

    user: str = ""
    teams: tuple[str, ...] = ()


class Use(NamedTuple):
    """One thing that a rule must permit."""

    basis: Basis
    who: Who
    type: str
    """Cedar's entity type."""
    action: str
    terms: Terms
    id: str | None
    """None for every record of the type."""
    without: tuple[str, ...] = ()
    """The folders in a folder, which the use of its files does not open."""
    tools: tuple[str, ...] = ()
    """Those through which it may be used. There are none for a tool, prompt or resource itself."""


@dataclass(slots=True)
class Evidence:
    """When, how often and by whom a use was seen."""

    first: str
    last: str
    calls: int = 0
    users: set[str] = field(default_factory=set)

    def add(self, time: str, user: str) -> None:
        self.calls += 1
        self.first, self.last = min(self.first, time), max(self.last, time)
        if len(self.users) < _SHOWN_CALLERS:
            self.users.add(user)


class _Lesson(NamedTuple):
    uses: frozenset[Use]
    gaps: dict[Gap, str]
    """What could not be learnt, each with an example."""


class UseTally:
    """Takes logged calls one by one, and keeps their uses and what could not be learnt."""

    def __init__(
        self, setting: ConfiguredServers, present: PresentPolicy, *, by_team: bool
    ) -> None:
        self.uses: dict[Use, Evidence] = {}
        self.by_server: dict[str, set[tuple[str, str, str]]] = defaultdict(set)
        """The type, action and id of all that is permitted."""
        self.whole_roots: set[tuple[str, str]] = set()
        """Each root that a tool was given whole, with that tool."""
        self.gaps: Counter[Gap] = Counter()
        self.examples: dict[Gap, str] = {}
        self.calls = 0
        self._setting = setting
        self._present = present
        self._by_team = by_team
        self._subfolders = lru_cache(_REMEMBERED)(_subfolders)
        self._lesson = lru_cache(_REMEMBERED)(self._study)

    def take(self, past: Past) -> None:
        self.calls += 1
        uses, gaps = self._lesson(past.shape)
        for use in uses:
            if use not in self.uses:
                if len(self.uses) >= MAX_USES:
                    gaps = {**gaps, "too_many": use.id or use.type}
                    continue
                self.uses[use] = Evidence(past.time, past.time)
            self.uses[use].add(past.time, past.shape.caller.subject)
            if use.basis != "proposed":
                self.by_server[past.shape.server].add((use.type, use.action, use.id or ""))
        for gap, example in gaps.items():
            self.gaps[gap] += 1
            self.examples.setdefault(gap, f"{example}, in call {past.id}")

    def _study(self, call: Shape) -> _Lesson:
        if not call.ran:
            return _Lesson(frozenset(), {"refused": call.rule})
        if call.server not in self._setting.servers:
            return _Lesson(frozenset(), {"foreign": call.server})
        if call.was == "deny" and call.rule not in BY_POLICY:
            return _Lesson(frozenset(), {"objected": call.rule})
        teams = tuple(sorted(call.caller.teams)) if self._by_team else ()
        who = Who(teams=teams) if teams else Who(call.caller.subject)
        shallow = self._setting.only_lists(call.server, call.tool)
        uses: set[Use] = set()
        gaps: dict[Gap, str] = {}
        for resource, approved in self._touched(call):
            kind, names = self._entities(call, resource, shallow)
            if isinstance(names, str):
                gaps[names] = resource.name[:200]
                continue
            basis: Basis = "approved" if approved else "plain"
            terms = self._present.terms(call, resource, approved, shallow)
            if call.was == "deny" or not terms:
                basis, terms = "proposed", {Terms()}
            is_parent = kind == "Folder" and names != [resource.name]
            without = self._subfolders(os.path.dirname(resource.name)) if is_parent else None
            tools = () if resource == call.subject else self._tools(call, resource)
            uses.update(
                Use(basis, who, kind, resource.action, condition, name, without or (), tools)
                for condition in terms
                for name in names
            )
        return _Lesson(frozenset(uses), gaps)

    def _tools(self, call: Shape, resource: Resource) -> tuple[str, ...]:
        tools = {call.through}
        # These show only the tables that the caller may read, and the log does not say which.
        if self._setting.servers[call.server].builtin == "sql" and resource.action == "read":
            tools |= {f"{call.server}/list_tables", f"{call.server}/describe_table"}
        return tuple(sorted(tools))

    def _touched(self, call: Shape) -> Iterator[tuple[Resource, bool]]:
        """Each resource, and whether it was only to be had with an approval."""
        is_held = call.was == "hold"
        for resources, approved in (
            (call.touched, is_held or call.approved),
            (call.later, is_held),
        ):
            for resource in resources:
                if resource.kind == "column":  # a column has its table's permits
                    table = entities.table_of(resource.name) or resource.name
                    yield Resource("table", table, resource.action), approved
                else:
                    yield resource, approved
        # The records in a filtered result are judged, but not logged.
        if kind := self._setting.filtered_kind(call.server, call.tool):
            yield Resource("record", f"{kind}/", "read"), False

    def _entities(
        self, call: Shape, resource: Resource, shallow: bool
    ) -> tuple[str, list[str | None] | Gap]:
        """The type and ids that a rule must name, or why none can be named."""
        kind, names = resource.kind.title(), [resource.name]
        if resource.kind == "record":
            return resource.name.partition("/")[0], [None]
        if resource.kind == "file":
            kind, path = self._place(call, resource, shallow)
            names = [path]
        if is_altered(Resource(resource.kind, names[0], resource.action)):
            return kind, "altered"
        if resource.kind == "resource":
            server, _, uri = resource.name.partition("/")
            try:
                names = [f"{server}/{reading}" for reading in uris.readings(uri)[0]]
            except ValueError:
                return kind, "moved"
        # Links in a rule are resolved as it loads: one put here since would open its target.
        if any(entities.canonical(kind, name, os.sep) != name for name in names):
            return kind, "moved"
        return kind, [*names]

    def _place(self, call: Shape, file: Resource, shallow: bool) -> tuple[str, str]:
        if shallow and file.action == "read":
            return "File", file.name
        if os.path.isdir(file.name):  # the policy then asks about all that it may hold
            if not self._setting.is_inside_a_root(call.server, file.name):
                self.whole_roots.add((file.name, f"{call.server}/{call.tool}"))
            return "Folder", file.name
        folder = os.path.dirname(file.name)
        is_inside = self._setting.is_inside_a_root(call.server, folder)
        if is_inside and self._subfolders(folder) is not None:
            return "Folder", folder
        return "File", file.name


def _subfolders(folder: str) -> tuple[str, ...] | None:
    """None if a rule could not name them all."""
    try:
        with os.scandir(folder) as entries:
            found = sorted(entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
        "".join(found).encode()
    except FileNotFoundError:
        return ()
    except (OSError, ValueError):
        return None
    return tuple(found) if len(found) <= _MOST_SUBFOLDERS else None
