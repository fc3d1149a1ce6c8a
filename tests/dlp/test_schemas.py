import copy

import jsonschema
import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import Client, types
from mcp.server import Server

from mantlet.config.dlp import DlpSettings
from mantlet.dlp import tokens
from mantlet.dlp.detector import Detector
from mantlet.dlp.redaction import Redaction
from mantlet.dlp.schemas import loosened

DETECTOR = Detector(DlpSettings())
KINDS = frozenset({"email", "phone", "card", "ssn", "secret"})
EMAIL, CARD, SSN = "a@example.com", 4111111111111111, 536904399
INTEGER, ADDRESS = {"type": "integer"}, {"type": "string", "pattern": "@"}
DEFINITIONS = {"Number": INTEGER, "Address": ADDRESS}


def record(name, schema):
    members = {"properties": {name: schema}, "required": [name], "additionalProperties": False}
    return {"type": "object", **members}


def array(items, **more):
    return {"type": "array", "items": items, **more}


# Each is a schema, and private data that satisfies it.
CASES = [
    ({"type": "string", "format": "email", "maxLength": 20}, EMAIL),
    ({"$ref": "#/$defs/Address"}, EMAIL),
    ({"enum": [EMAIL, "none"]}, EMAIL),
    ({"const": {"to": EMAIL}}, {"to": EMAIL}),
    ({"enum": [CARD]}, CARD),
    ({"type": "integer", "minimum": 1}, CARD),
    ({"type": ["number", "null"], "exclusiveMinimum": 0}, CARD),
    ({"oneOf": [ADDRESS, {"type": "string", "maxLength": 3}], "anyOf": [{}]}, EMAIL),
    ({"not": {"pattern": "^<"}}, EMAIL),
    ({"if": ADDRESS, "else": INTEGER}, EMAIL),
    (array(ADDRESS, uniqueItems=True), [EMAIL, "b@example.org"]),
    ({"contains": ADDRESS, "maxContains": 1}, [EMAIL, "none"]),
    ({"prefixItems": [ADDRESS], "unevaluatedItems": ADDRESS}, [EMAIL, EMAIL]),
    ({"patternProperties": {"@": INTEGER}, "unevaluatedProperties": False}, {EMAIL: 1}),
    ({"propertyNames": ADDRESS}, {EMAIL: 1}),
    (record(EMAIL, INTEGER), {EMAIL: 1}),
    (record("ssn", INTEGER), {"ssn": SSN}),
    (record("ssn", array({"$ref": "#/$defs/Number"})), {"ssn": [SSN]}),
    ({"additionalProperties": INTEGER}, {"ssn": SSN}),
    (record("rows", array(array(INTEGER))) | {"additionalProperties": True},
     {"columns": ["ssn"], "rows": [[SSN]]}),
]  # fmt: skip


def wrappings(case):
    schema, value = case
    return st.sampled_from(
        [
            (array(schema), [value, value]),
            ({"anyOf": [schema, {"type": "null"}]}, value),
            ({"oneOf": [schema, False]}, value),
            ({"allOf": [schema]}, value),
            ({"additionalProperties": schema}, {"any": value}),
            *((record(name, schema), {name: value}) for name in ("item", "card", "password")),
        ]
    )


def hidden(case, stand_in):
    """The schema that is listed, and the content that is sent."""
    schema, content = record("it", case[0]) | {"$defs": DEFINITIONS}, {"it": case[1]}
    jsonschema.validate(content, schema)
    redaction = Redaction({"structuredContent": content}, DETECTOR, KINDS, {})
    result = redaction.replaced({it: stand_in(it.kind) for it in redaction.values}, typed=True)
    assert result["structuredContent"] != content
    return loosened(schema, DETECTOR, KINDS), result["structuredContent"]


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(
    st.recursive(st.sampled_from(CASES), lambda inner: inner.flatmap(wrappings), max_leaves=3),
    st.sampled_from([tokens.mint, tokens.mask]),
)
def test_a_tokenized_result_satisfies_the_loosened_schema(case, stand_in):
    jsonschema_rs.validate(*hidden(case, stand_in), validate_formats=True)


@pytest.mark.parametrize("stand_in", [tokens.mint, tokens.mask])
@pytest.mark.parametrize("case", CASES)
async def test_the_official_client_accepts_it(case, stand_in):
    schema, content = hidden(case, stand_in)

    async def list_tools(context, params):
        tool = types.Tool(name="get", input_schema={"type": "object"}, output_schema=schema)
        return types.ListToolsResult(tools=[tool])

    async def call_tool(context, params):
        return types.CallToolResult(content=[], structured_content=content)

    async with Client(Server("hidden", on_list_tools=list_tools, on_call_tool=call_tool)) as client:
        assert (await client.call_tool("get")).structured_content == content


@pytest.mark.parametrize(
    "schema",
    [
        record("count", {"type": "integer", "minimum": 0}),
        record("stars", {"type": "integer", "minimum": 1, "maximum": 5}),
        record("state", {"enum": ["open", "closed"]}),
        record("at", {"type": "string", "format": "date-time"}),
        record("pattern", {"oneOf": [INTEGER, {"type": "null"}]}),
        record("item", {"$ref": "#/$defs/Number"}) | {"$defs": {"Number": INTEGER}},
        True,
    ],
)
def test_what_no_token_can_break_is_kept(schema):
    assert loosened(schema, DETECTOR, KINDS) == schema


def test_the_servers_own_schema_is_not_changed():
    schema = {"allOf": [schema for schema, _ in CASES]}
    before = copy.deepcopy(schema)
    assert loosened(schema, DETECTOR, KINDS) != before
    assert schema == before
