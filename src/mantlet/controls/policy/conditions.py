"""What rules ask of `resource.name` and of the caller's history, read from Cedar's JSON form.

A star, or a folder, stands for names that nobody has listed. `worst_case` rewrites the rules so
that Cedar can answer for all of those at once. `best_case` does so for every context.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from mantlet.config.declared import Declared
from mantlet.model import Json, Resource

Pattern = tuple[str, ...]
"""The literal pieces around a `like`'s wildcards. One piece is an exact name."""

_NAME = {".": {"left": {"Var": "resource"}, "attr": "name"}}
_CONTEXT = {"Var": "context"}
_APPROVED = {".": {"left": _CONTEXT, "attr": "approved"}}
FACTS = frozenset({"claims", "tool", "tool_labels", "args"})
"""What Cedar is told only if a rule reads it, since each splits the cache of answers."""


class Family(NamedTuple):
    """Every name that starts with `prefix`."""

    prefix: str
    dotted: bool
    """Whether the rest may hold a dot. A column's does only within quotes."""

    def some_match(self, pattern: Pattern) -> bool:
        dotted = self.dotted or any('"' in piece for piece in pattern)
        # Some start of the pattern must match the prefix. The name can then supply the remainder.
        for n, piece in enumerate(pattern):
            for cut in range(len(piece) + 1):
                remainder = piece[cut:] + "".join(pattern[n + 1 :])
                start = (*pattern[:n], piece[:cut])
                if (dotted or "." not in remainder) and matches(start, self.prefix):
                    return True
        return False

    def all_match(self, pattern: Pattern) -> bool:
        return len(pattern) > 1 and not pattern[-1] and matches(pattern, self.prefix)


def matches(pattern: Pattern, name: str) -> bool:
    if len(pattern) == 1:
        return name == pattern[0]
    at = len(pattern[0])
    for piece in pattern[1:-1]:
        if (at := name.find(piece, at)) < 0:
            return False
        at += len(piece)
    return name.startswith(pattern[0]) and name.endswith(pattern[-1], at)


def nodes(tree: Any) -> Iterator[Json]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending.extend(node.values())
        elif isinstance(node, list):
            pending.extend(node)


def patterns_in(trees: Json) -> tuple[Pattern, ...] | None:
    """All that the rules compare a name with, or None if they also use it in another way."""
    tests = [test for node in nodes(trees) if (test := _test(node)) is not None]
    if len(tests) != sum(map(_is_name, nodes(trees))):
        return None
    return tuple(sorted({pattern for test in tests for pattern in test}))


def compares_name(node: Json) -> list[Pattern]:
    """The patterns of a node that is a test of the name. Empty for any other node."""
    return _test(node) or []


def worst_case(trees: Json, family: Family) -> Json:
    """The rules with each test of a name settled against the caller, if any member would be."""
    return _settled(trees, lambda body, worst: _settle_name(body, family, worst), "forbid")


def _settled(trees: Json, settle: Callable[[Json, bool], Json], favoured: str) -> Json:
    """Rewrite each condition. `settle` is told which value helps the `favoured` effect to win."""
    rewritten = {}
    for rule, tree in trees.items():
        helps = tree["effect"] == favoured
        conditions = [
            {**clause, "body": settle(clause["body"], helps == (clause["kind"] == "when"))}
            for clause in tree["conditions"]
        ]
        rewritten[rule] = {**tree, "conditions": conditions}
    return rewritten


def _settle_name(node: Json, family: Family, worst: bool) -> Json:
    if (test := _test(node)) is not None:
        negated = "!=" in node
        holds = family.some_match if worst != negated else family.all_match
        return {"Value": any(map(holds, test)) != negated}
    ((operator, operands),) = node.items()
    if operator in ("&&", "||", "!"):
        worst = worst != (operator == "!")
        return {
            operator: {
                side: _settle_name(operand, family, worst) for side, operand in operands.items()
            }
        }
    return {"Value": worst} if any(map(_is_name, nodes(node))) else node


def _is_name(node: Json) -> bool:
    is_name = isinstance(access := node.get("."), dict) and access.get("attr") == "name"
    return is_name and _path(node)[0] not in ("context", "principal")


def _path(node: Json) -> list[str]:
    """The variable and attributes in `a.b.c` or `a.b has c`. The first is "" for no variable."""
    match node:
        case {".": {"left": left, "attr": attr}} | {"has": {"left": left, "attr": attr}}:
            return [*_path(left), *(attr if isinstance(attr, list) else [attr])]
        case {"Var": str(variable)}:
            return [variable]
    return [""]


