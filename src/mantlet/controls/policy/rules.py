"""Parses and validates a policy. Cedar's bindings give no positions, so lines are found here."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

import cedarpy
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mantlet.config.declared import Declared
from mantlet.config.records import RecordSettings
from mantlet.controls.policy import entities, schema
from mantlet.controls.policy.conditions import (
    Pattern,
    best_case,
    facts_in,
    nodes,
    patterns_in,
    reads_history,
    undeclared_in,
)
from mantlet.controls.policy.folding import Folding
from mantlet.model import Json, SetupError
from mantlet.system.text import printable

APPROVERS = "approvers"
"""The annotation that names the team whose approval a rule waits for."""
_APPROVED = {".": {"left": {"Var": "context"}, "attr": "approved"}}
_STRING_OR_COMMENT = r'"(?:\\.|[^"\\])*"|//[^\n]*'
_SYNTAX_REMEDY = 'A rule reads "permit (principal, action, resource) when { ... };".'

# (part of the validator's message, remedy). The first that matches is given.
_REMEDIES = (
    (
        "optional attribute",
        "An argument or a claim may be missing. Test it first: `context.args has NAME && ...`.",
    ),
    (
        "attribute",
        "A User has scopes, client and the claims in auth.claims, a resource has name, a record "
        "has the attributes in its [records] table, and the context has approved, labels, signals, "
        "tool, tool_labels and the args that have `expose`. Use `is` to say which type a rule is "
        "for.",
    ),
    (
        "entity type",
        "Use User, Team, Server, Tool, Prompt, Resource, Table, Column, Folder, File, Host, "
        "Program or a kind of record from the config.",
    ),
    (
        "action",
        "A User may call a Tool, read a Prompt or Resource, read or write data, connect to a Host "
        "and run a Program. A resource is `in` a Server or Folder, never equal to one.",
    ),
    ("", "Make the rule agree with Mantlet's schema."),
)


class Mention(Struct, frozen=True):
    """An entity that a rule spells out."""

    rule: str
    kind: str
    written: str
    id: str


class Rules(Struct, frozen=True):
    """A parsed policy, with what its rules name and read."""

    parsed: cedarpy.PolicySet
    names: dict[str, str]
    """By Cedar's id for a rule: its `@id`, or else FILE:LINE."""
    lines: dict[str, int]
    approvers: dict[str, str]
    """By rule: the team that its `@approvers` names."""
    reading_approval: frozenset[str]
    """The rules that read `context.approved`."""
    trees: Json
    """Each rule in Cedar's JSON form."""
    entities: frozenset[entities.Uid]
    """Every entity that a rule spells out."""
    mentions: tuple[Mention, ...]
    patterns: tuple[Pattern, ...] | None
    """All that the rules compare a name with, or None if they also use it in another way."""
    reads_context: bool
    reads: dict[str, frozenset[str]]
    """For each rule, which of `conditions.FACTS` it may read."""
    best_case: cedarpy.PolicySet | None
    """The rules as the most favourable history and call leave them, if they read either."""

    def quoted_in(self, message: str) -> tuple[str, ...]:
        """The rules that one of Cedar's messages is about."""
        return tuple(rule for rule in re.findall(r"`(policy\d+)`", message) if rule in self.names)

    def renamed(self, message: str) -> str:
        """One of Cedar's messages, with our names for the rules in place of its ids."""
        return re.sub(r"`(policy\d+)`", lambda found: self.names.get(found[1], found[0]), message)


class _Statement(Struct, frozen=True):
    line: int
    text: str

    def line_of(self, message: str) -> int:
        """The line of the first word that `message` quotes, or else the rule's first line."""
        for word in re.findall(r"`([^`]+)`", message):
            if found := re.search(rf'(?<![\w"]){re.escape(word)}(?!\w)', self.text):
                return self.line + self.text.count("\n", 0, found.start())
        return self.line


def in_order(rules: Iterable[str]) -> list[str]:
    """Cedar's ids for some rules, once each and in the order of the text."""
    return sorted(set(rules), key=lambda rule: int(rule.removeprefix("policy")))


def compiled(trees: Json) -> cedarpy.PolicySet:
    whole = {"staticPolicies": trees, "templates": {}, "templateLinks": []}
    return cedarpy.PolicySet.from_json_str(msgspec.json.encode(whole).decode())


def folded(rules: Rules, folding: Folding) -> Rules | None:
    """The rules for paths that `folding` has folded. `None` if no `forbid` looks at a path."""
    forbids = {rule: tree for rule, tree in rules.trees.items() if tree["effect"] == "forbid"}
    paths = [mention for mention in rules.mentions if mention.kind in ("File", "Folder")]
    if patterns_in(forbids) == () and not any(path.rule in forbids for path in paths):
        return None
    trees = folding.of_rules(forbids)
    named = frozenset((path.kind, folding.fold(path.id)) for path in paths)
    return replace(
        rules, parsed=compiled(trees), trees=trees, entities=named, patterns=patterns_in(trees)
    )


def too_deep(rules: Rules, folding: Folding) -> Iterator[int]:
    """The line of each `forbid` for which `folded` raises `ValueError`."""
    for rule, tree in rules.trees.items():
        try:
            compiled(folding.of_rules({rule: tree} if tree["effect"] == "forbid" else {}))
        except ValueError:
            yield rules.lines[rule]


