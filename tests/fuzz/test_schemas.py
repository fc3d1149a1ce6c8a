"""The bound on a schema's cost, against a count of what the validator really applies."""

from collections import Counter

import jsonschema_rs
import pytest

from mantlet import Refused
from mantlet.guards.schema import cost as schema_cost
from mantlet.guards.schema.guard import SchemaGuard
from tests.fuzz.generators import altered, seeds

pytestmark = pytest.mark.slow

SINGLE = ["not", "if", "then", "items", "contains", "additionalProperties"]
SINGLE += ["unevaluatedProperties", "unevaluatedItems"]
TABLES = ["properties", "properties", "properties", "patternProperties", "dependentSchemas"]
REFERENCES = ["#", "#/$defs/a", "#/%24defs/b", "#a", "#b"]
AGAIN = {"type": "object", "properties": {"a": {"$ref": "#"}}}


def subschema(rng, depth):
    schema = {"counted": True}
    for _ in range(rng.randint(1, 2) if depth else 0):
        match rng.randrange(5):
            case 0:
                schema[rng.choice(SINGLE)] = subschema(rng, depth - 1)
            case 1 | 2:
                schema[rng.choice(TABLES)] = {"a": subschema(rng, depth - 1)}
            case _:
                key = rng.choice(["allOf", "allOf", "anyOf", "oneOf", "prefixItems"])
                schema[key] = [subschema(rng, depth - 1) for _ in range(2)]
    return schema | ({"$ref": rng.choice(REFERENCES)} if not depth and rng.random() < 0.4 else {})


def generated(rng):
    definitions = {name: subschema(rng, 2) | {"$anchor": name} for name in "ab"}
    return subschema(rng, 2) | {"$defs": definitions}


def nested(depth, value, in_list=lambda: False):
    for _ in range(depth):
        value = [value] if in_list() else {"a": value}
    return value


def rule(schema, arguments):
    try:
        return SchemaGuard(schema).check(arguments)
    except Refused as refused:
        return refused.rule


def test_the_validator_applies_no_more_than_the_bound_lets_through(monkeypatch):
    monkeypatch.setattr(schema_cost, "MAX_COST", 100)
    applied, verdicts = Counter(), Counter()

    class Counted:
        def __init__(self, *_):
            pass

        def validate(self, value):
            applied[repr(value)] += 1

    for rng in seeds(300):
        schema, value = generated(rng), nested(12, 1, lambda rng=rng: rng.random() < 0.15)
        cost = schema_cost.Cost(schema)
        is_refused = bool(cost.fault) or cost.is_excessive_for(value)
        verdicts[is_refused] += 1
        if not is_refused:
            applied.clear()
            jsonschema_rs.validator_for(schema, keywords={"counted": Counted}).is_valid(value)
            cost._may_be_a_tree = False
            most = 100 * (schema_cost.FORGETFULNESS if cost.is_excessive_for(value) else 1)
            assert max(applied.values(), default=0) <= most, (schema, value)
    assert min(verdicts[True], verdicts[False]) > 30


def test_a_damaged_schema_gives_a_verdict_on_any_arguments():
    verdicts = Counter()
    for rng in seeds(200):
        schema = altered(rng, generated(rng), [*REFERENCES, "#/", "#/allOf/-1", "a", "?", "#%"])
        arguments = {"a": altered(rng, nested(3, 1))}
        if "\\ud800" not in repr([schema, arguments]):  # the wire refuses it
            verdicts[rule(schema, arguments)] += 1
    assert verdicts.keys() == {None, "schema.unusable", "schema.invalid_arguments"}


@pytest.mark.parametrize(
    "schema", [{"allOf": [AGAIN, AGAIN]}, {"anyOf": [AGAIN, AGAIN], "$defs": {"a": {"$id": "a"}}}]
)
def test_a_schema_that_doubles_at_each_level_takes_only_shallow_arguments(schema):
    assert rule(schema, nested(4, {})) is None
    with pytest.raises(Refused, match="Nest them less deeply"):
        SchemaGuard(schema).check(nested(12, {}))


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_a_tree_of_many_kinds_of_node_may_be_deep(keyword):
    """Unless the validator remembers, this takes 20 to the power of 30 steps."""
    children = {"items": {"$ref": "#"}}
    kinds = [{"properties": {"children": children, "type": {"const": n}}} for n in range(20)]

    def tree(*leaves):
        nodes = [{"type": it} for it in leaves]
        for _ in range(30):
            nodes = [{"children": nodes, "type": 19}]
        return nodes[0]

    guard = SchemaGuard({keyword: kinds})
    guard.check(tree(*range(20)))
    for arguments, cause in (tree(20), "do not fit"), (tree(*[0] * 10_000), "too many steps"):
        with pytest.raises(Refused, match=cause):
            guard.check(arguments)


def test_a_recursive_schema_that_does_not_double_takes_any_depth():
    assert rule({"anyOf": [AGAIN, {"items": {"$ref": "#"}}]}, nested(120, {})) is None


def test_definitions_that_lead_back_to_themselves_for_one_value_are_unusable():
    every = {"allOf": [{"$ref": f"#/$defs/{name}"} for name in "abc"]}
    assert rule(every | {"$defs": {it: dict(every) for it in "abc"}}, {}) == "schema.unusable"


def test_nested_unevaluated_properties_count_as_the_repeats_that_they_cause():
    def layers(count):
        return {"anyOf": [layers(count - 1)], "unevaluatedProperties": False} if count else {}

    assert [rule(layers(count), {}) for count in (4, 12)] == [None, "schema.unusable"]


@pytest.mark.parametrize("keyword", ["allOf", "oneOf"])
def test_no_chain_of_references_overflows_the_stack_on_deep_arguments(keyword):
    steps = {str(n + 1): {keyword: [{"$ref": f"#/$defs/{n}"}]} for n in range(48)}
    guard = SchemaGuard({"$defs": {"0": AGAIN} | steps, "$ref": "#/$defs/48"})
    guard.check(nested(9, {}))  # 99 subschemas for each level
    with pytest.raises(Refused, match="Nest them less deeply"):
        guard.check(nested(10, {}))


def test_references_are_bounded_with_the_documents_that_each_may_mean():
    def schema(count):
        return {"$defs": {str(n): {"id": "a", "$ref": f"#/none/{n}"} for n in range(count)}}

    assert [bool(schema_cost.Cost(schema(count)).fault) for count in (100, 800)] == [False, True]
