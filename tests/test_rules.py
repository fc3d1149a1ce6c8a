"""The table of rules has the ids of the source, and its remedies name what exists."""

import ast
import re

import pytest

from mantlet import rules
from mantlet.admin.doctor.tools import KINDS
from mantlet.config import json_schema
from mantlet.config.changes import NEEDS_RESTART
from mantlet.controls.anomalies import SIGNALS
from mantlet.guards import name
from mantlet.guards.command import guard as command
from mantlet.guards.path import rules as path_rules
from mantlet.guards.shell import rules as shell_rules
from mantlet.guards.sql import rules as sql_rules
from mantlet.guards.sql.statement import settings as statement
from mantlet.guards.url import rules as url_rules
from tests.support.programs import ROOT

FAMILIES = "|".join({rule.partition(".")[0] for rule in rules.table()})
RULE = re.compile(rf"(?:{FAMILIES})\.(?!(?:jsonl?|toml|py|txt|cedar\w*)$)[a-z_]+")
COMPOSED = {
    *(f"policy.{effect}" for effect in ("not_permitted", "forbidden", "needs_approval", "error")),
    *(f"anomaly.{signal}" for signal in SIGNALS),
    *(f"unguarded.{kind}" for kind, _ in KINDS.values()),
}
NOT_RULES = {
    "schema.function",
    "schema.name",
    "schema.table",
    "path.guard",
    "url.guard",
    "config.worktree",
}
"""The forms of SQL names, two modules and a file of Git's."""


@pytest.mark.slow
def test_the_table_and_the_source_name_the_same_rules():
    in_source = set(COMPOSED)
    for file in ROOT.glob("src/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            match node:
                case ast.Constant(str(text)) if RULE.fullmatch(text):
                    in_source.add(text)
                case ast.Call(ast.Name("Refused" | "Held" | "Finding" | "Diagnosis"), given):
                    # This finds a rule of a new family too. Doctor gives the level first.
                    texts = [str(word.value) for word in given[:2] if type(word) is ast.Constant]
                    in_source.update(filter(re.compile(r"[a-z]+\.[a-z_]+").fullmatch, texts))
    assert set(rules.table()) == in_source - NOT_RULES - set(NEEDS_RESTART)


def test_causes_and_remedies_are_sentences():
    texts = [text for sentences in rules.table().values() for text in sentences]
    assert [text for text in texts if not re.fullmatch(r"[A-Z`].+\.", text)] == []


def test_a_remedy_offers_to_lift_exactly_the_rules_that_can_be():
    guards = (name, path_rules, shell_rules, sql_rules, url_rules, command, statement)
    offered = {rule for rule in rules.table() if "`lift`" in rules.remedy(rule)}
    assert offered == {rule for guard in guards for rule in guard.LIFTABLE}


def test_the_keys_that_a_remedy_names_exist():
    keys = set(re.findall(r'"(\w+)": \{', json_schema.text()))
    remedies = " ".join(map(rules.remedy, rules.table()))
    named = {
        part
        for key in re.findall(r"`\[?([a-z][a-z_.]*)(?:\]?`| =)", remedies)
        for part in key.split(".")
    }
    assert named - keys == {"aud", "iss", "context", "permit", "forbid", "initialize"}


@pytest.mark.parametrize("rule", [None, "", "path", "path.of_a_later_version"])
def test_an_unknown_rule_has_no_remedy(rule):
    assert rules.remedy(rule) is None
