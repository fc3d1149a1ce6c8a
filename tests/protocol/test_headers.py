from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.shared.inbound import decode_header_value

from mantlet.model import Refused
from mantlet.protocol import headers
from mantlet.protocol.jsonrpc import RpcRequest

PROPERTIES = {
    "value": {"x-mcp-header": "Value"},
    "outer": {"properties": {"inner": {"x-mcp-header": "Inner"}}},
    "illegal": {"x-mcp-header": "a\r\nb"},
    "anything": True,
}
TOOL = {"inputSchema": {"properties": PROPERTIES}}


def call(name="tool", **arguments):
    return RpcRequest(1, "tools/call", {"name": name, "arguments": arguments})


def check(sent, request, required=True):
    """The rule that refuses these headers, if any."""
    try:
        headers.check_standard(sent, request, required=required)
        headers.check_parameters(sent, request.params, TOOL, required=required)
    except Refused as refused:
        return refused.rule
    return None


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        ("eu west", "eu west"),
        ("", ""),
        (True, "true"),
        (-7, "-7"),
        (Decimal("42.0"), "42"),
        (Decimal("1E+2"), "100"),
        ("é", "=?base64?w6k=?="),
        (" a", "=?base64?IGE=?="),
        ("a\r\nb", "=?base64?YQ0KYg==?="),
        ("=?base64??=", "=?base64?PT9iYXNlNjQ/Pz0=?="),
        (None, None),
        ([1], None),
    ],
)
def test_how_a_value_is_mirrored(value, sent):
    assert headers.mirror(call(value=value), TOOL).get("mcp-param-value") == sent


def test_nested_parameters_are_mirrored_and_illegal_names_are_not():
    sent = headers.mirror(call(outer={"inner": 1}, illegal="x", anything="y"), TOOL)
    assert sent == {"mcp-method": "tools/call", "mcp-name": "tool", "mcp-param-inner": "1"}


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.text(), st.text() | st.integers() | st.booleans() | st.floats(-9, 9).map(Decimal))
def test_what_is_mirrored_is_safe_to_send_and_passes_the_check(name, value):
    request = call(name, value=value)
    sent = headers.mirror(request, TOOL)
    assert all(it.isascii() and it.isprintable() and it == it.strip() for it in sent.values())
    assert decode_header_value(sent["mcp-name"]) == name
    assert check(sent, request) is None
    assert check(sent, call(name + "x", value=value)) == "wire.header_mismatch"


@pytest.mark.parametrize(
    ("value", "sent", "agrees"),
    [
        (42, "42.0", True),
        (Decimal("42.0"), "42", True),
        ("a", "=?base64?YQ==?=", True),
        (None, None, True),
        (42, "43", False),
        (42, "4_2", False),
        ("42", "42.0", False),
        (True, "True", False),
        (True, "1", False),
        ("a", "A", False),
        ("a", None, False),
        (None, "None", False),
        ({}, "{}", False),
        ("é", "é", False),
        ("a", "=?base64?YQ?=", False),
        ("a", "=?base64?Y!Q==?=", False),
        ("a", "=?BASE64?YQ==?=", False),
        ("\ufffd", "=?base64?/w==?=", False),
    ],
)
def test_a_parameter_header_must_agree(value, sent, agrees):
    mirrored = headers.mirror(call(), TOOL) | ({} if sent is None else {"mcp-param-value": sent})
    assert (check(mirrored, call(value=value)) is None) == agrees


def test_a_handshake_client_may_leave_headers_out_but_not_contradict_them():
    assert check({}, call(value="a"), required=False) is None
    assert check({"mcp-param-value": "b"}, call(value="a"), required=False)


def test_the_method_may_not_be_encoded_since_routers_do_not_decode_it():
    assert check({"mcp-method": "=?base64?cGluZw==?="}, RpcRequest(1, "ping", {}))


def test_no_name_is_required_of_a_method_that_the_stateless_revision_lacks():
    request = RpcRequest(1, "resources/subscribe", {"uri": "a://b"})
    assert check({"mcp-method": request.method}, request) is None
    assert check({"mcp-method": request.method, "mcp-name": "a://c"}, request)


@pytest.mark.parametrize(
    ("schema", "valid"),
    [
        (
            {"properties": {"a": {"properties": {"b": {"type": "string", "x-mcp-header": "B"}}}}},
            True,
        ),
        ({"properties": {"a": {"type": "string", "x-mcp-header": "a b"}}}, False),
        ({"properties": {"a": {"type": "number", "x-mcp-header": "A"}}}, False),
        ({"properties": {"a": {"x-mcp-header": "A"}, "b": {"x-mcp-header": "a"}}}, False),
        ({"properties": {"a": {"items": {"type": "string", "x-mcp-header": "A"}}}}, False),
    ],
)
def test_declarations(schema, valid):
    assert headers.are_well_declared({"inputSchema": schema}) == valid
