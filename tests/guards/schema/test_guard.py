import pytest

from mantlet.guards.schema import patterns
from mantlet.guards.schema.guard import SchemaGuard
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
        {"type": "any"},
        {"type": ["string", "int"]},
        {"$ref": "#/definitions/Missing"},
        {"$ref": "Missing"},
        {"$ref": "file:///etc/hostname"},
        {"anyOf": [{"type": "String"}, {"$ref": "#/nowhere"}, "text"]},
        {"enum": "a", "minLength": "1", "required": "b", "properties": []},
        {"properties": {"properties": {"type": "dict"}}},
        "string",
    ],
    ids=str,
)
def test_a_common_slip_leaves_the_rest_of_the_schema_in_force(slip):
    schema = {"properties": {"a": slip, "n": {"type": "integer"}}}
    assert rule(schema, {"n": 1, "a": "x"}) is None
    assert rule(schema, {"n": "one"}) == "schema.invalid_arguments"


@pytest.mark.parametrize("schema", [None, [], {"type": "nonsense"}, {"$schema": "made-up"}])
def test_a_schema_that_says_nothing_usable_lets_the_tool_work(schema):
    assert rule(schema, {"a": 1}) is None


def test_a_sound_reference_holds_beside_a_dangling_one():
    properties = {"a": {"$ref": "#/$defs/gone"}, "n": {"$ref": "#/$defs/count"}}
    schema = {"$defs": {"count": {"type": "integer"}}, "properties": properties}
    assert rule(schema, {"a": [], "n": 1}) is None
    assert rule(schema, {"n": []}) == "schema.invalid_arguments"


ROW = {"properties": {"n": {"type": "integer"}, "kind": {"default": "a"}}, "required": ["kind"]}
LOOSE = {
    "$defs": {"row": ROW},
    "properties": {
        "count": {"type": "integer", "maximum": 10},
        "ratio": {"anyOf": [{"type": "number"}, {"type": "null"}]},
        "deep": {"type": "boolean"},
        "scale": {"enum": ["css", "device"], "default": "css"},
        "rows": {"type": "array", "items": {"$ref": "#/$defs/row"}},
    },
    "required": ["scale"],
}


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({}, "scale"),
        ({"count": "7"}, "count"),
        ({"ratio": "-0.5"}, "ratio"),
        ({"deep": "false"}, "deep"),
        ({"rows": [{"n": "7", "kind": "b"}]}, "rows.n"),
        ({"rows": [{}]}, "rows.kind"),
    ],
)
def test_what_servers_accept_passes_unchanged_unless_a_guard_reads_it(arguments, name):
    written = repr(arguments)
    SchemaGuard(LOOSE, exact={"other"}).check(arguments)
    assert repr(arguments) == written
    with pytest.raises(Refused, match="Follow the tool's input schema"):
        SchemaGuard(LOOSE, exact={name}).check(arguments)


@pytest.mark.parametrize(
    "arguments",
    [{"count": text} for text in ("11", "7.5", "", " 7", "0x7", "true")]
    + [{"ratio": "NaN"}, {"deep": "no"}, {"deep": "1"}, {"scale": "other"}],
    ids=str,
)
def test_a_quoted_value_must_still_fit(arguments):
    assert rule(LOOSE, arguments) == "schema.invalid_arguments"


def test_a_required_argument_without_a_default_must_be_given():
    assert rule(LOOSE | {"required": ["count"]}, {}) == "schema.invalid_arguments"


def doubling(reference, name):
    steps = {f"d{n}": {**name(n), "allOf": [{"$ref": reference(n + 1)}] * 2} for n in range(40)}
    return {"$defs": {**steps, "d40": name(40)}, "$ref": reference(0)}


@pytest.mark.parametrize(
    "schema",
    [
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


def each_item(subschema, times):
    return {"properties": {"a": {"items": {"allOf": [dict(subschema) for _ in range(times)]}}}}


@pytest.mark.parametrize(
    ("schema", "item", "count"),
    [
        (each_item({"type": "integer"}, 1000), 1, 200_000),
        (each_item({"allOf": [True] * 9000}, 1), 1, 20_000),
        (each_item({"enum": [[n] for n in range(5000)]}, 1), [1], 20_000),
        (each_item({"minimum": 0}, 100), 10**4000, 10),
        (each_item({"pattern": "a"}, 500), "a" * 1_000_000, 1),
        (each_item({"uniqueItems": True}, 500), [["a" * 1_000_000]], 1),
    ],
    ids=["subschemas", "booleans", "options", "numbers", "patterns", "comparisons"],
)
def test_the_work_is_bounded_for_all_of_a_calls_values_together(schema, item, count):
    with pytest.raises(Refused, match="too many steps"):
        SchemaGuard(schema).check({"a": [item] * count})


def test_ten_megabytes_of_ordinary_rows_pass():
    columns = {
        "id": {"type": "integer", "minimum": 0},
        "kind": {"enum": [str(n) for n in range(250)]},
        "note": {"anyOf": [{"type": "string", "pattern": r"^[\p{L} ]+$"}, {"type": "null"}]},
    }
    schema = each_item({"properties": columns, "required": list(columns)}, 1)
    assert rule(schema, {"a": [{"id": 1, "kind": "7", "note": "word " * 40}] * 45_000}) is None


def test_a_mismatch_is_not_explained_by_a_copy_of_the_value_for_each_branch():
    guard = SchemaGuard({"properties": {"a": {"anyOf": [{"type": "string"}] * 300}}})
    with pytest.raises(Refused, match="in a, the value"):
        guard.check({"a": [0]})
    with pytest.raises(Refused, match="too large to say where"):
        guard.check({"a": [0] * 20_000})


def test_patterns_count_by_their_compiled_size(monkeypatch):
    def schema(pattern, count):
        return {"properties": {str(n): {"pattern": f"{pattern}{n}"} for n in range(count)}}

    monkeypatch.setattr(patterns, "MAX_BYTES", 2_000_000)
    assert rule(schema(r"([a-z]{9})", 20), {"0": "a"}) == "schema.invalid_arguments"
    assert rule(schema(r"[\w-.]", 20), {"0": "a"}) is None
    assert rule(schema(r"(\p{L}{9})", 20), {}) == "schema.unusable"
    assert (
        rule({"patternProperties": {r"(\p{L}{9})" + it: {} for it in "abc"}}, {})
        == "schema.unusable"
    )
