"""Decides whether a caller may make a call, and touch all that the call touches."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from mantlet.config import Config
from mantlet.config.declared import UNDECLARED, Declared
from mantlet.config.records import RecordSettings
from mantlet.config.text import read_text
from mantlet.controls.policy import conditions, folding, rules, unmatched
from mantlet.controls.policy.entities import Asker
from mantlet.controls.policy.evaluator import CACHED_ANSWERS, CACHED_LENGTH, CedarAnswer, Evaluator
from mantlet.controls.policy.questions import Questions
from mantlet.controls.policy.stage import NO_CALL, CallFacts, OfferKind, offered
from mantlet.model import Caller, Decision, Finding, Held, Json, Outcome, Refused, Resource

_NO_RECORDS: Mapping[str, RecordSettings] = MappingProxyType({})
_JUDGED_BY_NAME = frozenset({"tool", "table", "column", "host", "program"})
"""Their verdicts can be kept. A file's also depends on the disk, and a record's on its source."""

# What the model is told. A rule's name and text are for the operator only.
_DENIED = "the policy does not let you {action} {name}. Ask the operator if you need it."
_MESSAGES = {
    "not_permitted": _DENIED,
    "forbidden": _DENIED,
    "needs_approval": "the policy lets you {action} {name} only with a person's approval.",
    "error": "the policy could not be evaluated. Ask the operator to mend it.",
}
_NO_RECORD = "there is no such {kind} that you may {action}. Check the id, or ask the operator."
# By kind, for a denial that comes from something that the resource holds.
_WITHIN = {
    "column": "the policy does not let you {action} all of {name}. Name the columns that you need.",
    "file": "the policy does not let you {action} all that {name} may hold. Name a path inside it.",
}
_TOO_DEEP = (
    "this rule is nested too deeply to be checked against other spellings of a path. On a disk "
    "that ignores case or Unicode forms, files are refused until you split it, or use a set."
)


class PolicyVerdict(Struct, frozen=True):
    """The policy's decision on one resource."""

    outcome: Outcome
    rules: tuple[str, ...] = ()
    """The names of the rules that decided. For a hold, those that would permit once approved."""
    places: tuple[tuple[str, int], ...] = ()
    """The file and line of each of `rules`."""
    finding: Finding | None = None
    """Unless the outcome is "allow"."""
    approvers: tuple[str, ...] = ()
    """For a hold, the teams that must each approve."""


