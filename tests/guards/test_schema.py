import pytest

from mantlet.guards.schema import SchemaGuard
from mantlet.model import Refused


def rule(schema, arguments):
    try:
        SchemaGuard(schema).check(arguments)
    except Refused as refused:
        return refused.rule
    return None


@pytest.mark.parametrize(
    "slip",
    [
        {"items": [{"type": "string"}]},
        {"minimum": 0, "exclusiveMinimum": True},
        {"required": True},
        {"required": None},
        {"description": None},
        {"examples": "a"},
        {"pattern": "^[\\w-.]+$"},
        {"pattern": "^{.*}$"},
    ],
    ids=str,
)
def test_a_common_slip_leaves_the_rest_of_the_schema_in_force(slip):
    schema = {"properties": {"a": slip, "n": {"type": "integer"}}}
    assert rule(schema, {"n": 1}) is None
    assert rule(schema, {"n": "1"}) == "schema.invalid_arguments"


def doubling(reference, name):
    steps = {f"d{n}": {**name(n), "allOf": [{"$ref": reference(n + 1)}] * 2} for n in range(40)}
    return {"$defs": {**steps, "d40": name(40)}, "$ref": reference(0)}


@pytest.mark.parametrize(
    "schema",
    [
        None,
        {"type": "nonsense"},
        {"properties": {"pattern": 1}},
        {"$ref": "file:///etc/hostname"},
        doubling(lambda n: f"#/$defs/d{n}", lambda n: {}),
        doubling(lambda n: f"#a{n}x", lambda n: {"$anchor": f"a{n}x"}),
        doubling(lambda n: f"urn:x:{n}", lambda n: {"$id": f"urn:x:{n}"}),
    ],
)
def test_a_schema_that_cannot_be_trusted_to_check_refuses_every_call(schema):
    assert rule(schema, {}) == "schema.unusable"


def test_a_recursive_schema_works():
    tree = {"type": "object", "properties": {"kids": {"items": {"$ref": "#"}}}}
    assert rule(tree, {"kids": [{"kids": [{}]}]}) is None
    assert rule(tree, {"kids": [{"kids": [1]}]}) == "schema.invalid_arguments"


def test_a_refusal_names_the_place_and_not_the_value():
    with pytest.raises(Refused, match=r"in a\.0, the value is not of type") as refused:
        SchemaGuard({"properties": {"a": {"items": {"type": "integer"}}}}).check({"a": ["private"]})
    assert "private" not in str(refused.value)


def test_the_depth_of_arguments_is_bounded_where_each_level_doubles_the_work():
    again = {"properties": {"a": {"$ref": "#"}}}
    arguments = [{}]
    for _ in range(14):
        arguments.append({"a": arguments[-1]})
    assert rule({"allOf": [again, again]}, arguments[4]) is None
    assert rule({"allOf": [again, again]}, arguments[14]) == "schema.invalid_arguments"
