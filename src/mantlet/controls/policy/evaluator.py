"""Asks Cedar one question at a time, and remembers. An error in any rule denies."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Literal, NamedTuple

import cedarpy
import msgspec

from mantlet.controls.policy import conditions
from mantlet.controls.policy.conditions import Family
from mantlet.controls.policy.entities import Asker, Entity, uid
from mantlet.controls.policy.rules import Rules, compiled

CACHED_ANSWERS = 16384
CACHED_FAMILIES = 256
CACHED_LENGTH = 1024
"""A caller chooses some of the text in a question, so long ones stay out of the cache."""


class CedarAnswer(NamedTuple):
    """What Cedar says to one question."""

    effect: Literal["permitted", "not_permitted", "forbidden", "error"]
    rules: tuple[str, ...] = ()
    """Cedar's ids for the rules that decided."""
    cause: str = ""


class Evaluator:
    """Asks one set of rules, and caches the answers."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._answers: dict[Hashable, CedarAnswer] = {}
        self._worst_case = lru_cache(CACHED_FAMILIES)(self._compile_worst_case)

    def ask(
        self, asker: Asker, action: str, entity: Entity, family: Family | None = None
    ) -> CedarAnswer:
        """With `family`, the answer is the worst that any name in it could get."""
        if self._rules.patterns == ():
            family = None
        traits, length = self._traits(entity)
        key = (asker, action, traits, family)
        if (answer := self._answers.get(key)) is None:
            answer = self._evaluate(asker, action, entity, family)
            length += asker.length + len(family.prefix if family else "")
            # An error's text may name the entity, so it cannot answer for others.
            if length <= CACHED_LENGTH and answer.effect != "error":
                if len(self._answers) >= CACHED_ANSWERS:
                    self._answers.clear()
                self._answers[key] = answer
        return answer

    def _traits(self, entity: Entity) -> tuple[Hashable, int]:
        """All that the rules can tell about an entity, and the length of the free text in that.

        Entities with equal traits share an answer, so a thousand files cost a few evaluations.
        """
        known, patterns = self._rules.entities, self._rules.patterns
        parents = tuple(filter(known.__contains__, entity.parents))
        own = entity.id if (entity.type, entity.id) in known else None
        if entity.attributes is not None:
            text = repr(entity.attributes)
            return (entity.type, own, text), len(text)
        if patterns is None:
            return (entity.type, own, parents, entity.name), len(entity.name)
        return (
            entity.type,
            own,
            parents,
            *(conditions.matches(pattern, entity.name) for pattern in patterns),
        ), 0

    def _compile_worst_case(self, family: Family) -> cedarpy.PolicySet:
        return compiled(conditions.worst_case(self._rules.trees, family))

    def _evaluate(
        self, asker: Asker, action: str, entity: Entity, family: Family | None
    ) -> CedarAnswer:
        principal = asker.principal()
        request = {
            "principal": principal["uid"],
            "action": uid("Action", action),
            "resource": uid(entity.type, entity.id),
            "context": asker.context(),
        }
        try:
            rules = self._worst_case(family) if family else self._rules.parsed
            entities = msgspec.json.encode([principal, entity.json()]).decode()
            answer = cedarpy.is_authorized(request, rules, entities)
        except ValueError as error:
            return CedarAnswer("error", cause=str(error))
        # Cedar skips a rule that fails, and so would allow past a broken `forbid`.
        if errors := answer.diagnostics.errors:
            text = "; ".join(errors)
            failed = self._rules.quoted_in(text)
            if any(self._rules.reads[rule] & {"args", "claims"} for rule in failed):
                # Cedar's own words quote the values.
                text = f"`{'`, `'.join(failed)}` failed on the arguments or claims, as by overflow"
            return CedarAnswer("error", failed, self._rules.renamed(text))
        deciding = tuple(answer.diagnostics.reasons)
        if answer.allowed:
            return CedarAnswer("permitted", deciding)
        return CedarAnswer("forbidden" if deciding else "not_permitted", deciding)