def parse(text: str, file: str, records: Mapping[str, RecordSettings], declared: Declared) -> Rules:
    # Cedar numbers the rules in the order of the text.
    statements = {f"policy{n}": statement for n, statement in enumerate(statements_in(text))}
    try:
        parsed = cedarpy.PolicySet.from_str(text)
    except ValueError as error:
        line, cause = next(filter(None, map(_syntax_fault, statements.values())), (1, str(error)))
        raise _setup_error(file, line, f"not valid Cedar: {cause}. {_SYNTAX_REMEDY}") from None

    # A template applies to nobody until it is linked, so a `forbid` would silently do nothing.
    if templates := parsed.templates():
        line = min(statements[template["id"]].line for template in templates)
        raise _setup_error(
            file, line, "templates are not supported. Replace each ?slot by an entity."
        )

    faults = [
        (statements[fault.policy_id], re.sub(r"^for policy `\w+`, ", "", fault.error))
        for fault in cedarpy.validate_policies(text, schema.build(records, declared)).errors
    ]
    if faults:
        statement, cause = min(faults, key=lambda fault: fault[0].line)
        remedy = next(remedy for part, remedy in _REMEDIES if part in cause)
        raise _setup_error(file, statement.line_of(cause), f"{cause}. {remedy}")

    trees = msgspec.json.decode(cedarpy.policies_to_json_str(text))["staticPolicies"]
    ids: dict[str, str] = {}
    approvers: dict[str, str] = {}
    for rule, statement in statements.items():
        # Cedar takes such a test to be false, so a misspelt name would switch a `forbid` off.
        if unknown := undeclared_in(trees[rule], declared):
            remedy = "Correct the name, or declare it with `expose` or in auth.claims."
            raise _setup_error(file, statement.line, f"{unknown} is not declared. {remedy}")
        annotations = trees[rule].get("annotations", {})
        if APPROVERS in annotations:
            if problem := _approvers_problem(trees[rule]):
                raise _setup_error(file, statement.line, f"@{APPROVERS} {problem}")
            approvers[rule] = annotations[APPROVERS]
        name = annotations.get("id")
        if name in ids:
            raise _setup_error(file, statement.line, f'@id("{name}") is used twice. Rename one.')
        if name:
            ids[name] = rule
    places = {rule: f"{os.path.basename(file)}:{s.line}" for rule, s in statements.items()}
    mentions = []
    for rule, tree in trees.items():
        for node in nodes(tree):
            kind, name = node.get("type"), node.get("id")
            if isinstance(kind, str) and isinstance(name, str):
                node["id"] = entities.canonical(kind, name, os.path.dirname(file))
                mentions.append(Mention(rule, kind, name, node["id"]))
    try:
        # Cedar's JSON reader takes less nesting than its parser, so it is used only if need be.
        if any(mention.written != mention.id for mention in mentions):
            parsed = compiled(trees)
        at_best = compiled(best_case(trees)) if reads_history(trees) else None
    except ValueError as error:
        problem = f"a rule is nested too deeply ({error}). Split it, or use a set."
        raise _setup_error(file, 1, problem) from None
    return Rules(
        parsed,
        names=places | {rule: name for name, rule in ids.items()},
        lines={rule: statement.line for rule, statement in statements.items()},
        approvers=approvers,
        reading_approval=frozenset(rule for rule in trees if _APPROVED in nodes(trees[rule])),
        trees=trees,
        entities=frozenset((mention.kind, mention.id) for mention in mentions),
        mentions=tuple(mentions),
        patterns=patterns_in(trees),
        reads_context=any(node.get("Var") == "context" for node in nodes(trees)),
        reads={rule: facts_in(tree) for rule, tree in trees.items()},
        best_case=at_best,
    )


def _approvers_problem(tree: Json) -> str | None:
    team = tree["annotations"][APPROVERS]
    if not team or team != team.strip() or not team.isprintable():
        return f'needs the name of one team, as in @{APPROVERS}("finance").'
    if _APPROVED not in nodes(tree["conditions"]):
        return "belongs on a rule that reads context.approved. Add that condition, or remove it."
    return None


def statements_in(text: str) -> Iterator[_Statement]:
    """Each rule without its comments, split at the semicolons that are outside strings."""
    text = re.sub(_STRING_OR_COMMENT, lambda m: m[0] if m[0][0] == '"' else "", text, flags=re.S)
    line = 1
    for piece in re.findall(rf"(?:{_STRING_OR_COMMENT}|[^;])*+;?", text, flags=re.S):
        if body := piece.lstrip():
            yield _Statement(line + piece.count("\n") - body.count("\n"), body.rstrip())
        line += piece.count("\n")


def _syntax_fault(statement: _Statement) -> tuple[int, str] | None:
    cause = _syntax_error(statement.text)
    if cause is None:
        return None
    if cause.startswith(("unexpected token", "invalid token")):
        # The parser stops at the bad token, so the shortest start that fails alike holds it.
        lines = statement.text.split("\n")
        for n in range(len(lines)):
            if _syntax_error("\n".join(lines[: n + 1])) == cause:
                return statement.line + n, cause
    if cause.startswith("unexpected end"):
        return statement.line + statement.text.count("\n"), cause
    return statement.line_of(cause), cause


def _syntax_error(text: str) -> str | None:
    try:
        cedarpy.PolicySet.from_str(text)
    except ValueError as error:
        return str(error)
    return None


def _setup_error(file: str, line: int, problem: str) -> SetupError:
    return SetupError(printable(f"{file}:{line}: {problem}"))
