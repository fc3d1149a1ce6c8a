"""The policy in force. A draft is never wider, because it keeps every `forbid`, and each of its
permits repeats the conditions of one present permit."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mantlet.admin import quoting
from mantlet.admin.learn.calls import Shape
from mantlet.config.declared import UNDECLARED, Declared
from mantlet.config.records import RecordSettings
from mantlet.config.text import read_text
from mantlet.controls.policy import rules
from mantlet.controls.policy.authorizer import Policy
from mantlet.controls.policy.conditions import may_cover
from mantlet.controls.policy.stage import CallFacts
from mantlet.model import Json, Resource

_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\w+|\S', re.DOTALL)


class Terms(NamedTuple):
    """What a present permit asks, beyond what a learnt one names itself. All is Cedar text."""

    principal: str = ""
    resource: str = ""
    conditions: str = ""


class _Permit(NamedTuple):
    tree: Json
    terms: Terms


class PresentPolicy:
    """The forbids of the policy in force, and the terms of its permits."""

    def __init__(
        self,
        file: str | None,
        records: Mapping[str, RecordSettings],
        declared: Declared = UNDECLARED,
    ) -> None:
        self.forbids: list[str] = []
        self.ids: set[str] = set()
        self._permits: dict[int, _Permit] = {}
        self._policy = None
        if file is None:
            return
        Policy.load(file, records, declared)  # a mistake is reported with its true line
        # A verdict names a rule by its line, so no two may start on one.
        texts = [statement.text for statement in rules.statements_in(read_text(file))]
        self._policy = Policy("\n".join(texts), file, records, declared)
        parsed = rules.parse("\n".join(texts), file, records, declared)
        self.ids = set(parsed.names.values())
        for rule, text in zip(rules.in_order(parsed.lines), texts, strict=True):
            tree = parsed.trees[rule]
            if tree["effect"] == "forbid":
                self.forbids.append(text)
            else:
                terms = Terms(_test("principal", tree), _test("resource", tree), _conditions(text))
                self._permits[parsed.lines[rule]] = _Permit(tree, terms)

    def terms(self, call: Shape, resource: Resource, approved: bool, shallow: bool) -> set[Terms]:
        """Those of each permit that allows this use. Empty if the use is not allowed today."""
        if self._policy is None:
            return {Terms()}
        # The log holds no record's attributes, and may have masked arguments and claims. A draft
        # that repeats the terms of every permit that could apply is still no wider.
        if resource.kind == "record" or self._policy.facts_read(resource) - {"tool"}:
            return {terms for tree, terms in self._permits.values() if may_cover(tree, resource)}
        verdict = self._policy.verdict(
            call.caller,
            resource,
            approved=approved,
            shallow=shallow,
            labels=call.labels,
            signals=call.signals,
            call=CallFacts(call.through),
        )
        if verdict.outcome == "deny":
            return set()
        found = {self._permits[line].terms for _, line in verdict.places}
        if resource.kind in ("file", "resource"):
            return found
        return {terms._replace(resource="") for terms in found}  # it is named, and so known to fit


def _test(variable: str, tree: Json) -> str:
    """One part of a rule's scope, as an expression."""
    scope = tree[variable]
    words = [f"is {scope['entity_type']}"] if scope["op"] == "is" else []
    if entity := scope.get("in", scope).get("entity"):
        operator = "==" if scope["op"] == "==" else "in"
        words.append(f"{operator} {entity['type']}::{quoting.cedar(entity['id'])}")
    return " ".join([variable, *words]) if words else ""


def _conditions(text: str) -> str:
    """A permit's `when` and `unless` clauses, as they were written."""
    depth, before, in_scope = 0, "", False
    for token in _TOKEN.finditer(text):
        in_scope |= token[0] == "permit" and before != "@"
        depth += (token[0] == "(") - (token[0] == ")")
        if in_scope and token[0] == ")" and not depth:
            return text[token.end() :].removesuffix(";").strip()
        before = token[0]
    raise ValueError("a permit has a scope")
