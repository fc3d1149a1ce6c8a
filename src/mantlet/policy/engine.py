"""Asks Cedar whether a caller may touch a resource. An error in any rule denies."""

import hashlib
import os
from functools import lru_cache
from typing import Self

import cedarpy
from msgspec import Struct

from mantlet.config.text import read_text
from mantlet.model import Call, Caller, Finding, Held, Refused, Resource
from mantlet.policy import entities, rules

CACHED_VERDICTS = 16384
CACHED_NAME_LENGTH = 1024
"""A caller chooses some of the names in a question, so long ones stay out of the cache."""

# What the model is told. A rule's name and text are for the operator only.
_DENIED = "the policy does not let you {action} {name}. Ask the operator if you need it."
_MESSAGES = {
    "policy.not_permitted": _DENIED,
    "policy.forbidden": _DENIED,
    "policy.needs_approval": "the policy lets you {action} {name} only with a person's approval.",
    "policy.error": "the policy could not be evaluated. Ask the operator to mend it.",
}


class _Verdict(Struct, frozen=True):
    permits: tuple[str, ...] = ()
    objection: Finding | None = None


class Policy:
    """A validated policy. It never changes, so neither do its verdicts."""

    def __init__(self, text: str, file: str) -> None:
        self.version = hashlib.sha256(text.encode()).hexdigest()[:12]
        self._rules = rules.parse(text, file)
        self._remembered = lru_cache(CACHED_VERDICTS)(self._decide)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        file = os.fspath(path)
        return cls(read_text(file), file)

    @property
    def rule_count(self) -> int:
        return len(self._rules.names)

    def mentions(self, kind: str) -> set[str]:
        """The ids that the rules spell out for one entity type, such as "Tool"."""
        return {name for found, name in self._rules.entities if found == kind}

    def authorize(self, call: Call, *, approved: bool = False) -> None:
        """Adds the permitting rules to `call.permits`, or raises `Refused` or `Held`."""
        if call.method != "tools/call":
            return
        verdict = self._verdict(call.caller, entities.tool(call.server, call.name), approved)
        if found := verdict.objection:
            refusal = Held if found.rule == "policy.needs_approval" else Refused
            raise refusal(found.rule, found.message, found.detail)
        for name in verdict.permits:
            if name not in call.permits:
                call.permits.append(name)

    def could_call(self, caller: Caller, server: str, tool: str) -> bool:
        """Whether some context would allow the call.

        The context is one flag, so trying both values is exact. Cedar's partial evaluation is
        not, and takes ids only as Cedar text.
        """
        if not self._rules.reads_names and ("Tool", f"{server}/{tool}") not in self._rules.entities:
            # No rule can tell this tool from the server's other unmentioned ones, so one
            # stand-in answers for them all.
            stand_in = "?"
            while ("Tool", f"{server}/{stand_in}") in self._rules.entities:
                stand_in += "?"
            tool = stand_in
        found = self._verdict(caller, entities.tool(server, tool), False).objection
        return found is None or found.rule == "policy.needs_approval"

    def _verdict(self, caller: Caller, resource: Resource, approved: bool) -> _Verdict:
        if len(caller.client) + len(resource.name) > CACHED_NAME_LENGTH:
            return self._decide(caller, resource, approved)
        return self._remembered(caller, resource, approved)

    def _decide(self, caller: Caller, resource: Resource, approved: bool) -> _Verdict:
        verdict = self._evaluate(caller, resource, approved)
        found = verdict.objection
        if found is None or approved or found.rule == "policy.error":
            return verdict
        if self._rules.reads_context and self._evaluate(caller, resource, True).objection is None:
            return _objection("policy.needs_approval", resource, found.detail)
        return verdict

    def _evaluate(self, caller: Caller, resource: Resource, approved: bool) -> _Verdict:
        principal, touched = entities.of_caller(caller), entities.of_resource(resource)
        request = {
            "principal": principal["uid"],
            "action": entities.uid("Action", resource.action),
            "resource": touched[0]["uid"],
            "context": {"approved": approved},
        }
        try:
            answer = cedarpy.is_authorized(request, self._rules.parsed, [principal, *touched])
        except ValueError as error:
            return _objection("policy.error", resource, str(error))
        # Cedar skips a rule that fails, and so would allow past a broken `forbid`.
        if errors := answer.diagnostics.errors:
            return _objection("policy.error", resource, self._rules.renamed("; ".join(errors)))
        deciding = self._rules.named(answer.diagnostics.reasons)
        if answer.allowed:
            return _Verdict(permits=deciding)
        if deciding:
            return _objection("policy.forbidden", resource, f"forbidden by {', '.join(deciding)}")
        return _objection("policy.not_permitted", resource, "no rule permits it")


def _objection(rule: str, resource: Resource, detail: str) -> _Verdict:
    message = _MESSAGES[rule].format(action=resource.action, name=resource.name)
    return _Verdict(objection=Finding(rule, message, detail))
