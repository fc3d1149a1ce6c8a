import mcp_types
import pytest

from mantlet.gateway.builtin.server import BuiltinServer, Tool, success
from mantlet.model import Caller
from tests.support.calls import new_admission


async def echo(call):
    return success("done", call.request.arguments)


SERVER = BuiltinServer(
    "echoes", [Tool(name="echo", description="Echo", input_schema={"type": "object"}, handler=echo)]
)


def call_of(name):
    return new_admission(
        Caller("me", "me"), "s", "tools/call", name, {"name": name, "arguments": {"a": 1}}
    )


@pytest.mark.parametrize(
    ("method", "shape", "expected"),
    [
        ("server/discover", mcp_types.DiscoverResult, {"supportedVersions": ["2026-07-28"]}),
        ("tools/list", mcp_types.ListToolsResult, {"ttlMs": 60_000, "cacheScope": "private"}),
        ("tools/call", mcp_types.CallToolResult, {"structuredContent": {"a": 1}}),
    ],
)
async def test_results_are_those_of_the_stateless_revision(method, shape, expected):
    result = await SERVER.handle(method, {}, call_of("echo") if method == "tools/call" else None)
    shape.model_validate(result)
    assert result | expected | {"resultType": "complete"} == result
    assert result["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "echoes"


async def test_a_definition_leaves_out_what_a_tool_lacks():
    [tool] = (await SERVER.handle("tools/list", {}, None))["tools"]
    assert tool == {"name": "echo", "description": "Echo", "inputSchema": {"type": "object"}}


async def test_unknown_methods_and_tools():
    with pytest.raises(LookupError, match="prompts/list"):
        await SERVER.handle("prompts/list", {}, None)
    with pytest.raises(LookupError, match="other"):
        await SERVER.handle("tools/call", {}, call_of("other"))


async def test_no_tool_runs_without_an_admitted_call():
    with pytest.raises(ValueError, match="admitted"):
        await SERVER.handle("tools/call", {"name": "echo"}, None)