def facts_in(tree: Json) -> frozenset[str]:
    """Which of `FACTS` a rule may read. To use the context as a whole is to read them all."""
    found = list(nodes(tree["conditions"]))
    paths = [path for path in map(_path, found) if len(path) > 1]
    if found.count(_CONTEXT) > sum(len(path) == 2 and path[0] == "context" for path in paths):
        return FACTS
    return FACTS.intersection(word for path in paths if path[0] != "resource" for word in path)


def undeclared_in(tree: Json, declared: Declared) -> str:
    """An argument or a claim that a rule asks for and the config lacks, or else ""."""
    arguments = [["context", "args", *one.name.split(".")] for one in declared.arguments]
    known = arguments + [["principal", "claims", name] for name, _ in declared.claims]
    for path in map(_path, nodes(tree["conditions"])):
        is_declarable = len(path) > 2 and path[:2] in (["context", "args"], ["principal", "claims"])
        if is_declarable and not any(one[: len(path)] == path for one in known):
            return ".".join(path)
    return ""


def matches_an_address(node: Json) -> bool:
    """Whether a node tests an argument as `like "*@example.com"` does."""
    match node:
        case {"like": {"left": left, "pattern": ["Wildcard", {"Literal": str(text)}, *_]}}:
            return text.startswith("@") and _path(left)[:2] == ["context", "args"]
    return False


def may_cover(tree: Json, resource: Resource) -> bool:
    """False if a rule's scope leaves the resource out, whoever asks."""
    action, scope = tree["action"], tree["resource"]
    actions = [entity["id"] for entity in action.get("entities", [action.get("entity")]) if entity]
    if action["op"] != "All" and resource.action not in actions:
        return False
    first = resource.name.partition("/")[0]
    kinds = {"record": [first], "column": ["Column", "Table"]}.get(
        resource.kind, [resource.kind.title()]
    )
    if scope.get("entity_type", kinds[0]) not in kinds:
        return False
    match scope.get("in", scope).get("entity"):
        case {"type": "Server", "id": server}:
            return resource.kind in ("tool", "prompt", "resource") and server == first
        case {"type": "Tool" | "Prompt" as kind, "id": name}:
            return kind in kinds and name == resource.name
        case {"type": kind}:
            return ("File" if kind == "Folder" else kind) in kinds
    return True


def _test(node: Json) -> list[Pattern] | None:
    """The patterns that `node` compares the name with, if that is all it does."""
    match node:
        case {"like": {"left": left, "pattern": parts}} if left == _NAME:
            pieces = [""]
            for part in parts:
                if part == "Wildcard":
                    pieces.append("")
                else:
                    pieces[-1] += part["Literal"]
            return [tuple(pieces)]
        case {"==": {"left": left, "right": right}} | {"!=": {"left": left, "right": right}}:
            if _NAME in (left, right):
                return _literals([right if left == _NAME else left])
        case {"contains": {"left": {"Set": items}, "right": right}} if right == _NAME:
            return _literals(items)
    return None


def _literals(items: list[Json]) -> list[Pattern] | None:
    values: list[Any] = [item.get("Value") for item in items]
    return (
        [(value,) for value in values] if all(isinstance(value, str) for value in values) else None
    )


def reads_history(tree: Json) -> bool:
    """Any use of the context but `context.approved` counts."""
    found = list(nodes(tree))
    return found.count(_CONTEXT) > found.count(_APPROVED)


def best_case(trees: Json) -> Json:
    """The rules with each test of the history settled in the caller's favour.

    A list of tools outlives the history in which it was made. What these deny, no history allows.
    """
    return _settled(trees, _settle_history, "permit")


def _settle_history(node: Json, best: bool) -> Json:
    if not reads_history(node):
        return node
    ((operator, operands),) = node.items()
    if operator in ("&&", "||", "!"):
        best = best != (operator == "!")
        return {
            operator: {side: _settle_history(operand, best) for side, operand in operands.items()}
        }
    if operator == "if-then-else":
        then, otherwise = (
            _settle_history(operands["then"], best),
            _settle_history(operands["else"], best),
        )
        if reads_history(operands["if"]):
            return {"||" if best else "&&": {"left": then, "right": otherwise}}
        return {operator: {"if": operands["if"], "then": then, "else": otherwise}}
    return {"Value": best}
