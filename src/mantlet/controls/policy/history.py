"""What rules ask of the caller's history: `context.labels` and `context.signals`.

A list of tools outlives the history in which it was made. `best_case` rewrites the rules so that
Cedar can answer for every history at once. What they then deny, no history allows.
"""

from mantlet.controls.policy.names import nodes, settled
from mantlet.model import Json

_CONTEXT = {"Var": "context"}
_APPROVED = {".": {"left": _CONTEXT, "attr": "approved"}}


def is_read_in(tree: Json) -> bool:
    """Any use of the context but `context.approved` counts."""
    found = list(nodes(tree))
    return found.count(_CONTEXT) > found.count(_APPROVED)


def best_case(trees: Json) -> Json:
    """The rules with each test of the history settled in the caller's favour."""
    return settled(trees, _settle, "permit")


def _settle(node: Json, best: bool) -> Json:
    if not is_read_in(node):
        return node
    ((operator, operands),) = node.items()
    if operator in ("&&", "||", "!"):
        best = best != (operator == "!")
        return {operator: {side: _settle(operand, best) for side, operand in operands.items()}}
    if operator == "if-then-else":
        then, otherwise = _settle(operands["then"], best), _settle(operands["else"], best)
        if is_read_in(operands["if"]):
            return {"||" if best else "&&": {"left": then, "right": otherwise}}
        return {operator: {"if": operands["if"], "then": then, "else": otherwise}}
    return {"Value": best}