class Policy:
    """A validated policy. It never changes."""

    def __init__(
        self,
        text: str,
        file: str,
        records: Mapping[str, RecordSettings] = _NO_RECORDS,
        declared: Declared = UNDECLARED,
    ) -> None:
        self.version = hashlib.sha256(text.encode()).hexdigest()[:12]
        self._file = file
        self._rules = rules.parse(text, file, records, declared)
        self._facts = frozenset[str]().union(*self._rules.reads.values())
        self._questions = Questions(self._rules, dict(records))
        self._evaluator = Evaluator(self._rules)
        self._allowed: dict[tuple[Asker, Resource], PolicyVerdict] = {}
        self._could_see_cached = lru_cache(1024)(self._could_see)
        self._folded: list[tuple[folding.Folding, Questions, Evaluator]] = []
        self._unfoldable: list[folding.Folding] = []
        """The ways in which a `forbid` is nested too deeply to be folded."""
        for way in (folding.CASE, folding.FORM):
            try:
                if folded := rules.folded(self._rules, way):
                    questions = Questions(folded, records, way.fold)
                    self._folded.append((way, questions, Evaluator(folded)))
            except ValueError:
                self._unfoldable.append(way)
        best_case = self._rules.best_case
        self._at_best = (
            None if best_case is None else Evaluator(replace(self._rules, parsed=best_case))
        )

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        records: Mapping[str, RecordSettings] = _NO_RECORDS,
        declared: Declared = UNDECLARED,
    ) -> Self:
        file = os.fspath(path)
        return cls(read_text(file), file, records, declared)

    @property
    def rule_count(self) -> int:
        return len(self._rules.names)

    @property
    def approvers(self) -> list[tuple[str, str]]:
        """The name of each rule that wants its approver from a team, and that team."""
        return [(self._rules.names[rule], team) for rule, team in self._rules.approvers.items()]

    def mentions(self, kind: str) -> set[str]:
        """The ids that the rules spell out for one entity type, such as "Tool"."""
        return {name for found, name in self._rules.entities if found == kind}

    def facts_read(self, resource: Resource) -> set[str]:
        """Those of `conditions.FACTS` on which the verdict on a resource may depend."""
        return {
            fact
            for rule, facts in self._rules.reads.items()
            if facts and conditions.may_cover(self._rules.trees[rule], resource)
            for fact in facts
        }

    def warnings(self, config: Config, offers: unmatched.Offers) -> list[str]:
        """The names that match nothing and the rules that are too deep, each with its line."""
        file = os.path.basename(self._file)
        deep = rules.too_deep(self._rules, self._unfoldable[0]) if self._unfoldable else []
        found = unmatched.warnings(self._rules, self._file, config, offers)
        return found + [f"{file}:{line}: {_TOO_DEEP}" for line in deep]

    def authorize(
        self,
        call: Decision,
        touched: Iterable[Resource],
        *,
        records: Mapping[str, Json | None] | None = None,
        approved: bool = False,
        shallow: bool = False,
    ) -> tuple[str, ...]:
        """The rules that permit all that is `touched`. Raises `Refused` or `Held` if none do.

        `shallow` vouches that the call only lists the folders that it reads, or has each file in
        them judged. Otherwise a folder stands for all that it may hold.
        """
        asker = Asker.of(call.request.caller, approved, call.caller_labels, call.signals)
        if self._facts:
            asker = asker.knowing(self._facts, call.request.caller, CallFacts.of(call))
        records = call.records if records is None else records
        permits: list[str] = []
        held: Finding | None = None
        teams: set[str] = set()
        for resource in touched:
            verdict = self._verdict(asker, resource, records.get(resource.name), shallow)
            if (found := verdict.finding) is None:
                permits += verdict.rules
            elif verdict.outcome == "deny":
                raise Refused(found.rule, found.message, found.detail)
            else:
                if held is None or (verdict.approvers and not teams):
                    held = found
                teams.update(verdict.approvers)
        if held:
            hold = Held(held.rule, held.message, held.detail)
            hold.approvers = tuple(sorted(teams))
            raise hold
        return tuple(dict.fromkeys(permits))

    def verdict(
        self,
        caller: Caller,
        resource: Resource,
        *,
        attributes: Json | None = None,
        approved: bool = False,
        shallow: bool = False,
        labels: frozenset[str] = frozenset(),
        signals: frozenset[str] = frozenset(),
        call: CallFacts = NO_CALL,
    ) -> PolicyVerdict:
        """The decision on one resource. A record without `attributes` does not exist."""
        asker = self._asker(Asker.of(caller, approved, labels, signals), caller, call)
        return self._verdict(asker, resource, attributes, shallow)

    def could_see(self, caller: Caller, server: str, kind: OfferKind, name: str) -> bool:
        """Whether a list shows it: some context could let the caller use it.

        If not, `authorize` refuses it whatever the approval, history and arguments.
        """
        could_see = self._could_see_cached if len(name) <= CACHED_LENGTH else self._could_see
        return could_see(caller, server, kind, name)

    def _could_see(self, caller: Caller, server: str, kind: OfferKind, name: str) -> bool:
        resource = offered(server, kind, name)
        if self._at_best is None:
            return self.verdict(caller, resource).outcome != "deny"
        for approved in (False, True):
            answer, _ = self._answer(
                self._asker(Asker.of(caller, approved), caller, NO_CALL),
                resource,
                None,
                False,
                self._at_best,
            )
            # A rule that fails here may not be reached in the context of a real call.
            if answer.effect == "permitted" or (answer.effect == "error" and answer.rules):
                return True
        return False

    def _asker(self, asker: Asker, caller: Caller, call: CallFacts) -> Asker:
        return asker.knowing(self._facts, caller, call) if self._facts else asker

    def _verdict(
        self, asker: Asker, resource: Resource, attributes: Json | None, shallow: bool
    ) -> PolicyVerdict:
        if resource.kind not in _JUDGED_BY_NAME:
            return self._evaluate(asker, resource, attributes, shallow)
        if (verdict := self._allowed.get((asker, resource))) is None:
            verdict = self._evaluate(asker, resource, None, False)
            if verdict.finding is None and len(resource.name) + asker.length <= CACHED_LENGTH:
                if len(self._allowed) >= CACHED_ANSWERS:
                    self._allowed.clear()
                self._allowed[asker, resource] = verdict
        return verdict

    def _evaluate(
        self, asker: Asker, resource: Resource, attributes: Json | None, shallow: bool
    ) -> PolicyVerdict:
        answer, within = self._answer(asker, resource, attributes, shallow)
        if answer.effect == "permitted":
            return self._conclude("allow", answer)
        detail = self._detail(answer)
        if answer.effect != "error" and not asker.approved and self._rules.reads_context:
            then, _ = self._answer(replace(asker, approved=True), resource, attributes, shallow)
            if then.effect == "permitted":
                held = self._conclude("hold", then, _finding("needs_approval", resource, detail))
                return self._with_approvers(held, asker, resource, attributes, shallow)
        return self._conclude("deny", answer, _finding(answer.effect, resource, detail, within))

    def _with_approvers(
        self,
        held: PolicyVerdict,
        asker: Asker,
        resource: Resource,
        attributes: Json | None,
        shallow: bool,
    ) -> PolicyVerdict:
        """Adds the team of each `forbid` that an approval lifts, and of each `permit` it needs.

        The first question that holds a call may not be the one that names a team, so all are asked.
        """
        if not (named := self._rules.approvers):
            return held
        ways = [(self._questions, self._evaluator)]
        if resource.kind == "file":
            ways += [(q, ask) for way, q, ask in self._folded if way.applies_to(resource.name)]
        approved, waiting = replace(asker, approved=True), set[str]()
        for questions, evaluator in ways:
            for question in questions.about(resource, attributes, shallow):
                asked = resource.action, question.entity, question.family
                if (answer := evaluator.ask(asker, *asked)).effect == "error":
                    return self._conclude("deny", answer, _finding("error", resource, answer.cause))
                if answer.effect == "permitted":
                    continue
                waiting.update(answer.rules)
                permits = evaluator.ask(approved, *asked).rules if question.needs_permit else ()
                if self._rules.reading_approval.issuperset(permits):
                    waiting.update(permits)
        teams = {named[rule] for rule in waiting & named.keys()}
        return replace(held, approvers=tuple(sorted(teams)))

    def _answer(
        self,
        asker: Asker,
        resource: Resource,
        attributes: Json | None,
        shallow: bool,
        evaluator: Evaluator | None = None,
    ) -> tuple[CedarAnswer, bool]:
        """The first answer that denies, and whether it is about something inside the resource."""
        ask = (evaluator or self._evaluator).ask
        permits: tuple[str, ...] = ()
        try:
            for question in self._questions.about(resource, attributes, shallow):
                answer = ask(asker, resource.action, question.entity, question.family)
                if answer.effect == "permitted":
                    permits += answer.rules
                elif question.needs_permit or answer.effect != "not_permitted":
                    return answer, question.within
            if resource.kind == "file" and (found := self._respelt(asker, resource, shallow)):
                return found
        except ValueError as error:
            return CedarAnswer("error", cause=str(error)), False
        return CedarAnswer("permitted", permits), False

    def _respelt(
        self, asker: Asker, file: Resource, shallow: bool
    ) -> tuple[CedarAnswer, bool] | None:
        """A `forbid` that the path meets in another spelling, which its file system takes for it.

        No permit is asked, so none grows. The disk is probed only once such a `forbid` is found.
        """
        for way, questions, evaluator in self._folded:
            for question in questions.about(file, None, shallow):
                answer = evaluator.ask(asker, file.action, question.entity, question.family)
                if answer.effect != "not_permitted":
                    if way.applies_to(file.name):
                        return answer, question.within
                    break
        if any(way.applies_to(file.name) for way in self._unfoldable):
            return CedarAnswer("error", cause="a forbid is nested too deeply for this disk"), False
        return None

    def _detail(self, answer: CedarAnswer) -> str:
        if answer.effect == "forbidden":
            names = (self._rules.names[rule] for rule in rules.in_order(answer.rules))
            return f"forbidden by {', '.join(names)}"
        return answer.cause or "no rule permits it"

    def _conclude(
        self, outcome: Outcome, answer: CedarAnswer, finding: Finding | None = None
    ) -> PolicyVerdict:
        deciding = rules.in_order(answer.rules)
        names = tuple(self._rules.names[rule] for rule in deciding)
        places = tuple((self._file, self._rules.lines[rule]) for rule in deciding)
        return PolicyVerdict(outcome, names, places, finding)


def _finding(reason: str, resource: Resource, detail: str, within: bool = False) -> Finding:
    action, name = resource.action, resource.name
    if resource.kind == "record" and reason != "needs_approval":
        # Missing, forbidden or failing, a record gets one answer: any other would show it exists.
        message = _NO_RECORD.format(kind=name.partition("/")[0], action=action)
        return Finding("policy.record", message, f"{name}: {detail}")
    message = _WITHIN[resource.kind] if within and reason != "error" else _MESSAGES[reason]
    verb = "connect to" if action == "connect" else action
    return Finding(f"policy.{reason}", message.format(action=verb, name=name), detail)
