"""Judges logged calls again, by another policy, and groups what would change."""

import os
from collections import Counter, defaultdict
from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import Struct, json

from mantlet.admin.learn.calls import BY_POLICY, Past, Shape, is_altered
from mantlet.admin.learn.facts import logged_args, unknown_facts
from mantlet.admin.learn.setting import ConfiguredServers
from mantlet.controls.policy.authorizer import Policy
from mantlet.controls.policy.stage import CallFacts
from mantlet.model import Json, Outcome, Resource

MAX_GROUPS = 1000
"""Of each change. Further calls are counted, and not listed."""
_EXAMPLES = 3
_REMEMBERED = 8192

Change = Literal["newly_refused", "newly_held", "newly_allowed", "cannot_tell"]
CHANGES: tuple[Change, ...] = ("newly_refused", "newly_held", "newly_allowed", "cannot_tell")
_BECOMES: dict[Outcome, Change] = {
    "deny": "newly_refused",
    "hold": "newly_held",
    "allow": "newly_allowed",
}


class _Difference(NamedTuple):
    change: Change
    caller: str
    call: str
    resource: str
    reason: str


class ChangeGroup(Struct):
    """Calls whose outcome would change for the same reason."""

    caller: str
    call: str
    resource: str
    reason: str
    count: int = 0
    examples: list[str] = []


class Replay:
    """Takes logged calls one by one, and compares each with what `policy` would say."""

    def __init__(self, policy: Policy, setting: ConfiguredServers) -> None:
        self.calls = 0
        self.counts: Counter[Change] = Counter()
        self._groups: dict[Change, dict[_Difference, ChangeGroup]] = defaultdict(dict)
        self._policy = policy
        self._setting = setting
        self._difference = lru_cache(_REMEMBERED)(self._compare)

    def take(self, past: Past) -> None:
        if past.shape.server not in self._setting.servers:  # gateways may share a state
            return
        self.calls += 1
        server = past.shape.server
        args = logged_args(past, self._setting.servers[server], self._setting.exposed[server])
        if (found := self._difference(past.shape, args)) is None:
            return
        self.counts[found.change] += 1
        groups = self._groups[found.change]
        if found not in groups and len(groups) < MAX_GROUPS:
            groups[found] = ChangeGroup(found.caller, found.call, found.resource, found.reason)
        if group := groups.get(found):
            group.count += 1
            if len(group.examples) < _EXAMPLES and past.id not in group.examples:
                group.examples.append(past.id)

    @property
    def unchanged(self) -> int:
        return self.calls - self.counts.total()

    def groups(self, change: Change) -> list[ChangeGroup]:
        return sorted(self._groups[change].values(), key=lambda group: -group.count)

    def json(self) -> Json:
        changes: Json = {
            change: {"count": self.counts[change], "groups": self.groups(change)}
            for change in CHANGES
        }
        return {"calls": self.calls, "unchanged": self.unchanged, **changes}

    def _compare(self, call: Shape, args: bytes | None) -> _Difference | None:
        by_policy = call.rule in BY_POLICY
        if call.was == "deny" and not by_policy:
            return None  # no policy lifts a guard's refusal
        now, resource, reason = self._outcome(call, args)
        if now == call.was or (now == "allow" and not by_policy):
            return None
        about = call.subject.name if call.subject else call.server
        change = _BECOMES[now] if now else "cannot_tell"
        return _Difference(change, call.caller.subject, about, _grouped(resource), reason)

    def _outcome(
        self, call: Shape, args: bytes | None
    ) -> tuple[Outcome | None, Resource | None, str]:
        """The outcome, or None if the log cannot tell; what decided it; and why."""
        doubt: tuple[None, Resource | None, str] | None = None
        hold: tuple[Outcome, Resource, str] | None = None
        shallow = self._setting.only_lists(call.server, call.tool)
        facts = CallFacts(call.through, args=json.decode(args or b"null"))
        unknown = unknown_facts(call, args)
        for resource in (*call.touched, *call.later):
            if resource.kind == "record":
                kind = Resource("record", resource.name.partition("/")[0], resource.action)
                doubt = doubt or (None, kind, "the log does not hold a record's attributes")
            elif is_altered(resource):
                doubt = doubt or (None, resource, "the log has masked or cut the name")
            elif missing := unknown & self._policy.facts_read(resource):
                doubt = doubt or (None, resource, f"the log does not show all the {min(missing)}")
            else:
                verdict = self._policy.verdict(
                    call.caller,
                    resource,
                    approved=call.approved and resource in call.touched,
                    shallow=shallow,
                    labels=call.labels,
                    signals=call.signals,
                    call=facts,
                )
                if verdict.finding and verdict.outcome == "deny":
                    return "deny", resource, verdict.finding.detail
                if verdict.finding:
                    hold = hold or ("hold", resource, "it needs an approval")
        if call.is_partial:
            doubt = doubt or (None, None, "the log does not show all that the call touches")
        return doubt or hold or ("allow", None, f"it was stopped by {call.rule}")


def _grouped(resource: Resource | None) -> str:
    if resource is None:
        return ""
    if resource.kind == "file" and not os.path.isdir(resource.name):
        return f"{resource.action} files in {os.path.dirname(resource.name)}"
    return f"{resource.action} {resource.kind} {resource.name}"
