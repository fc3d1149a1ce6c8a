"""Runs the policy tests. They start no server and look up no record."""

import os
import re
from collections.abc import Collection

from mantlet.admin.explain.described import Explanation, Touched, explain, policy_verdict
from mantlet.admin.policy_tests.file import Expectation, Expectations, caller_of, question
from mantlet.config import Config
from mantlet.config.decoding import decode
from mantlet.config.document import document
from mantlet.config.errors import ConfigError, Key
from mantlet.config.spans import line_of
from mantlet.config.text import read_text
from mantlet.controls.approvals.approvers import from_teams
from mantlet.controls.policy.authorizer import Policy
from mantlet.model import Request, Resource

_FAULTS = frozenset(
    {"policy.error", "policy.check_failed", "schema.guarded_missing", "schema.exposed_type"}
)
"""These deny whoever calls, so they meet `expect = "deny"` only where the test names them."""
_BY_THE_RULES = re.compile(": (forbidden by |no rule permits it)")
"""A record's denial has one rule id. Only the detail tells it from a rule that failed."""


async def run(file: str, config: Config, policy: Policy) -> tuple[int, list[str]]:
    """The number of tests, and a line for each that failed. A mistake raises `SetupError`."""
    failures = []
    with document(file) as tables:
        tests = decode(tables, Expectations).tests
        if not tests:
            raise ConfigError(("tests",), 'there is no test. Add a [tests."what it shows"] table.')
        for name, test in tests.items():
            key = ("tests", name)
            asked = question(test, key, config.settings, os.path.dirname(file))
            decided = await _decide(test, key, asked, config, policy)
            if not _meets(test, decided):
                wanted = test.expect + (f" by {test.rule}" if test.rule else "")
                if test.approvers is not None:
                    wanted += f" for {_approvers(test.approvers)}"
                place = f"{file}:{line_of(read_text(file), key)}"
                failures.append(f"{place}: {name}: expected {wanted}, got {_account(decided)}")
    return len(tests), failures


async def _decide(
    test: Expectation, key: Key, asked: Request | Resource, config: Config, policy: Policy
) -> Explanation | Touched:
    if isinstance(asked, Resource):
        attributes = test.attributes if asked.kind == "record" else None
        return policy_verdict(
            policy,
            caller_of(test, key, config.settings),
            asked,
            attributes,
            approved=test.approved,
            labels=test.labels,
            signals=test.signals,
        )
    told = await explain(
        config,
        policy,
        asked,
        approved=test.approved,
        labels=test.labels,
        signals=test.signals,
        records=test.records,
    )
    for touched in told.resources:
        if touched.kind == "record" and touched.name not in test.records:
            remedy = f'Give its attributes: records."{touched.name}" = {{ ... }}.'
            raise ConfigError((*key, "records"), f"the call touches {touched.name}. {remedy}")
    return told


def _meets(test: Expectation, decided: Explanation | Touched) -> bool:
    if decided.outcome != test.expect:
        return False
    if test.approvers not in (None, frozenset(decided.approvers)):
        return False
    if test.rule is None:
        if decided.rule == "policy.record":
            return _BY_THE_RULES.search(decided.detail or "") is not None
        return decided.rule not in _FAULTS
    return test.rule in (decided.rule, *(rule.name for rule in decided.policy_rules))


def _approvers(teams: Collection[str]) -> str:
    return from_teams(sorted(teams)) if teams else "any approver"


def _account(decided: Explanation | Touched) -> str:
    by = ", ".join(str(rule) for rule in (decided.rule, *decided.policy_rules) if rule)
    account = f"{decided.outcome} by {by}" if by else str(decided.outcome)
    if decided.approvers:
        account += f" for {_approvers(decided.approvers)}"
    cause = decided.detail or (decided.message if isinstance(decided, Explanation) else None)
    return f"{account}: {cause}" if cause else account
